//! HTCondor: job ads, the tracker that follows them, and the schedd as a `Scheduler`.

mod checks;
pub mod execute;
mod intake;
mod queue_log;
mod schedd;
pub mod supervisor;
mod supplement;
pub mod tools;

pub use self::schedd::Schedd;
