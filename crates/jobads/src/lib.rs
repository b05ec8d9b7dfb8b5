//! Turns HTCondor's job ads into facts about runs. The `tracker` follows each change of the queue, and
//! `record` makes a run of an ad.
//!
//! It does no I/O and reads no clock, because it runs inside the schedd.
#![forbid(unsafe_code)]

pub mod ad;
pub mod cpu_ids;
pub mod epilogue;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
pub mod holding;
pub mod outcome;
mod project;
pub mod record;
pub mod tracker;

#[cfg(test)]
use base::testing;
