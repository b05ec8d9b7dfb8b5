//! Reads the columns that several queries share.

use base::model::{Ending, Outcome, RunKey};
use rusqlite::Row;

use crate::{Delivery, Duty, Result};

/// The values of the column `duty`, which the indexes and queries have as digits.
pub(super) const REST: u8 = 0;
pub(super) const SEND: u8 = 1;
pub(super) const WATCH: u8 = 2;
pub(super) const REFUSED: u8 = 3;

pub(super) const DELIVERY_COLUMNS: &str = "state, version, duty, not_before";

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
    let outcome = outcome.and_then(Outcome::from_name);
    Ok(match (row.get("stop")?, outcome) {
        (Some(time), Some(outcome)) => Some(Ending {
            time,
            outcome,
            inferred: row.get("inferred")?,
        }),
        _ => None,
    })
}

pub(super) fn delivery_in(row: &Row) -> Result<Delivery> {
    let time = row.get("not_before")?;
    Ok(Delivery {
        version: row.get("version")?,
        duty: match row.get("duty")? {
            SEND => Duty::SendAt(time),
            WATCH => Duty::WatchUntil(time),
            REFUSED => Duty::Refused,
            _ => Duty::Rest,
        },
        ..serde_json::from_slice(row.get_ref("state")?.as_bytes()?)?
    })
}
