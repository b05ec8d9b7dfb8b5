//! HTCondor outside the schedd. `Schedd` is the `Scheduler`: it takes in the plugin's spool, and asks
//! HTCondor's commands in `tools` for the queue and the history. `execute` runs on execute nodes.
#![forbid(unsafe_code)]

mod checks;
pub mod execute;
mod intake;
mod queue_log;
mod schedd;
pub mod supervisor;
mod supplement;
pub mod tools;

#[cfg(test)]
use ledger::testing;

pub use self::schedd::Schedd;
