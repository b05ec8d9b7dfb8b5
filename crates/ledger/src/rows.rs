//! Reads the columns that several queries share.

use base::model::{Ending, Outcome, RunKey};
use rusqlite::Row;

use crate::{DeliveryState, Error, Result, StoredDelivery};

/// The values of the column `duty`, which the indexes and queries have as digits.
pub(super) const REST: u8 = 0;
pub(super) const SEND: u8 = 1;
pub(super) const WATCH: u8 = 2;
pub(super) const REFUSED: u8 = 3;

pub(super) const DELIVERY_COLUMNS: &str =
    "state, version, duty, id, spares_used, is_late, is_erased";

/// For a query of the table `deliveries`.
pub(super) const IS_FREE: &str = "row NOT IN (SELECT row FROM holds)";

pub(super) fn key_in(row: &Row) -> Result<RunKey> {
    Ok(RunKey {
        job: row.get("job")?,
        start: row.get("start")?,
        attempt: row.get("attempt")?,
    })
}

pub(super) fn ending_in(row: &Row) -> Result<Option<Ending>> {
    let outcome = row.get_ref("outcome")?.as_str_or_null()?;
    let unknown = || Error::damaged("a run has an unknown state");
    let outcome = outcome
        .map(|name| Outcome::from_name(name).ok_or_else(unknown))
        .transpose()?;
    Ok(match (row.get("stop")?, outcome) {
        (Some(time), Some(outcome)) => Some(Ending {
            time,
            outcome,
            inferred: row.get("inferred")?,
        }),
        _ => None,
    })
}

pub(super) fn delivery_in<Delivery: DeliveryState>(row: &Row) -> Result<Delivery> {
    Delivery::read(StoredDelivery {
        id: row.get("id")?,
        spares_used: row.get("spares_used")?,
        is_late: row.get("is_late")?,
        is_erased: row.get("is_erased")?,
        is_due: row.get::<_, u8>("duty")? == SEND,
        state: row.get_ref("state")?.as_bytes_or_null()?,
    })
}
