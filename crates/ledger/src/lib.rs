//! The ledger: an SQLite database of every run, with its id in ClusterCockpit and how far it is delivered.
//!
//! `scheduler` has the traits through which HTCondor and Slurm fill it, and behind which they differ.
#![forbid(unsafe_code)]

mod backup;
mod binding;
mod counts;
mod cursors;
mod deliveries;
mod delivery;
mod entry;
mod erased;
mod erasure;
mod error;
mod events;
mod file;
mod holds;
mod identity;
mod indicators;
mod migration;
mod notes;
mod records;
mod removal;
mod rows;
pub mod scheduler;
mod sql;
mod store;
#[cfg(any(feature = "testing", test))]
pub mod testing;
#[cfg(test)]
mod tests;
mod usage;

use rusqlite::{Connection, Transaction, TransactionBehavior::Immediate};

use self::sql::Sql;
pub use self::{
    counts::{Backlog, Incomplete},
    cursors::{Cursor, HistorySpan},
    deliveries::{LONGEST_DELAY, Outline},
    delivery::{Delivery, Duty, Replacement, Sending, Stage, StoppedBy, Stored},
    entry::{Entry, Progress, Selection},
    erased::ErasedSpan,
    erasure::ERASED_USER,
    error::{Error, Result},
    events::Step,
    holds::Held,
    indicators::{Counter, Switch},
    notes::Topic,
    store::{Effect, Provenance},
    usage::{Amounts, Usage},
};

pub struct Ledger {
    db: Connection,
    is_a_converted_copy: bool,
}

impl Ledger {
    /// Takes the write lock at once, so that no other writer can make the change fail halfway.
    fn change(&mut self) -> Result<Transaction<'_>> {
        Ok(self.db.transaction_with_behavior(Immediate)?)
    }
}
