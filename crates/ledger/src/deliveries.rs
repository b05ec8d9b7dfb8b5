//! The ledger as the sender and the audit see it: what is due, and the one writer of what became of it.

use base::model::{Ending, RunKey};
use rusqlite::{Connection, Params, named_params};

use crate::{
    Cursor, Delivery, Duty, Entry, Ledger, Result, Sql, Stage,
    rows::{self, DELIVERY_COLUMNS, IS_FREE, REFUSED, REST, SEND, WATCH},
};

/// No run is put off for longer, so a later time means that the clock was set back.
pub const LONGEST_DELAY: i64 = 300;
/// Seconds for which a change goes before a backlog.
const LIVE_FOR: i64 = 60;
/// Failures in a row after which a run comes last, so that it blocks no other.
const STUBBORN: u32 = 4;

/// A run without its record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outline {
    pub row: i64,
    pub key: RunKey,
    pub end: Option<Ending>,
    /// Its place in the order of deliveries, once its stop is stored.
    pub sequence: Option<i64>,
    pub delivery: Delivery,
}

/// Without what is empty or has its default, which is most of it.
fn compact(value: &mut serde_json::Value) -> bool {
    use serde_json::Value;
    match value {
        Value::Object(fields) => {
            fields.retain(|name, value| {
                let is_not_ours = ["old_record", "ending"].contains(&name.as_str());
                (is_not_ours && !value.is_null()) || compact(value)
            });
            !fields.is_empty()
        }
        Value::Array(items) => !items.is_empty(),
        Value::Bool(truth) => *truth,
        other => !other.is_null(),
    }
}

/// Stores a delivery, and the columns that follow from it. False if somebody else has changed it since it was read.
pub(super) fn write(
    db: &Connection,
    row: i64,
    delivery: &mut Delivery,
    has_ended: bool,
    now: i64,
) -> Result<bool> {
    let (duty, not_before) = match delivery.duty {
        Duty::Rest => (REST, 0),
        Duty::SendAt(time) => (SEND, time),
        Duty::WatchUntil(time) => (WATCH, time),
        Duty::Refused => (REFUSED, 0),
    };
    let is_stubborn = delivery.tries >= STUBBORN;
    let is_history = delivery.is_late && has_ended && delivery.stage != Stage::Seen;
    let mut state = serde_json::to_value(&*delivery)?;
    compact(&mut state);
    let update = "UPDATE deliveries SET state = :state, version = version + 1, id = :id, duty = :duty, not_before = :not_before,
            due_since = iif(is_backlog, due_since, :now), is_backlog = :is_backlog, is_stubborn = :is_stubborn, is_urgent = :is_urgent,
            gaps = :gaps, has_conflict = :has_conflict, sequence = iif(:is_delivered, coalesce(sequence, 1 + max(
                (SELECT coalesce(max(sequence), 0) FROM deliveries WHERE sequence IS NOT NULL),
                (SELECT coalesce(max(value), 0) FROM cursors WHERE name = :verified))), NULL)
        WHERE row = :row AND version = :version";
    let changed = db.prepare_cached(update)?.execute(named_params! {
        ":row": row,
        ":version": delivery.version,
        ":state": state.to_string(),
        ":id": delivery.id,
        ":duty": duty,
        ":not_before": not_before,
        ":now": now,
        ":is_backlog": delivery.is_backlog(has_ended),
        ":is_stubborn": is_stubborn,
        ":is_urgent": !is_stubborn && !is_history && !delivery.is_replacing(),
        ":gaps": delivery.stored.gaps.0,
        ":has_conflict": delivery.stored.conflict.is_some(),
        ":is_delivered": matches!(delivery.stage, Stage::Delivered | Stage::Erased),
        ":verified": Cursor::Verified.into_str(),
    })?;
    delivery.version += changed as i64;
    Ok(changed > 0)
}

/// The run's end is news for the sender. Its state stays as it is.
pub(super) fn call_for_the_stop(db: &Connection, row: i64, now: i64) -> Result<()> {
    let update = "UPDATE deliveries SET not_before = iif(duty = 1, not_before, 0), duty = 1,
                      due_since = iif(is_backlog, due_since, ?2), is_backlog = 1
                  WHERE row = ?1 AND duty != 3";
    db.run(update, (row, now))?;
    Ok(())
}

fn outlines(db: &Connection, condition: &str, values: impl Params) -> Result<Vec<Outline>> {
    let query = format!(
        "SELECT row, job, start, attempt, sequence, stop, outcome, inferred, {DELIVERY_COLUMNS}
         FROM deliveries CROSS JOIN runs USING (row) WHERE {condition}"
    );
    db.rows(&query, values, |row| {
        Ok(Outline {
            row: row.get("row")?,
            key: rows::key_in(row)?,
            sequence: row.get("sequence")?,
            end: rows::ending_in(row)?,
            delivery: rows::delivery_in(row)?,
        })
    })
}

pub(super) fn outline(db: &Connection, row: i64) -> Result<Option<Outline>> {
    Ok(outlines(db, "row = ?1", [row])?.pop())
}

impl Ledger {
    /// Stores the deliveries of these runs, and returns the rows of those that somebody else has changed meanwhile.
    pub fn save<'a>(
        &mut self,
        entries: impl IntoIterator<Item = &'a mut Entry>,
        now: i64,
    ) -> Result<Vec<i64>> {
        let change = self.change()?;
        let mut stale = Vec::new();
        for entry in entries {
            let has_ended = entry.end.is_some();
            if !write(&change, entry.row, &mut entry.delivery, has_ended, now)? {
                stale.push(entry.row);
            }
            let has_ended_since = "SELECT 1 FROM runs WHERE row = ?1 AND stop IS NOT NULL";
            if !has_ended && change.finds(has_ended_since, [entry.row])? {
                call_for_the_stop(&change, entry.row, now)?;
            }
        }
        change.commit()?;
        Ok(stale)
    }

    /// Changes each delivery as it is now. `None` leaves one alone.
    pub fn change_deliveries(
        &mut self,
        rows: &[i64],
        now: i64,
        mut next: impl FnMut(Outline) -> Option<Delivery>,
    ) -> Result<()> {
        let change = self.change()?;
        for &row in rows {
            let Some(run) = outline(&change, row)? else {
                continue;
            };
            let has_ended = run.end.is_some();
            if let Some(mut delivery) = next(run) {
                write(&change, row, &mut delivery, has_ended, now)?;
            }
        }
        Ok(change.commit()?)
    }

    /// The oldest runs with something to send.
    pub fn due(&self, now: i64, limit: u32) -> Result<Vec<Entry>> {
        let clause = format!(
            "WHERE duty = 1 AND not_before NOT BETWEEN ?1 + 1 AND ?1 + {LONGEST_DELAY} AND {IS_FREE} ORDER BY is_stubborn, row LIMIT ?2"
        );
        self.collect(&clause, (now, limit))
    }

    /// The runs that have just started or ended, the latest first. No back-fill or resend is among them.
    pub fn live(&self, now: i64, limit: u32) -> Result<Vec<Entry>> {
        let clause = format!(
            "WHERE duty = 1 AND is_urgent AND due_since >= ?1 - {LIVE_FOR} AND not_before <= ?1 AND {IS_FREE}
             ORDER BY due_since DESC, deliveries.row DESC LIMIT ?2"
        );
        self.collect(&clause, (now, limit))
    }

    /// One of the runs that wait for the server's commit. Turn 0 gives the oldest, and the others take turns.
    pub fn watched(&self, turn: u32) -> Result<Option<Outline>> {
        let chosen = "row = (SELECT row FROM deliveries WHERE duty = 2 ORDER BY row
                             LIMIT 1 OFFSET ?1 % max(1, (SELECT count(*) FROM deliveries WHERE duty = 2)))";
        Ok(outlines(&self.db, chosen, [turn])?.pop())
    }

    /// Makes the watched runs due: after a commit all, and otherwise those whose time has come.
    pub fn wake_watched(&self, has_committed: bool, now: i64) -> Result<usize> {
        let chosen =
            format!("duty = 2 AND (?1 OR not_before NOT BETWEEN ?2 + 1 AND ?2 + {LONGEST_DELAY})");
        let any = format!("SELECT 1 FROM deliveries WHERE {chosen}");
        if !self.db.finds(&any, (has_committed, now))? {
            return Ok(0);
        }
        let update = format!("UPDATE deliveries SET duty = 1, not_before = 0 WHERE {chosen}");
        self.db.run(&update, (has_committed, now))
    }

    /// The highest row of which the server lacks something.
    pub fn last_in_backlog(&self) -> Result<Option<i64>> {
        let query = "SELECT row FROM deliveries WHERE is_backlog ORDER BY row DESC LIMIT 1";
        self.db.value(query, [])
    }

    /// The run that the server knows by this id and start.
    pub fn find(&self, id: i64, start: i64) -> Result<Option<Outline>> {
        Ok(outlines(&self.db, "id = ?1 AND start = ?2", (id, start))?.pop())
    }

    pub fn outline_of(&self, key: &RunKey) -> Result<Option<Outline>> {
        let rows = "row IN (SELECT row FROM runs WHERE job = ?1 AND start = ?2 AND attempt = ?3)";
        Ok(outlines(&self.db, rows, (&key.job, key.start, key.attempt))?.pop())
    }

    /// The runs that have not ended, or of which the server lacks something.
    pub fn unfinished(&self) -> Result<Vec<Outline>> {
        let rows = "row IN (SELECT row FROM runs WHERE stop IS NULL UNION ALL SELECT row FROM deliveries WHERE is_backlog)";
        outlines(&self.db, rows, [])
    }

    pub fn refused_rows(&self) -> Result<Vec<i64>> {
        let query = "SELECT row FROM deliveries WHERE duty = 3 ORDER BY row";
        self.db.column(query, [])
    }

    /// Whether the server has all that there is to send of a run.
    pub fn is_settled(&self, row: i64) -> Result<bool> {
        let open = "SELECT 1 FROM deliveries WHERE row = ?1 AND (duty = 3 OR is_backlog)";
        Ok(!self.db.finds(open, [row])?)
    }

    /// In the order of their delivery.
    pub fn delivered_after(&self, sequence: i64, limit: u32) -> Result<Vec<Outline>> {
        let condition = "sequence > ?1 ORDER BY sequence LIMIT ?2";
        outlines(&self.db, condition, (sequence, limit))
    }

    /// The latest comes first.
    pub fn delivered_up_to(&self, sequence: i64, limit: u32) -> Result<Vec<Outline>> {
        let condition = "sequence <= ?1 ORDER BY sequence DESC LIMIT ?2";
        outlines(&self.db, condition, (sequence, limit))
    }

    /// Some of those that ended at or after `time`, in the order of their rows.
    pub fn delivered_since(&self, time: i64, after_row: i64, limit: u32) -> Result<Vec<Outline>> {
        let condition = "row > ?2 AND +sequence IS NOT NULL AND stop >= ?1 ORDER BY row LIMIT ?3";
        outlines(&self.db, condition, (time, after_row, limit))
    }
}
