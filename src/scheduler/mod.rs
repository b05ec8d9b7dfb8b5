//! What reconciliation, back-fill and the node reports ask of a scheduler.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use crate::{
    model::{Fact, Machine, RunKey},
    sys::time::DAY,
};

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

/// What a scheduler knows of runs. Every failure must be an error, never an empty answer.
pub trait Runs {
    fn queue(&mut self) -> Result<Queue>;

    /// What the live tracker has found that may not be in the ledger yet.
    fn unread(&mut self) -> Result<Vec<Fact>>;

    /// The runs that history has for a span of time, oldest first.
    fn ended_between(&mut self, from: i64, until: i64) -> Result<Vec<Fact>>;

    /// All that queue and history know of these jobs' runs from `since` on, oldest first.
    fn runs_of(&mut self, jobs: &BTreeSet<String>, since: i64) -> Result<Vec<Fact>>;
}

pub trait Scheduler: Runs + Send {
    /// Fails with the reason if there is no history to ask.
    fn check_history(&mut self) -> Result<()>;

    fn machines(&mut self) -> Result<Vec<Machine>>;
}

/// Cuts a span of history into days, which bounds each command's time and output, or a very long
/// one into a thousand steps.
pub fn steps(from: i64, until: i64) -> impl Iterator<Item = (i64, i64)> {
    let step = DAY.max((until - from) / 1000);
    (from..until)
        .step_by(step as usize)
        .map(move |start| (start, until.min(start + step)))
}
