//! What the unit tests with a ledger share.

use base::model::{Fact, Source};

use crate::{DeliveryColumns, DeliveryState, Ledger, Result, Schedule, Sql, StoredDelivery};
pub use base::testing::*;

/// An empty one, whose source is `ap`.
pub fn ledger() -> Ledger {
    let mut ledger = Ledger::in_memory().unwrap();
    ledger
        .edit_binding(|binding| binding.rename(Source::Told("ap".into()), 0))
        .unwrap();
    ledger
}

/// As a schedd with the default settings. Returns how many were news.
pub fn record(ledger: &mut Ledger, facts: &[Fact], now: i64) -> usize {
    ledger.record(&settings(SCHEDD), facts, now).unwrap()
}

/// A delivery that is nothing but its columns.
#[derive(Clone, Debug, PartialEq)]
pub struct BareDelivery {
    pub id: i64,
    pub schedule: Schedule,
}

impl DeliveryState for BareDelivery {
    fn read(stored: StoredDelivery) -> Result<Self> {
        let schedule = if stored.is_due {
            Schedule::SendAt(0)
        } else {
            Schedule::Rest
        };
        Ok(Self {
            id: stored.id,
            schedule,
        })
    }

    fn columns(&self, has_ended: bool) -> Result<DeliveryColumns> {
        Ok(DeliveryColumns {
            id: self.id,
            schedule: self.schedule,
            is_done: has_ended && self.schedule == Schedule::Rest,
            ..DeliveryColumns::default()
        })
    }
}

pub fn mark_delivered(ledger: &mut Ledger, rows: &[i64]) {
    let delivered = |run: crate::Outline<BareDelivery>| {
        Some(BareDelivery {
            schedule: Schedule::Rest,
            ..run.delivery
        })
    };
    ledger.change_deliveries(rows, 0, delivered).unwrap();
}

pub fn backup_of(ledger: &Ledger) -> Ledger {
    Ledger::of_connection(ledger.temporary_copy().unwrap())
}

/// Changes one byte of the run's record.
pub fn damage(ledger: &Ledger, row: i64) {
    let update = "UPDATE records SET json = 'x' || substr(json, 2) WHERE row = ?1";
    ledger.db.run(update, [row]).unwrap();
}
