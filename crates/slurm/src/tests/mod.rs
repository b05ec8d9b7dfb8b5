//! Tests that span several of the Slurm modules.

mod captures;
mod odd_text;
mod polls;

use jiff::tz::TimeZone;

use crate::{Job, RecordRules, State, job, source::Saved};

fn read(bytes: &[u8]) -> Vec<Job> {
    let saved = Saved::parse(bytes, &TimeZone::UTC).unwrap();
    assert_eq!(saved.problems, [""; 0]);
    saved.jobs
}
