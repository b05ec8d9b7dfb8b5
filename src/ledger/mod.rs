//! The ledger: every run, its id in ClusterCockpit, and how far it is delivered.

mod amendments;
mod binding;
mod counts;
mod cursors;
mod deliveries;
mod entry;
mod error;
mod events;
mod file;
mod identity;
mod migration;
mod notes;
mod progress;
mod removal;
mod store;
#[cfg(test)]
mod tests;
mod usage;

use rusqlite::{Connection, Transaction, TransactionBehavior};

pub use self::{
    amendments::Amendment,
    counts::Incomplete,
    cursors::{Cursor, HistorySpan},
    deliveries::{Delivery, LONGEST_DELAY},
    entry::{Entry, Selection},
    error::{Error, Result},
    events::Step,
    notes::Topic,
    progress::{Progress, Sent, StoppedBy, Stored},
    store::Effect,
    usage::Usage,
};

pub struct Ledger {
    db: Connection,
}

impl Ledger {
    /// Takes the write lock at once, so that no other writer can make the change fail halfway.
    fn change(&mut self) -> Result<Transaction<'_>> {
        Ok(self
            .db
            .transaction_with_behavior(TransactionBehavior::Immediate)?)
    }
}
