//! The ledger: every run, its id in ClusterCockpit, and how far it is delivered.

mod backup;
mod binding;
mod counts;
mod cursors;
mod deliveries;
mod delivery;
mod entry;
mod erasure;
mod error;
mod events;
mod file;
mod holds;
mod identity;
mod migration;
mod notes;
mod removal;
mod sql;
mod store;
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
    erasure::{ERASED_USER, ErasedSpan},
    error::{Error, Result},
    events::Step,
    holds::Held,
    notes::Topic,
    store::{Effect, Telling},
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
