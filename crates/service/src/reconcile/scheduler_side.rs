//! Compares the ledger, and the server's strays, with the scheduler's queue and history.

use std::collections::{BTreeSet, HashSet};

use base::model::{Ending, Fact, RunKey};
use ledger::{
    BlindTime, Counter, Cursor, Effect, HistorySpan, NextToAsk,
    scheduler::{HistoryState, Queue},
};

use super::{Plan, Reconciler, Repair, planned_ledger::PlannedLedger, running::Stray};
use crate::{Error, Result};

/// The live tracker knows more about a run than history does, so it gets to speak first.
const HEAD_START: i64 = 5;
/// In seconds. Without a history, only the ended jobs that are still in the queue can be found.
const STAY_IN_THE_QUEUE: i64 = 3600;

struct Comparison<'a, 'p> {
    site: &'p mut Reconciler<'a>,
    planned: PlannedLedger<'p>,
    queue: Queue,
    history: HistoryState,
    /// Jobs on nodes that have no open run.
    unrecorded: BTreeSet<String>,
    /// The ends of runs that are left to the live tracker, and that the ledger does not have yet.
    awaited_ends: Vec<i64>,
}

/// `strays` is `None` if the server could not be asked.
pub fn compare(
    site: &mut Reconciler,
    strays: Option<Vec<Stray>>,
    now: i64,
    plan: &mut Plan,
) -> Result<()> {
    let (ledger, scheduler) = (site.ledger, site.scheduler);
    let history = scheduler.history_state()?;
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
        history,
        unrecorded,
        awaited_ends: Vec::new(),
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
                Some(end) if self.queue.has(fact.key()) => {
                    span.read_again_from(end.time);
                    let (effect, _) = self.site.ledger.preview(self.site.settings, &fact)?;
                    if matches!(effect, Effect::Adds | Effect::Ends) {
                        self.awaited_ends.push(end.time);
                    }
                }
                None if !self.unrecorded.contains(&fact.key().job) => {}
                None if self.queue.has(fact.key()) => self.planned.take(fact.seen_now())?,
                _ => self.planned.take(fact)?,
            }
        }
        Ok(())
    }

    fn read_history(&mut self, gone: &[RunKey], strays: &[Stray], now: i64) -> Result<()> {
        let scheduler = self.site.scheduler;
        let mut span = self.site.ledger.history_span(now - HEAD_START)?;
        let mut from = span.from.min(self.site.options.since.unwrap_or(span.from));
        match self.history {
            HistoryState::Missing => {
                from = from.max(span.until - STAY_IN_THE_QUEUE);
                span.read_all_again();
            }
            HistoryState::Behind(_) => span.read_all_again(),
            // The live feed has yet to say whether it has covered what the history lacks.
            HistoryState::WholeSince(time) if time > span.from => span.read_again_from(
                self.site
                    .ledger
                    .cursor(Cursor::FeedSeen)?
                    .unwrap_or(span.until),
            ),
            HistoryState::WholeSince(_) => {}
        }
        let binding = self.planned.plan.binding.clone();
        for facts in scheduler.history(&binding, from, span.until)? {
            self.take_from_history(facts?, &mut span)?;
        }
        self.cover_blind_times(from, &mut span)?;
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

    /// The history from `read_from` to the end of the span has just been read.
    fn cover_blind_times(&mut self, read_from: i64, span: &mut HistorySpan) -> Result<()> {
        let binding = self.planned.plan.binding.clone();
        let mut times = self.planned.plan.blind_times.clone();
        let is_open = |time: &&mut BlindTime| time.next == NextToAsk::History;
        for time in times.iter_mut().filter(is_open) {
            let whole_since = match &self.history {
                HistoryState::WholeSince(time) => *time,
                HistoryState::Missing => {
                    time.next = NextToAsk::Server;
                    continue;
                }
                HistoryState::Behind(reason) => {
                    let words = format!(
                        "the runs that ended while ccsync was not watching the scheduler cannot be fetched yet, because {reason}"
                    );
                    self.planned
                        .plan
                        .survive::<()>(Err(Error::Unresolved(words)))?;
                    continue;
                }
            };
            let unread = time.period.start..time.period.end.min(read_from).min(span.until);
            for facts in
                self.site
                    .scheduler
                    .history(&binding, unread.start, unread.end.max(unread.start))?
            {
                self.take_from_history(facts?, span)?;
            }
            self.planned
                .plan
                .take_back_since(time.period.start.max(whole_since));
            // The tracker does not state a run again that the ledger has set aside as damaged.
            let awaited = self
                .awaited_ends
                .iter()
                .copied()
                .filter(|end| time.period.contains(end));
            let covered_until = awaited.fold(span.until, i64::min);
            if whole_since <= time.period.start {
                time.period.start = time.period.start.max(covered_until);
            } else if time.period.end <= covered_until {
                time.period.end = time.period.end.min(whole_since);
                time.next = NextToAsk::Server;
            }
        }
        self.planned.plan.blind_times = times;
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
