//! What the unit tests with a ledger share.

use base::model::{Fact, Source};

use crate::{Delivery, Duty, Ledger, Stage};
pub use base::testing::*;

/// An empty one, whose source is `ap`.
pub fn ledger() -> Ledger {
    let mut ledger = Ledger::in_memory().unwrap();
    ledger
        .edit_binding(|binding| binding.rename(Source::Told("ap".into()), 0))
        .unwrap();
    ledger
}

pub fn mark_delivered(ledger: &mut Ledger, rows: &[i64]) {
    let delivered = |mut delivery: Delivery| {
        (delivery.stage, delivery.duty) = (Stage::Delivered, Duty::Rest);
        Some(delivery)
    };
    ledger
        .change_deliveries(rows, 0, |run| delivered(run.delivery))
        .unwrap();
}

/// As a schedd with the default settings. Returns how many were news.
pub fn record(ledger: &mut Ledger, facts: &[Fact], now: i64) -> usize {
    ledger.record(&settings(SCHEDD), facts, now).unwrap()
}
