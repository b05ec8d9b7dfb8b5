//! The ledger as the sender and the audit see it: what is due, and the one writer of what became of it.

use base::model::RunKey;
use rusqlite::{Connection, Params, named_params};

use crate::{
    Cursor, DeliveryColumns, DeliveryState, Ledger, Outline, Result, Schedule, Sql, Tracked,
    rows::{self, DELIVERY_COLUMNS, IS_FREE, REFUSED, REST, SEND, WATCH},
};

/// No run is put off for longer, so a later time means that the clock was set back.
pub const LONGEST_DELAY: i64 = 300;
/// Seconds for which a change goes before a backlog.
const LIVE_FOR: i64 = 60;
/// Failures in a row after which a run comes last, so that it blocks no other.
const STUBBORN: u32 = 4;

/// Stores a delivery. False if somebody else has changed it since it had this version.
pub(super) fn write(
    db: &Connection,
    row: i64,
    version: i64,
    columns: &DeliveryColumns,
    now: i64,
) -> Result<bool> {
    let (duty, not_before) = match columns.schedule {
        Schedule::Rest => (REST, 0),
        Schedule::SendAt(time) => (SEND, time),
        Schedule::WatchUntil(time) => (WATCH, time),
        Schedule::Refused => (REFUSED, 0),
    };
    let is_stubborn = columns.failures >= STUBBORN;
    let update = "UPDATE deliveries SET state = :state, version = version + 1, id = :id, spares_used = :spares_used,
        duty = :duty, not_before = :not_before, due_since = iif(is_backlog, due_since, :now), failures = :failures,
        is_backlog = :is_backlog, is_stubborn = :is_stubborn, is_urgent = :is_urgent, is_to_be_found = :is_to_be_found,
        may_be_open = :may_be_open, gaps = :gaps, has_conflict = :has_conflict,
        sequence = iif(:is_done, coalesce(sequence, 1 + max(
            (SELECT coalesce(max(sequence), 0) FROM deliveries WHERE sequence IS NOT NULL),
            (SELECT coalesce(max(value), 0) FROM cursors WHERE name = :verified))), NULL)
        WHERE row = :row AND version = :version";
    let changed = db.prepare_cached(update)?.execute(named_params! {
        ":row": row,
        ":version": version,
        ":state": columns.state,
        ":id": columns.id,
        ":spares_used": columns.spares_used,
        ":duty": duty,
        ":not_before": not_before,
        ":now": now,
        ":failures": columns.failures,
        ":is_backlog": columns.is_backlog,
        ":is_stubborn": is_stubborn,
        ":is_urgent": columns.is_urgent && !is_stubborn,
        ":is_to_be_found": columns.is_to_be_found,
        ":may_be_open": columns.may_be_open,
        ":gaps": columns.gaps.0,
        ":has_conflict": columns.has_conflict,
        ":is_done": columns.is_done,
        ":verified": Cursor::Verified.into_str(),
    })?;
    Ok(changed > 0)
}

/// A change of the run's ending is news for the sender. The delivery's state stays as it is.
pub(super) fn wake(db: &Connection, row: i64, now: i64) -> Result<()> {
    let update = "UPDATE deliveries SET not_before = iif(duty = 1, not_before, 0), duty = 1,
        due_since = iif(is_backlog, due_since, ?2), is_backlog = 1
        WHERE row = ?1 AND duty != 3";
    db.run(update, (row, now))?;
    Ok(())
}

impl Ledger {
    fn outlines<D: DeliveryState>(
        &self,
        condition: &str,
        values: impl Params,
    ) -> Result<Vec<Outline<D>>> {
        let query = format!(
            "SELECT row, job, start, attempt, sequence, stop, outcome, inferred, {DELIVERY_COLUMNS}
             FROM deliveries CROSS JOIN runs USING (row) WHERE {condition}"
        );
        let read = |row: &rusqlite::Row| {
            Ok(Outline {
                row: row.get("row")?,
                key: rows::key_in(row)?,
                sequence: row.get("sequence")?,
                end: rows::ending_in(row)?,
                delivery: rows::delivery_in(row)?,
                version: row.get("version")?,
            })
        };
        let mut outlines = Vec::new();
        self.each_readable(&query, values, read, |outline| outlines.push(outline))?;
        Ok(outlines)
    }

    /// Stores the deliveries of these runs, and returns the rows of those that somebody else has changed meanwhile.
    pub fn save<'a, D: DeliveryState + 'a>(
        &mut self,
        runs: impl IntoIterator<Item = &'a mut Tracked<D>>,
        now: i64,
    ) -> Result<Vec<i64>> {
        let change = self.change()?;
        let mut stale = Vec::new();
        for run in runs {
            let columns = run.delivery.columns(run.end.is_some())?;
            if write(&change, run.row, run.version, &columns, now)? {
                run.version += 1;
            } else {
                stale.push(run.row);
            }
            let query = "SELECT stop, outcome, inferred FROM runs WHERE row = ?1";
            if change.rows(query, [run.row], rows::ending_in)? != [run.end] {
                wake(&change, run.row, now)?;
            }
        }
        change.commit()?;
        Ok(stale)
    }

    /// Changes each delivery as it is now. `None` leaves one alone.
    pub fn change_deliveries<D: DeliveryState>(
        &mut self,
        rows: &[i64],
        now: i64,
        mut next: impl FnMut(Outline<D>) -> Option<D>,
    ) -> Result<()> {
        let change = self.change()?;
        for &row in rows {
            let Some(run) = self.outlines::<D>("row = ?1", [row])?.pop() else {
                continue;
            };
            let (has_ended, version) = (run.end.is_some(), run.version);
            if let Some(delivery) = next(run) {
                write(&change, row, version, &delivery.columns(has_ended)?, now)?;
            }
        }
        Ok(change.commit()?)
    }

    /// The oldest runs with something to send.
    pub fn due<D: DeliveryState>(&self, now: i64, limit: u32) -> Result<Vec<Tracked<D>>> {
        let clause = format!(
            "WHERE duty = 1 AND not_before NOT BETWEEN ?1 + 1 AND ?1 + {LONGEST_DELAY} AND {IS_FREE} ORDER BY is_stubborn, row LIMIT ?2"
        );
        self.collect(&clause, (now, limit))
    }

    /// The runs that have just started or ended, the latest first. No back-fill or resend is among them.
    pub fn live<D: DeliveryState>(&self, now: i64, limit: u32) -> Result<Vec<Tracked<D>>> {
        let clause = format!(
            "WHERE duty = 1 AND is_urgent AND due_since >= ?1 - {LIVE_FOR} AND not_before <= ?1 AND {IS_FREE}
             ORDER BY due_since DESC, deliveries.row DESC LIMIT ?2"
        );
        self.collect(&clause, (now, limit))
    }

    /// When the run began that was recorded so many runs ago.
    pub fn start_of_earlier_run(&self, runs_ago: u32) -> Result<Option<i64>> {
        self.db.value(
            "SELECT start FROM runs ORDER BY row DESC LIMIT 1 OFFSET ?1",
            [runs_ago],
        )
    }

    /// One of the runs that wait for the server's commit. Turn 0 gives the oldest, and the others take turns.
    pub fn watched<D: DeliveryState>(&self, turn: u32) -> Result<Option<Outline<D>>> {
        let chosen = "row = (SELECT row FROM deliveries WHERE duty = 2 ORDER BY row
                             LIMIT 1 OFFSET ?1 % max(1, (SELECT count(*) FROM deliveries WHERE duty = 2)))";
        Ok(self.outlines(chosen, [turn])?.pop())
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
    pub fn find<D: DeliveryState>(&self, id: i64, start: i64) -> Result<Option<Outline<D>>> {
        Ok(self.outlines("id = ?1 AND start = ?2", (id, start))?.pop())
    }

    pub fn outline_of<D: DeliveryState>(&self, key: &RunKey) -> Result<Option<Outline<D>>> {
        let rows = "row IN (SELECT row FROM runs WHERE job = ?1 AND start = ?2 AND attempt = ?3)";
        Ok(self
            .outlines(rows, (&key.job, key.start, key.attempt))?
            .pop())
    }

    /// The runs that have not ended, or of which the server lacks something.
    pub fn unfinished<D: DeliveryState>(&self) -> Result<Vec<Outline<D>>> {
        let rows = "row IN (SELECT row FROM runs WHERE stop IS NULL UNION ALL SELECT row FROM deliveries WHERE is_backlog)";
        self.outlines(rows, [])
    }

    /// The row of the run with this very key.
    pub fn row_of(&self, key: &RunKey) -> Result<Option<i64>> {
        let query = "SELECT row FROM runs WHERE job = ?1 AND start = ?2 AND attempt = ?3";
        self.db.value(query, (&key.job, key.start, key.attempt))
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
    pub fn delivered_after<D: DeliveryState>(
        &self,
        sequence: i64,
        limit: u32,
    ) -> Result<Vec<Outline<D>>> {
        let condition = "sequence > ?1 ORDER BY sequence LIMIT ?2";
        self.outlines(condition, (sequence, limit))
    }

    /// The latest comes first.
    pub fn delivered_up_to<D: DeliveryState>(
        &self,
        sequence: i64,
        limit: u32,
    ) -> Result<Vec<Outline<D>>> {
        let condition = "sequence <= ?1 ORDER BY sequence DESC LIMIT ?2";
        self.outlines(condition, (sequence, limit))
    }

    /// Some of those that ended at or after `time`, in the order of their rows.
    pub fn delivered_since<D: DeliveryState>(
        &self,
        time: i64,
        after_row: i64,
        limit: u32,
    ) -> Result<Vec<Outline<D>>> {
        let condition = "row > ?2 AND +sequence IS NOT NULL AND stop >= ?1 ORDER BY row LIMIT ?3";
        self.outlines(condition, (time, after_row, limit))
    }
}
