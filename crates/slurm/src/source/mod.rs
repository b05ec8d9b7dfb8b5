//! Where a poll gets its answers: from the running Slurm, from a saved output, or from a simulation.

mod live;
mod readers;
mod saved;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
use base::model::Run;
use ledger::scheduler;

pub use self::{live::Live, saved::Saved};
use crate::{
    Brief, Job, Scope,
    prolog::Note,
    script_request::{ScriptRequest, Scripts},
    tools::{details::Fetched, steps::Steps},
};

/// What holds for one poll.
#[derive(Clone, Copy, Default)]
pub struct Setup {
    pub time: i64,
    pub has_accounting: bool,
    /// Accounting is to be asked what each run has used.
    pub tells_usage: bool,
    /// From this many jobs on, a listing burdens the controller.
    pub long_queue: usize,
    pub lists_states: bool,
    /// Whether the details show the outcome behind COMPLETING.
    pub shows_outcomes: bool,
    /// Seconds by which a job may outlast its time limit.
    pub grace: i64,
    /// Seconds for which the controller keeps a job that has ended, or 0 for ever.
    pub min_job_age: u64,
}

/// A saved output has only a listing, and leaves the other questions unanswered.
pub trait Slurm {
    fn begin_poll(&mut self) -> scheduler::Result<Setup>;

    fn list(&mut self, scope: Scope) -> Result<Vec<Job>>;

    /// Every job, with a line for each waiting task of an array. It fails if some may be hidden from us.
    fn look_again(&mut self) -> scheduler::Result<Vec<Job>>;

    fn states(&mut self) -> Result<Vec<Brief>> {
        bail!("it lists no states")
    }

    fn start_of_present_size(&mut self, _: &Job) -> Option<i64> {
        None
    }

    /// With `patience`, they are asked for one by one for that long.
    fn details(&mut self, _: &[&Job], _patience: Option<Duration>) -> Fetched {
        Fetched::new()
    }

    /// All runs that accounting has of these jobs.
    fn accounted(&mut self, _: &BTreeSet<u32>) -> Result<Vec<Job>> {
        bail!("it has no accounting")
    }

    fn steps(&mut self, _: &[&Run]) -> Result<Steps> {
        bail!("it has no accounting")
    }

    fn add_node_facts(&mut self, _: &mut Job) {}

    /// Each comes once.
    fn new_notes(&mut self) -> Vec<Note> {
        Vec::new()
    }

    fn delete_note(&mut self, _: &Note) {}

    /// These requests replace the earlier ones. Returns what has come since the last call, and within `patience`.
    fn scripts(&mut self, _: Vec<ScriptRequest>, _patience: Duration) -> Scripts {
        Scripts::new()
    }
}
