//! Compares the ledger, and the server's strays, with the scheduler's queue and history.

use std::collections::{BTreeSet, HashSet};

use super::{Plan, Reconciler, Repair, planned_ledger::PlannedLedger, running::Stray};
use crate::{
    ledger::{Cursor, HistorySpan, Ledger},
    model::{Ending, Fact, RunKey},
    scheduler::Queue,
    service::Result,
};

/// The live tracker knows more about a run than history does, so it gets to speak first.
const HEAD_START: i64 = 5;

/// The queue, set against the ledger's open runs.
struct QueueFindings {
    queue: Queue,
    /// Open runs that are over.
    gone: Vec<RunKey>,
    /// Jobs on nodes that have no open run.
    unrecorded: BTreeSet<String>,
}

impl QueueFindings {
    fn new(queue: Queue, mut open: Vec<RunKey>, ledger: &Ledger) -> Result<Self> {
        let mut gone = Vec::new();
        let mut unrecorded = BTreeSet::new();
        if queue.heals_itself {
            open.clear();
        } else {
            unrecorded.extend(queue.on_nodes.keys().cloned());
        }
        for key in open {
            unrecorded.remove(&key.job);
            // An owner can edit the start time in the queue, so only the ledger proves a later run.
            if !queue.on_nodes.contains_key(&key.job) || ledger.has_run_after(&key)? {
                gone.push(key);
            }
        }
        Ok(Self {
            queue,
            gone,
            unrecorded,
        })
    }

    /// Takes those facts from the history that are not the live tracker's.
    fn sift(&self, facts: Vec<Fact>, span: &mut HistorySpan, to: &mut PlannedLedger) -> Result<()> {
        for fact in facts {
            match fact.end() {
                // The end of a run that is still on its nodes is the live tracker's, or read again next time.
                Some(end) if self.queue.has(fact.key()) => span.read_again_from(end.time),
                None if !self.unrecorded.contains(&fact.key().job) => {}
                _ => to.take(fact)?,
            }
        }
        Ok(())
    }
}

impl Reconciler<'_> {
    /// `strays` is `None` if the server could not be asked.
    pub(super) fn compare_with_scheduler(
        &mut self,
        strays: Option<Vec<Stray>>,
        now: i64,
        plan: &mut Plan,
    ) -> Result<()> {
        let open = self.ledger.running()?;
        let findings = QueueFindings::new(self.scheduler.queue()?, open, self.ledger)?;
        let server_was_asked = strays.is_some();
        let mut strays = strays.unwrap_or_default();
        strays.retain(|stray| !findings.queue.has(&stray.key));

        let mut planned = PlannedLedger::new(self.settings, self.ledger, &strays, plan);
        for fact in self.scheduler.unrecorded(self.ledger, self.service)? {
            planned.take(fact)?;
        }
        self.read_history(&findings, &strays, now, &mut planned)?;
        self.scheduler.add_usage(&mut planned.plan.facts);

        for fact in planned.inferred_endings(findings.gone, now)? {
            match self.is_in_view(fact.key(), &findings.queue) {
                true => planned.plan.close(Repair::Inferred, fact),
                false => planned.plan.close(Repair::LeftAlone, fact),
            }
        }
        if server_was_asked {
            self.settle_strays(strays, &findings.queue, planned)?;
        }
        Ok(())
    }

    fn read_history(
        &self,
        findings: &QueueFindings,
        strays: &[Stray],
        now: i64,
        planned: &mut PlannedLedger,
    ) -> Result<()> {
        let mut span = self.ledger.history_span(now - HEAD_START)?;
        let from = span.from.min(self.options.since.unwrap_or(span.from));
        let binding = planned.plan.binding.clone();
        for facts in self.scheduler.history(&binding, from, span.until)? {
            findings.sift(facts?, &mut span, planned)?;
        }
        let skipped = self.scheduler.take_skipped() as i64;
        planned.plan.cursors.insert(Cursor::Skipped, skipped);
        let strays = strays.iter().map(|stray| &stray.key);
        let new_strays = strays.filter(|key| !self.memory.unknown_to_history.contains(key));
        let over: Vec<&RunKey> = findings.gone.iter().chain(new_strays).collect();
        let mut sought = findings.unrecorded.clone();
        sought.extend(over.iter().map(|key| key.job.clone()));
        if !sought.is_empty() {
            let since = over.iter().map(|key| key.start).fold(span.from, i64::min);
            let facts = self.scheduler.runs_of(&binding, &sought, since)?;
            findings.sift(facts, &mut span, planned)?;
        }
        // Those were counted above, or at an earlier time.
        self.scheduler.take_skipped();
        planned.plan.history = Some(span);
        Ok(())
    }

    /// A run that is older than the queue says nothing by being absent from it.
    fn is_in_view(&self, key: &RunKey, queue: &Queue) -> bool {
        self.options.force || key.start >= queue.created
    }

    /// Those that the scheduler knows are in the plan by now, and the sender will adopt them.
    fn settle_strays(
        &mut self,
        strays: Vec<Stray>,
        queue: &Queue,
        planned: PlannedLedger,
    ) -> Result<()> {
        let mut unowned = HashSet::new();
        for stray in strays {
            let vanished = Fact::ran(stray.run(), Some(Ending::vanished(stray.key.start)), true);
            let is_ours = stray.job.is_signed();
            if planned.has_run(&stray.key)? || (!is_ours && self.settings.ignore.covers(&vanished))
            {
                continue;
            }
            if let Some(fact) = planned.unwanted(&stray.key).filter(|_| is_ours) {
                planned.plan.close(Repair::Ended, fact);
            } else if !is_ours && !self.options.force {
                unowned.insert(stray.key);
                planned.plan.close(Repair::Unowned, vanished);
            } else if self.is_in_view(&stray.key, queue) {
                planned.plan.close(Repair::TakenOver, vanished);
            } else {
                planned.plan.close(Repair::LeftAlone, vanished);
            }
        }
        let count = unowned.len() as i64;
        planned.plan.cursors.insert(Cursor::Strays, count);
        self.memory.unknown_to_history = unowned;
        Ok(())
    }
}
