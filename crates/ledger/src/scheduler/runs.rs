//! What reconciliation and back-fill ask a scheduler about its runs.

use std::collections::{BTreeSet, HashMap};

use base::{
    model::{Binding, Fact, RunKey},
    sys::time::DAY,
};

use super::Result;
use crate::Ledger;

/// One look at the queue.
#[derive(Default)]
pub struct Queue {
    /// The jobs that the live tracker has still to see through, each with its start time if known.
    pub on_nodes: HashMap<String, Option<i64>>,
    /// A run that started before the queue was created says nothing by being absent from it.
    pub created: i64,
    /// The live tracker notices by itself which runs are missing from the ledger, and which are gone.
    pub heals_itself: bool,
}

impl Queue {
    /// Whether this run is, or may be, the one that the job has on its nodes.
    pub fn has(&self, key: &RunKey) -> bool {
        self.on_nodes
            .get(&key.job)
            .is_some_and(|start| start.is_none_or(|start| start == key.start))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServiceState {
    Running,
    Stopped,
}

/// How far the scheduler's history can be relied on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HistoryState {
    Missing,
    /// It may have yet to hear of runs that have ended, for this reason.
    Behind(String),
    /// It has every run that has ended from this time on.
    WholeSince(i64),
}

/// Facts, a bounded number at a time.
pub type Portions<'a> = Box<dyn Iterator<Item = Result<Vec<Fact>>> + 'a>;

/// Every failure must be an error, never an empty answer.
pub trait Runs {
    /// The name of the scheduler that answers.
    fn source(&self) -> Result<String>;

    fn queue(&self) -> Result<Queue>;

    /// What a live tracker has found, or without a service would find, that may not be in the ledger yet.
    fn unrecorded(&self, ledger: &Ledger, service: ServiceState) -> Result<Vec<Fact>>;

    /// Ask it before the history is read.
    fn history_state(&self) -> Result<HistoryState>;

    /// The runs that history has for a span of time, oldest first. A history that several schedulers
    /// share gives only those of the binding's sources.
    fn ended_between(&self, binding: &Binding, from: i64, until: i64) -> Result<Vec<Fact>>;

    /// The same for a span of any length.
    fn history<'a>(&'a self, binding: &'a Binding, from: i64, until: i64) -> Result<Portions<'a>> {
        Ok(Box::new(steps(from, until).map(|(from, until)| {
            self.ended_between(binding, from, until)
        })))
    }

    /// Adds what the ended ones among these runs have used, where that takes further questions.
    fn add_usage(&self, _: &mut [Fact]) {}

    /// By host and name, the cards that the scheduler offers several times, each with how often.
    fn divided_gpus(&self) -> Result<HashMap<(String, String), u32>> {
        Ok(HashMap::new())
    }

    /// How many records of the history could not be used, since this was last asked.
    fn take_skipped(&self) -> usize {
        0
    }

    /// All that queue and history know of these jobs' runs from `since` on, oldest first.
    fn runs_of(&self, binding: &Binding, jobs: &BTreeSet<String>, since: i64) -> Result<Vec<Fact>>;
}

/// Cuts a span of history into days, which bounds each command's time and output, or a very long
/// one into a thousand steps.
pub fn steps(from: i64, until: i64) -> impl Iterator<Item = (i64, i64)> {
    let step = DAY.max((until - from) / 1000);
    (from..until)
        .step_by(step as usize)
        .map(move |start| (start, until.min(start + step)))
}
