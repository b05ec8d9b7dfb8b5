//! The ledger: an SQLite database of every run, with its id in ClusterCockpit and how far it is delivered.
//!
//! `scheduler` has the traits through which HTCondor and Slurm fill it, and behind which they differ.
#![forbid(unsafe_code)]

mod backup;
mod binding;
mod blind_times;
mod capacity;
mod counts;
mod cursors;
mod damage;
mod deliveries;
mod delivery;
mod entry;
mod erased;
mod erasure;
mod error;
mod events;
mod figures;
mod file;
mod holds;
mod identity;
mod indicators;
mod migration;
mod notes;
mod notices;
mod records;
mod removal;
mod rows;
mod salvage;
pub mod scheduler;
mod sql;
mod store;
#[cfg(any(feature = "testing", test))]
pub mod testing;
#[cfg(test)]
mod tests;
mod usage;
mod wait;

use std::{cell::RefCell, collections::BTreeSet};

use rusqlite::{Connection, Transaction, TransactionBehavior::Immediate};

use self::sql::Sql;
pub use self::{
    blind_times::{BlindTime, NextToAsk},
    capacity::{Capacity, Supply},
    counts::{Backlog, Incomplete},
    cursors::{Cursor, HistorySpan},
    deliveries::LONGEST_DELAY,
    delivery::{DeliveryColumns, DeliveryState, Outline, Schedule, StoredDelivery, Tracked},
    entry::{Entry, Selection},
    erased::ErasedSpan,
    erasure::ERASED_USER,
    error::{Error, Result},
    events::Step,
    figures::LateFigure,
    holds::Held,
    indicators::{Counter, Switch},
    notes::Topic,
    store::{Effect, Provenance},
    usage::{Amounts, Usage},
    wait::Wait,
};

pub struct Ledger {
    db: Connection,
    is_a_converted_copy: bool,
    /// The rows that could not be read, until they are set aside.
    damaged_rows: RefCell<BTreeSet<i64>>,
}

impl Ledger {
    fn of_connection(db: Connection) -> Self {
        Self {
            db,
            is_a_converted_copy: false,
            damaged_rows: RefCell::default(),
        }
    }

    /// Takes the write lock at once, so that no other writer can make the change fail halfway.
    fn change(&self) -> Result<Transaction<'_>> {
        Ok(Transaction::new_unchecked(&self.db, Immediate)?)
    }
}
