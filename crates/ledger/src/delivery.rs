//! What the ledger keeps of a delivery: a state that only its consumer reads, and columns to find it by.

use std::ops::{Deref, DerefMut};

use base::model::{Ending, Gaps, RunKey};

use crate::{Entry, Result};

/// When the sender has to turn to a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Schedule {
    /// When the run changes, if ever.
    #[default]
    Rest,
    SendAt(i64),
    /// After the server's next commit, and at the latest at this time.
    WatchUntil(i64),
    /// After `ccsync retry`.
    Refused,
}

/// A delivery as it comes out of the ledger.
pub struct StoredDelivery<'a> {
    /// The `jobId` in ClusterCockpit.
    pub id: i64,
    pub spares_used: u32,
    /// The run was found after the event.
    pub is_late: bool,
    pub is_erased: bool,
    /// The ledger also makes a delivery due when its run changes.
    pub is_due: bool,
    /// `None` until the consumer has stored one.
    pub state: Option<&'a [u8]>,
}

/// A delivery as it goes into the ledger. All but the state is there for queries.
#[derive(Default)]
pub struct DeliveryColumns {
    pub state: Option<String>,
    pub id: i64,
    pub spares_used: u32,
    pub schedule: Schedule,
    /// Failures in a row that concerned this run alone.
    pub failures: u32,
    /// The server lacks something that has happened.
    pub is_backlog: bool,
    /// It goes before a backlog.
    pub is_urgent: bool,
    pub is_done: bool,
    /// The server has yet to be asked whether it has the run from elsewhere.
    pub is_to_be_found: bool,
    /// The server may have a job that only this ledger would end or put back.
    pub may_be_open: bool,
    pub has_conflict: bool,
    pub gaps: Gaps,
}

/// The state of a delivery. Its consumer defines it, and decides how it changes.
pub trait DeliveryState: Sized {
    fn read(stored: StoredDelivery) -> Result<Self>;
    fn columns(&self, has_ended: bool) -> Result<DeliveryColumns>;
}

/// A run beside its delivery.
#[derive(Clone, Debug, PartialEq)]
pub struct Tracked<Delivery> {
    pub entry: Entry,
    pub delivery: Delivery,
    /// Counts the delivery's changes, so that no writer overwrites what it has not read.
    pub(super) version: i64,
}

impl<Delivery> Tracked<Delivery> {
    /// For a run that is in no ledger.
    pub fn new(entry: Entry, delivery: Delivery) -> Self {
        Self {
            entry,
            delivery,
            version: 0,
        }
    }
}

impl<Delivery> Deref for Tracked<Delivery> {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

impl<Delivery> DerefMut for Tracked<Delivery> {
    fn deref_mut(&mut self) -> &mut Entry {
        &mut self.entry
    }
}

/// A run and its delivery, without its record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outline<Delivery> {
    pub row: i64,
    pub key: RunKey,
    pub end: Option<Ending>,
    /// Its place in the order of deliveries, once its stop is stored.
    pub sequence: Option<i64>,
    pub delivery: Delivery,
    pub(super) version: i64,
}
