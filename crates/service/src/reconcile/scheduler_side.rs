//! Compares the ledger, and the server's strays, with the scheduler's queue and history.

use std::collections::{BTreeSet, HashSet};

use base::model::{Ending, Fact, RunKey};
use ledger::{Counter, HistorySpan, scheduler::Queue};

use super::{Plan, Reconciler, Repair, planned_ledger::PlannedLedger, running::Stray};
use crate::Result;

/// The live tracker knows more about a run than history does, so it gets to speak first.
const HEAD_START: i64 = 5;

struct Comparison<'a, 'p> {
    site: Reconciler<'a>,
    planned: PlannedLedger<'p>,
    queue: Queue,
    /// Jobs on nodes that have no open run.
    unrecorded: BTreeSet<String>,
}

/// `strays` is `None` if the server could not be asked.
pub fn compare(
    site: Reconciler,
    strays: Option<Vec<Stray>>,
    now: i64,
    plan: &mut Plan,
) -> Result<()> {
    let (ledger, scheduler) = (site.ledger, site.scheduler);
    let open = ledger.running()?;
    let queue = scheduler.queue()?;
    let mut gone = Vec::new();
    let mut unrecorded = BTreeSet::new();
    if !queue.heals_itself {
        unrecorded.extend(queue.on_nodes.keys().cloned());
        for key in open {
            unrecorded.remove(&key.job);
            // An owner can edit the start time in the queue, so only the ledger proves a later run.
            if !queue.on_nodes.contains_key(&key.job) || ledger.has_run_after(&key)? {
                gone.push(key);
            }
        }
    }
    let server_was_asked = strays.is_some();
    let mut strays = strays.unwrap_or_default();
    strays.retain(|stray| !queue.has(&stray.key));

    let mut planned = PlannedLedger::new(site.settings, ledger, &strays, plan);
    for fact in scheduler.unrecorded(ledger, site.service)? {
        planned.take(fact)?;
    }
    let mut comparison = Comparison {
        site,
        planned,
        queue,
        unrecorded,
    };
    comparison.read_history(&gone, &strays, now)?;
    scheduler.add_usage(&mut comparison.planned.plan.facts);
    for fact in comparison.planned.inferred_endings(gone, now)? {
        comparison.close_if_in_view(Repair::Inferred, fact);
    }
    if server_was_asked {
        comparison.settle_strays(strays)?;
    }
    Ok(())
}

impl Comparison<'_, '_> {
    fn take_from_history(&mut self, facts: Vec<Fact>, span: &mut HistorySpan) -> Result<()> {
        for fact in facts {
            match fact.end() {
                // The end of a run that is still on its nodes is the live tracker's, or read again next time.
                Some(end) if self.queue.has(fact.key()) => span.read_again_from(end.time),
                None if !self.unrecorded.contains(&fact.key().job) => {}
                _ => self.planned.take(fact)?,
            }
        }
        Ok(())
    }

    fn read_history(&mut self, gone: &[RunKey], strays: &[Stray], now: i64) -> Result<()> {
        let scheduler = self.site.scheduler;
        let mut span = self.site.ledger.history_span(now - HEAD_START)?;
        let from = span.from.min(self.site.options.since.unwrap_or(span.from));
        let binding = self.planned.plan.binding.clone();
        for facts in scheduler.history(&binding, from, span.until)? {
            self.take_from_history(facts?, &mut span)?;
        }
        let skipped = scheduler.take_skipped();
        self.planned.plan.counters.insert(Counter::Skipped, skipped);
        let strays = strays.iter().map(|stray| &stray.key);
        let new_strays = strays.filter(|key| !self.site.memory.unknown_to_history.contains(key));
        let over: Vec<&RunKey> = gone.iter().chain(new_strays).collect();
        let mut sought = self.unrecorded.clone();
        sought.extend(over.iter().map(|key| key.job.clone()));
        if !sought.is_empty() {
            let since = over.iter().map(|key| key.start).fold(span.from, i64::min);
            self.take_from_history(scheduler.runs_of(&binding, &sought, since)?, &mut span)?;
        }
        // Those were counted above, or at an earlier time.
        scheduler.take_skipped();
        self.planned.plan.history = Some(span);
        Ok(())
    }

    /// A run that is older than the queue says nothing by being absent from it.
    fn close_if_in_view(&mut self, repair: Repair, fact: Fact) {
        let in_view = self.site.options.force || fact.key().start >= self.queue.created;
        let repair = if in_view { repair } else { Repair::LeftAlone };
        self.planned.plan.close(repair, fact);
    }

    /// Those that the scheduler knows are in the plan by now, and the sender will adopt them.
    fn settle_strays(&mut self, strays: Vec<Stray>) -> Result<()> {
        let mut unowned = HashSet::new();
        for stray in strays {
            let vanished = Fact::ran(stray.run(), Some(Ending::vanished(stray.key.start)), true);
            let is_ours = stray.job.is_signed();
            let is_anothers = !is_ours && self.site.settings.ignore.covers(&vanished);
            let is_erased = self.site.ledger.is_erased(&stray.run(), None)?;
            if self.planned.has_run(&stray.key)? || is_anothers || is_erased {
                continue;
            }
            if let Some(fact) = self.planned.unwanted(&stray.key).filter(|_| is_ours) {
                self.planned.plan.close(Repair::Ended, fact);
            } else if is_ours || self.site.options.force {
                self.close_if_in_view(Repair::TakenOver, vanished);
            } else {
                unowned.insert(stray.key);
                self.planned.plan.close(Repair::Unowned, vanished);
            }
        }
        let count = unowned.len();
        self.planned.plan.counters.insert(Counter::Strays, count);
        self.site.memory.unknown_to_history = unowned;
        Ok(())
    }
}
