//! The jobs that an id names, as a user would look for them.

use base::sys::command::Tools;

use super::squeue;
use crate::State;

pub struct Found {
    pub id: u32,
    /// Such as `14_[2-9]`.
    pub written_id: String,
    pub state: State,
    /// Slurm's word for why it waits.
    pub reason: String,
}

fn row(line: &str) -> Option<Found> {
    let [id, written_id, state, reason] = Vec::from_iter(line.splitn(4, '|'))[..] else {
        return None;
    };
    Some(Found {
        id: id.parse().ok()?,
        written_id: written_id.into(),
        state: State::from_word(state),
        reason: reason.into(),
    })
}

/// The controller must have answered just now, because squeue also fails for an id that it does not know.
pub fn in_the_queue(tools: &Tools, id: &str) -> Vec<Found> {
    let arguments = ["--noheader", "--format", "%A|%i|%T|%r", "--jobs", id];
    let output = squeue(tools, &arguments).unwrap_or_default();
    output.lines().filter_map(row).collect()
}
