//! The ledger as the sender and the audit see it: what is due, and what became of it.

use rusqlite::{Params, params};

use super::{
    Cursor, Entry, Ledger, Progress, Result, Sent,
    entry::{DUE, ending_in},
    store::free_spare,
};
use crate::model::{Ending, RunKey, Tag};

/// No run is put off for longer, so a later time means that the clock was set back.
pub const LONGEST_DELAY: i64 = 300;

/// A run without its record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub row: i64,
    pub id: i64,
    pub key: RunKey,
    pub end: Option<Ending>,
    pub due_since: i64,
    /// Its place in the order of deliveries, once its stop is stored.
    pub sequence: Option<i64>,
    pub progress: Progress,
}

/// The condition of the index `deliveries_live`, letter for letter.
const LIVE: &str = "refused = 0 AND sent < goal AND replacing = 0 AND tries <= 3 AND NOT (late AND sent = 0 AND goal = 2)";
/// In seconds.
const LIVE_FOR: i64 = 60;
const START_AFRESH: &str = "tries = 0, not_before = 0, refused = 0, message = NULL";

impl Ledger {
    /// The oldest runs with something to send. Those that keep failing come last, so that they block no other.
    pub fn due(&self, now: i64, limit: u32) -> Result<Vec<Entry>> {
        let clause = format!(
            "WHERE {DUE} AND not_before NOT BETWEEN ?1 + 1 AND ?1 + {LONGEST_DELAY} ORDER BY tries > 3, row LIMIT ?2"
        );
        self.collect(&clause, (now, limit))
    }

    /// The runs that have just started or ended, the latest first. No back-fill or resend is among them.
    pub fn live(&self, now: i64, limit: u32) -> Result<Vec<Entry>> {
        let clause = format!(
            "WHERE {LIVE} AND due_since >= ?1 - {LIVE_FOR} AND not_before <= ?1 ORDER BY due_since DESC, deliveries.row DESC LIMIT ?2"
        );
        self.collect(&clause, (now, limit))
    }

    /// The highest row that has something to send.
    pub fn last_due(&self) -> Result<Option<i64>> {
        Ok(self
            .db
            .prepare_cached(&format!("SELECT max(+row) FROM deliveries WHERE {DUE}"))?
            .query_row([], |row| row.get(0))?)
    }

    pub fn save_progress(&mut self, changes: &[(i64, Progress)]) -> Result<()> {
        let verified = self.cursor(Cursor::Verified)?.unwrap_or(0);
        let change = self.change()?;
        let highest =
            "SELECT coalesce(max(sequence), 0) FROM deliveries WHERE sequence IS NOT NULL";
        let last: i64 = change
            .prepare_cached(highest)?
            .query_row([], |row| row.get(0))?;
        let mut update = change.prepare_cached(
            "UPDATE deliveries
             SET sent = ?2, late = ?3, tries = ?4, not_before = ?5, refused = ?6, message = ?7, cluster = ?8,
                 digest = ?9, gaps = ?10, stopped_by = ?11, conflict = ?12, gpu_ids = ?14, sequence = iif(?2 = 2, ?13, NULL)
             WHERE row = ?1",
        )?;
        for ((row, progress), sequence) in changes.iter().zip(last.max(verified) + 1..) {
            let Progress {
                sent,
                late,
                stored,
                tries,
                not_before,
                refused,
                message,
            } = progress;
            let gpu_ids = (!stored.gpu_ids.is_empty())
                .then(|| serde_json::to_string(&stored.gpu_ids))
                .transpose()?;
            update.execute(params![
                row,
                *sent as u8,
                late,
                tries,
                not_before,
                refused,
                message,
                stored.cluster,
                stored.digest,
                stored.gaps.0,
                stored.stopped_by as u8,
                stored.conflict,
                sequence,
                gpu_ids
            ])?;
        }
        drop(update);
        Ok(change.commit()?)
    }

    /// Gives up an id that the server has for a different run.
    pub fn move_to_spare_id(&mut self, entry: &mut Entry) -> Result<()> {
        let change = self.change()?;
        let used = change.query_row(
            "SELECT spares_used FROM deliveries WHERE row = ?1",
            [entry.row],
            |row| row.get(0),
        )?;
        let (id, used) = free_spare(&change, entry.origin, &entry.run.key, used)?;
        change.execute(
            "UPDATE deliveries SET id = ?2, spares_used = ?3 WHERE row = ?1",
            (entry.row, id, used),
        )?;
        change.commit()?;
        entry.id = id;
        Ok(())
    }

    /// Takes the id under which the server already has this run, unless that job is another run's.
    pub fn adopt_id(&mut self, entry: &mut Entry, id: i64) -> Result<bool> {
        let owner = self.find(id, entry.run.key.start)?;
        if owner.is_none() {
            self.db.execute(
                "UPDATE deliveries SET id = ?2 WHERE row = ?1",
                (entry.row, id),
            )?;
            entry.id = id;
        }
        Ok(owner.is_none_or(|owner| owner.row == entry.row))
    }

    /// For a run that was taken over from the server.
    pub fn mark_started_as(&self, key: &RunKey, cluster: &str, id: i64) -> Result<()> {
        let update = "UPDATE deliveries SET id = ?4, cluster = ?5, sent = 1
                      WHERE sent = 0 AND row = (SELECT row FROM runs WHERE job = ?1 AND start = ?2 AND attempt = ?3)";
        self.db
            .prepare_cached(update)?
            .execute((&key.job, key.start, key.attempt, id, cluster))?;
        Ok(())
    }

    /// The run that the server knows by this id and start.
    pub fn find(&self, id: i64, start: i64) -> Result<Option<Delivery>> {
        Ok(self
            .deliveries("id = ?1 AND start = ?2", (id, start))?
            .pop())
    }

    pub fn delivery_of(&self, key: &RunKey) -> Result<Option<Delivery>> {
        let rows = "row IN (SELECT row FROM runs WHERE job = ?1 AND start = ?2 AND attempt = ?3)";
        Ok(self
            .deliveries(rows, (&key.job, key.start, key.attempt))?
            .pop())
    }

    /// The runs that have not ended, or that have something to send.
    pub fn unfinished(&self) -> Result<Vec<Delivery>> {
        let rows = format!(
            "SELECT row FROM runs WHERE stop IS NULL UNION ALL SELECT row FROM deliveries WHERE {DUE}"
        );
        self.deliveries(&format!("row IN ({rows})"), [])
    }

    /// In the order of their delivery.
    pub fn delivered_after(&self, sequence: i64, limit: u32) -> Result<Vec<Delivery>> {
        self.deliveries(
            "sequence > ?1 AND replacing = 0 ORDER BY sequence LIMIT ?2",
            (sequence, limit),
        )
    }

    /// The latest comes first.
    pub fn delivered_up_to(&self, sequence: i64, limit: u32) -> Result<Vec<Delivery>> {
        self.deliveries(
            "sequence <= ?1 AND replacing = 0 ORDER BY sequence DESC LIMIT ?2",
            (sequence, limit),
        )
    }

    /// Some of those that ended at or after `time`, in the order of their rows.
    pub fn delivered_since(&self, time: i64, after_row: i64, limit: u32) -> Result<Vec<Delivery>> {
        self.deliveries(
            "row > ?2 AND sent = 2 AND replacing = 0 AND stop >= ?1 ORDER BY row LIMIT ?3",
            (time, after_row, limit),
        )
    }

    fn deliveries(&self, condition: &str, values: impl Params) -> Result<Vec<Delivery>> {
        let mut query = self.db.prepare_cached(&format!(
            "SELECT row, id, job, start, attempt, due_since, sequence, stop, outcome, inferred, {}
             FROM deliveries CROSS JOIN runs USING (row) WHERE {condition}",
            Progress::COLUMNS
        ))?;
        let runs = query.query_map(values, |row| {
            Ok(Delivery {
                row: row.get(0)?,
                id: row.get(1)?,
                key: RunKey {
                    job: row.get(2)?,
                    start: row.get(3)?,
                    attempt: row.get(4)?,
                },
                due_since: row.get(5)?,
                sequence: row.get(6)?,
                end: ending_in(row, 7)?,
                progress: Progress::from_row(row, 10)?,
            })
        })?;
        Ok(runs.collect::<rusqlite::Result<_>>()?)
    }

    /// Makes each run due again, from after the step that the server is known to have.
    pub fn send_again(&mut self, runs: &[(i64, Sent)], now: i64) -> Result<()> {
        let update = format!(
            "UPDATE deliveries
             SET sent = min(sent, ?2), late = late OR ?2 = 0, sequence = iif(?2 = 2, sequence, NULL), due_since = ?3, {START_AFRESH}
             WHERE row = ?1"
        );
        let change = self.change()?;
        for &(row, sent) in runs {
            change
                .prepare_cached(&update)?
                .execute((row, sent as u8, now))?;
        }
        Ok(change.commit()?)
    }

    /// Makes all refused runs due again, and returns their rows.
    pub fn retry_refused(&mut self, now: i64) -> Result<Vec<i64>> {
        let change = self.change()?;
        let rows = change
            .prepare("SELECT row FROM deliveries WHERE refused = 1 ORDER BY row")?
            .query_map([], |row| row.get(0))?
            .collect::<rusqlite::Result<_>>()?;
        change.execute(
            &format!("UPDATE deliveries SET due_since = ?1, {START_AFRESH} WHERE refused = 1"),
            [now],
        )?;
        change.commit()?;
        Ok(rows)
    }

    pub fn has_due(&self) -> Result<bool> {
        Ok(self
            .db
            .prepare_cached(&format!("SELECT 1 FROM deliveries WHERE {DUE}"))?
            .exists([])?)
    }

    /// Whether the server has all that there is to send of a run.
    pub fn is_settled(&self, row: i64) -> Result<bool> {
        let open = format!("SELECT 1 FROM deliveries WHERE row = ?1 AND (refused = 1 OR {DUE})");
        Ok(!self.db.prepare_cached(&open)?.exists([row])?)
    }

    /// `None` ends a conflict. Nothing happens to a run that has been sent again since it was read.
    pub fn note_conflicts(&mut self, runs: &[(Delivery, Option<String>)]) -> Result<()> {
        let change = self.change()?;
        for (run, conflict) in runs {
            let update = "UPDATE deliveries SET conflict = ?3 WHERE row = ?1 AND sequence = ?2";
            change
                .prepare_cached(update)?
                .execute((run.row, run.sequence, conflict))?;
        }
        Ok(change.commit()?)
    }

    /// Has the sender delete the server's record of each run, and send it again with these tags.
    pub fn replace(&mut self, runs: &[(i64, Vec<Tag>)], now: i64) -> Result<()> {
        let update = format!(
            "UPDATE deliveries SET replacing = 1, kept_tags = ?2, due_since = ?3, {START_AFRESH} WHERE row = ?1"
        );
        let change = self.change()?;
        for (row, tags) in runs {
            change
                .prepare_cached(&update)?
                .execute((row, serde_json::to_string(tags)?, now))?;
        }
        Ok(change.commit()?)
    }

    /// The server no longer has the record that is to be replaced.
    pub fn note_deleted(&mut self, entry: &mut Entry) -> Result<()> {
        let update = "UPDATE deliveries SET replacing = 0, sent = 0, late = 1, sequence = NULL, conflict = NULL WHERE row = ?1";
        self.db.prepare_cached(update)?.execute([entry.row])?;
        entry.replacing = false;
        entry.progress.sent = Sent::Nothing;
        entry.progress.late = true;
        entry.progress.stored.conflict = None;
        Ok(())
    }
}
