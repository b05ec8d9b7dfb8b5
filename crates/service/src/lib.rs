//! The process that keeps running, for either scheduler: its loop and helper threads, `reconcile`, which
//! compares the server, the ledger and the scheduler, and `status`, which tells its health.
#![forbid(unsafe_code)]

mod chores;
pub mod delivery;
mod error;
mod helpers;
mod main_loop;
pub mod metrics;
pub mod reconcile;
mod reporter;
#[cfg(test)]
mod scripted;
#[cfg(test)]
mod simulation;
pub mod status;
pub mod watch;

#[cfg(test)]
use cockpit::testing;

pub use self::{
    chores::prune,
    error::{Error, Result},
    main_loop::{METRICS_INTERVAL, Service, admit},
};
