//! HTCondor: job ads, the tracker that follows them, and the schedd as a `Scheduler`.

pub mod ad;
mod checks;
mod intake;
pub mod launch;
pub mod outcome;
pub mod record;
mod schedd;
pub mod supervisor;
pub mod tools;
pub mod tracker;

pub use self::schedd::Schedd;
