//! The ledger: every run, its id in ClusterCockpit, and how far it is delivered.

mod deliveries;
mod entry;
mod error;
mod file;
mod identity;
mod notes;
mod store;
#[cfg(test)]
mod tests;

use rusqlite::{Connection, Transaction, TransactionBehavior};

pub use self::{
    deliveries::{Delivery, LONGEST_DELAY},
    entry::{Entry, Progress, Selection, Sent},
    error::{Error, Result},
    notes::Topic,
    store::Effect,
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

    /// Deletes up to `limit` delivered runs that ended before `time`, and says how many.
    pub fn prune(&mut self, time: i64, limit: u32) -> Result<usize> {
        const OLD: &str =
            "SELECT row FROM runs WHERE stop < ?1 AND sent = 2 ORDER BY stop, row LIMIT ?2";
        let change = self.change()?;
        change.execute(
            &format!("DELETE FROM records WHERE row IN ({OLD})"),
            (time, limit),
        )?;
        let deleted = change.execute(
            &format!("DELETE FROM runs WHERE row IN ({OLD})"),
            (time, limit),
        )?;
        change.execute(
            "UPDATE notes SET time = max(time, ?2) WHERE topic = ?1 AND ?3",
            (Topic::CompleteSince.name(), time, deleted > 0),
        )?;
        change.commit()?;
        Ok(deleted)
    }
}
