//! The ledger as the sender sees it: what is due, and what became of it.

use rusqlite::{Params, Row};

use super::{Entry, Ledger, Progress, Result, Sent, entry::DUE, store::free_spare};
use crate::model::RunKey;

/// No run is put off for longer, so a later time means that the clock was set back.
pub const LONGEST_DELAY: i64 = 300;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub running: u32,
    pub due: u32,
    pub due_since: Option<i64>,
    pub refused: u32,
}

/// A run without its record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub row: i64,
    pub id: i64,
    pub key: RunKey,
    pub sent: Sent,
    pub has_ended: bool,
    pub due_since: i64,
}

impl Ledger {
    /// The oldest runs with something to send. Those that keep failing come last, so that they block no other.
    pub fn due(&self, now: i64, limit: u32) -> Result<Vec<Entry>> {
        let clause = format!(
            "WHERE {DUE} AND not_before NOT BETWEEN ?1 + 1 AND ?1 + {LONGEST_DELAY} ORDER BY tries > 3, row LIMIT ?2"
        );
        self.collect(&clause, (now, limit))
    }

    /// From indexes alone, so that the delivered runs cost nothing.
    pub fn counts(&self) -> Result<Counts> {
        let query = format!(
            "SELECT (SELECT count(*) FROM runs WHERE stop IS NULL), count(*), min(due_since),
                    (SELECT count(*) FROM runs WHERE refused = 1)
             FROM runs INDEXED BY runs_due WHERE {DUE}"
        );
        let counts = |row: &Row| {
            Ok(Counts {
                running: row.get(0)?,
                due: row.get(1)?,
                due_since: row.get(2)?,
                refused: row.get(3)?,
            })
        };
        Ok(self.db.prepare_cached(&query)?.query_row([], counts)?)
    }

    pub fn first_refused(&self, limit: u32) -> Result<Vec<Entry>> {
        self.collect("WHERE refused = 1 ORDER BY row LIMIT ?1", [limit])
    }

    /// Why the most stubborn run has not been delivered.
    pub fn first_complaint(&self) -> Result<Option<String>> {
        Ok(self
            .collect(
                &format!("WHERE {DUE} ORDER BY tries > 3 DESC, row LIMIT 1"),
                [],
            )?
            .pop()
            .and_then(|entry| entry.progress.message))
    }

    pub fn save_progress(&mut self, changes: &[(i64, Progress)]) -> Result<()> {
        let change = self.change()?;
        let mut update = change.prepare_cached("UPDATE runs SET sent = ?2, tries = ?3, not_before = ?4, refused = ?5, message = ?6 WHERE row = ?1")?;
        for (row, progress) in changes {
            let Progress {
                sent,
                tries,
                not_before,
                refused,
                message,
            } = progress;
            update.execute((row, *sent as u8, tries, not_before, refused, message))?;
        }
        drop(update);
        Ok(change.commit()?)
    }

    /// Gives up an id that the server has for a different run.
    pub fn move_to_spare_id(&mut self, entry: &mut Entry) -> Result<()> {
        let change = self.change()?;
        let used = change.query_row(
            "SELECT spares_used FROM runs WHERE row = ?1",
            [entry.row],
            |row| row.get(0),
        )?;
        let (id, used) = free_spare(&change, entry.origin, &entry.run.key, used)?;
        change.execute(
            "UPDATE runs SET id = ?2, spares_used = ?3 WHERE row = ?1",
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
            self.db
                .execute("UPDATE runs SET id = ?2 WHERE row = ?1", (entry.row, id))?;
            entry.id = id;
        }
        Ok(owner.is_none_or(|owner| owner.row == entry.row))
    }

    /// For a run that was taken over from the server.
    pub fn mark_started_as(&self, key: &RunKey, id: i64) -> Result<()> {
        let update = "UPDATE runs SET id = ?4, sent = 1 WHERE job = ?1 AND start = ?2 AND attempt = ?3 AND sent = 0";
        self.db
            .prepare_cached(update)?
            .execute((&key.job, key.start, key.attempt, id))?;
        Ok(())
    }

    /// The run that the server knows by this id and start.
    pub fn find(&self, id: i64, start: i64) -> Result<Option<Delivery>> {
        Ok(self
            .deliveries("id = ?1 AND start = ?2", (id, start))?
            .pop())
    }

    /// The runs that have not ended, or whose stop is not sent.
    pub fn unfinished(&self) -> Result<Vec<Delivery>> {
        let ended = self.deliveries(&format!("{DUE} AND +stop IS NOT NULL"), [])?;
        Ok(self
            .deliveries("stop IS NULL", [])?
            .into_iter()
            .chain(ended)
            .collect())
    }

    fn deliveries(&self, condition: &str, values: impl Params) -> Result<Vec<Delivery>> {
        let select = format!(
            "SELECT row, id, job, start, attempt, sent, stop IS NOT NULL, due_since FROM runs WHERE {condition}"
        );
        let mut query = self.db.prepare_cached(&select)?;
        let runs = query.query_map(values, |row| {
            let key = RunKey {
                job: row.get(2)?,
                start: row.get(3)?,
                attempt: row.get(4)?,
            };
            let sent = Sent::from_column(row.get(5)?);
            Ok(Delivery {
                row: row.get(0)?,
                id: row.get(1)?,
                key,
                sent,
                has_ended: row.get(6)?,
                due_since: row.get(7)?,
            })
        })?;
        Ok(runs.collect::<rusqlite::Result<_>>()?)
    }

    /// Makes a run due again from the given step on.
    pub fn send_again(&self, row: i64, sent: Sent, now: i64) -> Result<()> {
        let update = "UPDATE runs SET sent = min(sent, ?2), tries = 0, not_before = 0, refused = 0, message = NULL, due_since = ?3
                      WHERE row = ?1";
        self.db
            .prepare_cached(update)?
            .execute((row, sent as u8, now))?;
        Ok(())
    }
}
