//! HTCondor: job ads, the tracker that follows them, and the schedd as a `Scheduler`.

pub mod ad;
mod checks;
pub mod cpu_ids;
mod epilogue;
pub mod execute;
mod holding;
mod intake;
pub mod launch;
pub mod outcome;
mod project;
mod queue_log;
pub mod record;
mod schedd;
pub mod supervisor;
mod supplement;
pub mod tools;
pub mod tracker;

pub use self::schedd::Schedd;
