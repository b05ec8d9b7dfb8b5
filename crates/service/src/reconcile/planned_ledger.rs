//! The ledger as it would be with a plan's facts, so that a dry run plans what a real one does.

use std::collections::{HashMap, HashSet};

use base::{
    config::Settings,
    model::{Ending, Fact, RunKey},
};
use ledger::{Effect, Ledger, Topic};

use super::{Plan, Repair, running::Stray};
use crate::Result;

/// Seconds for which a run may outlast its time limit: HTCondor's usual time to vacate.
const GRACE: i64 = 600;

pub struct PlannedLedger<'a> {
    settings: &'a Settings,
    ledger: &'a Ledger,
    pub plan: &'a mut Plan,
    ended: HashSet<RunKey>,
    added: HashSet<RunKey>,
    /// The jobs and start times of `added`.
    starts: HashSet<(String, i64)>,
    /// For each stray, how it ended if it is a run that is ignored or forgotten.
    unwanted: HashMap<RunKey, Option<Fact>>,
}

impl<'a> PlannedLedger<'a> {
    pub fn new(
        settings: &'a Settings,
        ledger: &'a Ledger,
        strays: &[Stray],
        plan: &'a mut Plan,
    ) -> Self {
        let unwanted = strays.iter().map(|stray| (stray.key.clone(), None));
        Self {
            settings,
            ledger,
            plan,
            ended: HashSet::new(),
            added: HashSet::new(),
            starts: HashSet::new(),
            unwanted: unwanted.collect(),
        }
    }

    /// Puts the fact into the plan if it is news.
    pub fn take(&mut self, fact: Fact) -> Result<()> {
        let (effect, known_as) = self.ledger.preview(self.settings, &fact)?;
        let key = known_as.unwrap_or_else(|| fact.key().clone());
        match effect {
            Effect::Nothing if !self.added.contains(&key) => {
                if let (Some(ending @ None), Fact::Ran { end: Some(_), .. }) =
                    (self.unwanted.get_mut(&key), &fact)
                {
                    *ending = Some(fact);
                }
                return Ok(());
            }
            Effect::Erased => return Ok(()),
            Effect::Adds if self.added.insert(key.clone()) => {
                self.starts.insert((key.job.clone(), key.start));
                self.plan.repairs.push((key, Repair::Added));
            }
            Effect::Ends if self.ended.insert(key.clone()) => {
                self.plan.repairs.push((key, Repair::Ended))
            }
            Effect::Reopens => self.plan.repairs.push((key, Repair::Reopened)),
            _ => {}
        }
        self.plan.facts.push(fact);
        Ok(())
    }

    pub fn unwanted(&self, key: &RunKey) -> Option<Fact> {
        self.unwanted.get(key)?.clone()
    }

    /// By job and start time alone, which is all that an older bridge tells.
    pub fn has_run(&self, key: &RunKey) -> Result<bool> {
        Ok(self.starts.contains(&(key.job.clone(), key.start))
            || self.ledger.starts_of(&key.job)?.contains(&key.start))
    }

    /// For those of the runs that nothing has ended: they were last seen by the pass before this one.
    pub fn inferred_endings(&self, gone: Vec<RunKey>, now: i64) -> Result<Vec<Fact>> {
        if gone.is_empty() {
            return Ok(Vec::new());
        }
        let limits = self.ledger.time_limits_of_the_running()?;
        let last_pass = self.ledger.last_success(Topic::Reconciliation)?;
        let last_pass = last_pass.unwrap_or(0);
        let infer = |key: RunKey| -> Result<Fact> {
            let starts = self.ledger.starts_of(&key.job)?.into_iter();
            let later_starts = starts.filter(|&start| start > key.start);
            // Either reading of the clock may be wrong, and one that is before the start surely is.
            let sane_now = if now < key.start { i64::MAX } else { now };
            let last_seen = last_pass.min(sane_now);
            let latest = match limits.get(&key) {
                Some(limit @ 1..) => last_seen.min(key.start + limit + GRACE),
                _ => last_seen,
            };
            let end = Ending::vanished(later_starts.fold(latest, i64::min));
            Ok(Fact::ended(key, end))
        };
        let is_open = |key: &RunKey| limits.contains_key(key) && !self.ended.contains(key);
        gone.into_iter().filter(is_open).map(infer).collect()
    }
}
