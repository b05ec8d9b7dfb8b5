//! Slurm. A run comes from a `source`, shows in the `queue`, is recorded by the `intake`, and gets the
//! rest of its record from `enrich`. `Cluster` is the `Scheduler`, and `roster` says which clusters are served.
#![forbid(unsafe_code)]

mod allotment;
mod checks;
mod cluster;
mod enrich;
#[cfg(any(fuzzing, test))]
pub mod fuzz;

pub mod intake;
pub mod job;
mod parse;
pub mod prolog;
mod queue;
pub mod record;
pub mod roster;
pub mod script_request;
pub mod source;
#[cfg(test)]
mod tests;
pub mod tools;
mod unit;

#[cfg(test)]
use ledger::testing;

pub use self::cluster::Cluster;
use self::{
    enrich::notes::Notes,
    job::{Allocation, Job, State},
    record::RecordRules,
    source::{Setup, Slurm},
    tools::{
        controller::Controller,
        listing::{Brief, Scope},
    },
};
