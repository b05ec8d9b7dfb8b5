//! Compares the ledger, and the server's strays, with the scheduler's queue and history.

use std::collections::{BTreeSet, HashSet};

use super::{Memory, Options, Plan, Repair, planned_ledger::PlannedLedger, running::Stray};
use crate::{
    config::Settings,
    ledger::{HistorySpan, Ledger},
    model::{Ending, Fact, RunKey},
    scheduler::{Queue, Runs, ServiceState},
    service::Result,
};

/// The live tracker knows more about a run than history does, so it gets to speak first.
const HEAD_START: i64 = 5;

pub struct Comparison<'a> {
    pub scheduler: &'a dyn Runs,
    pub ledger: &'a Ledger,
    pub settings: &'a Settings,
    pub service: ServiceState,
    pub options: Options,
    pub memory: &'a mut Memory,
}

/// The queue, set against the ledger's open runs.
struct QueueFindings {
    queue: Queue,
    /// Open runs that are over.
    gone: Vec<RunKey>,
    /// Jobs on nodes that have no open run.
    unrecorded: BTreeSet<String>,
}

impl QueueFindings {
    fn new(queue: Queue, open: &[RunKey], ledger: &Ledger) -> Result<Self> {
        let mut findings = Self {
            queue,
            gone: Vec::new(),
            unrecorded: BTreeSet::new(),
        };
        if findings.queue.heals_itself {
            return Ok(findings);
        }
        findings.unrecorded = findings.queue.on_nodes.keys().cloned().collect();
        for key in open {
            findings.unrecorded.remove(&key.job);
            // An owner can edit the start time in the queue, so only the ledger proves a later run.
            if !findings.queue.on_nodes.contains_key(&key.job) || ledger.has_run_after(key)? {
                findings.gone.push(key.clone());
            }
        }
        Ok(findings)
    }

    fn take_from_history(
        &self,
        facts: Vec<Fact>,
        span: &mut HistorySpan,
        planned: &mut PlannedLedger,
        plan: &mut Plan,
    ) -> Result<()> {
        for fact in facts {
            match fact.end() {
                // The end of a run that is still on its nodes is the live tracker's, or read again next time.
                Some(end) if self.queue.has(fact.key()) => span.read_again_from(end.time),
                None if !self.unrecorded.contains(&fact.key().job) => {}
                _ => planned.take(fact, plan)?,
            }
        }
        Ok(())
    }
}

impl Comparison<'_> {
    /// `strays` is `None` if the server could not be asked.
    pub fn make(mut self, strays: Option<Vec<Stray>>, now: i64, plan: &mut Plan) -> Result<()> {
        let open = self.ledger.running()?;
        let findings = QueueFindings::new(self.scheduler.queue()?, &open, self.ledger)?;
        let server_was_asked = strays.is_some();
        let mut strays = strays.unwrap_or_default();
        strays.retain(|stray| !findings.queue.has(&stray.key));

        let mut planned = PlannedLedger::new(self.settings, self.ledger, &strays);
        for fact in self.scheduler.unrecorded(self.ledger, self.service)? {
            planned.take(fact, plan)?;
        }
        self.read_history(&findings, &strays, now, &mut planned, plan)?;

        self.scheduler.add_usage(&mut plan.facts);

        for fact in planned.inferred_endings(findings.gone, now)? {
            let repair = if self.is_in_view(fact.key(), &findings.queue) {
                Repair::Inferred
            } else {
                Repair::LeftAlone
            };
            plan.close(repair, fact);
        }
        if server_was_asked {
            self.settle_strays(strays, &findings.queue, &planned, plan)?;
        }
        Ok(())
    }

    fn read_history(
        &self,
        findings: &QueueFindings,
        strays: &[Stray],
        now: i64,
        planned: &mut PlannedLedger,
        plan: &mut Plan,
    ) -> Result<()> {
        let mut span = self.ledger.history_span(now - HEAD_START)?;
        let from = self
            .options
            .since
            .map_or(span.from, |since| since.min(span.from));
        let binding = plan.binding.clone();
        for facts in self.scheduler.history(&binding, from, span.until)? {
            findings.take_from_history(facts?, &mut span, planned, plan)?;
        }
        plan.skipped = Some(self.scheduler.take_skipped());
        let new_strays = strays
            .iter()
            .map(|stray| &stray.key)
            .filter(|key| !self.memory.unknown_to_history.contains(key));
        let over: Vec<&RunKey> = findings.gone.iter().chain(new_strays).collect();
        let mut sought = findings.unrecorded.clone();
        sought.extend(over.iter().map(|key| key.job.clone()));
        if !sought.is_empty() {
            let since = over.iter().map(|key| key.start).fold(span.from, i64::min);
            let facts = self.scheduler.runs_of(&plan.binding, &sought, since)?;
            findings.take_from_history(facts, &mut span, planned, plan)?;
        }
        // Those were counted above, or at an earlier time.
        self.scheduler.take_skipped();
        plan.history = Some(span);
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
        planned: &PlannedLedger,
        plan: &mut Plan,
    ) -> Result<()> {
        let mut unowned = HashSet::new();
        for stray in strays {
            let vanished = Fact::ran(stray.run(), Some(Ending::vanished(stray.key.start)), true);
            let is_anothers = !stray.has_our_source && self.settings.ignore.covers(&vanished);
            if planned.has_run(&stray.key)? || is_anothers {
                continue;
            }
            if let Some(fact) = planned
                .unwanted(&stray.key)
                .filter(|_| stray.has_our_source)
            {
                plan.take_over(Repair::Ended, fact.clone());
            } else if !stray.has_our_source && !self.options.force {
                unowned.insert(stray.key);
                plan.close(Repair::Unowned, vanished);
            } else if self.is_in_view(&stray.key, queue) {
                plan.take_over(Repair::TakenOver, vanished);
            } else {
                plan.close(Repair::LeftAlone, vanished);
            }
        }
        plan.strays = Some(unowned.len());
        self.memory.unknown_to_history = unowned;
        Ok(())
    }
}
