//! The ledger as the courier sees it: what is due, and what became of it.

use anyhow::Result;
use rusqlite::{OptionalExtension, TransactionBehavior};

use super::{Entry, Ledger, Progress, Sent, entry::DUE, intake::free_spare};

/// No run is put off for longer, so a later time means that the clock was set back.
pub const LONGEST_DELAY: i64 = 300;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub runs: u32,
    pub since: Option<i64>,
}

impl Ledger {
    /// The oldest runs with something to send.
    pub fn due(&self, now: i64, limit: u32) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let clause = format!(
            "WHERE {DUE} AND not_before NOT BETWEEN ?1 + 1 AND ?1 + {LONGEST_DELAY} ORDER BY row LIMIT ?2"
        );
        self.select(&clause, (now, limit), |entry| {
            entries.push(entry);
            Ok(())
        })?;
        Ok(entries)
    }

    pub fn backlog(&self) -> Result<Backlog> {
        let query = format!("SELECT count(*), min(due_since) FROM runs INDEXED BY runs_due WHERE {DUE}");
        Ok(self
            .db
            .prepare_cached(&query)?
            .query_row([], |row| Ok(Backlog { runs: row.get(0)?, since: row.get(1)? }))?)
    }

    pub fn save_progress(&mut self, changes: &[(i64, Progress)]) -> Result<()> {
        let change = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut update = change.prepare_cached(
            "UPDATE runs SET sent = ?2, tries = ?3, not_before = ?4, refused = ?5, message = ?6 WHERE row = ?1",
        )?;
        for (row, progress) in changes {
            let Progress { sent, tries, not_before, refused, message } = progress;
            update.execute((row, *sent as u8, tries, not_before, refused, message))?;
        }
        drop(update);
        Ok(change.commit()?)
    }

    /// Gives up an id that the server has for a different run.
    pub fn move_to_spare_id(&mut self, entry: &mut Entry) -> Result<()> {
        let change = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let used =
            change.query_row("SELECT spares_used FROM runs WHERE row = ?1", [entry.row], |row| row.get(0))?;
        let (id, used) = free_spare(&change, entry.origin, &entry.run.key, used)?;
        change.execute("UPDATE runs SET id = ?2, spares_used = ?3 WHERE row = ?1", (entry.row, id, used))?;
        change.commit()?;
        entry.id = id;
        Ok(())
    }

    /// Takes the id under which the server already has this run, unless that job is another run's.
    pub fn adopt_id(&mut self, entry: &mut Entry, id: i64) -> Result<bool> {
        let owner = self.find(id, entry.run.key.start)?;
        if owner.is_none() {
            self.db.execute("UPDATE runs SET id = ?2 WHERE row = ?1", (entry.row, id))?;
            entry.id = id;
        }
        Ok(owner.is_none_or(|(row, _)| row == entry.row))
    }

    /// The row of the run that the server knows by this id and start, and whether its stop is sent.
    pub fn find(&self, id: i64, start: i64) -> Result<Option<(i64, bool)>> {
        let mut query =
            self.db.prepare_cached("SELECT row, sent = 2 FROM runs WHERE id = ?1 AND start = ?2")?;
        Ok(query.query_row((id, start), |row| Ok((row.get(0)?, row.get(1)?))).optional()?)
    }

    /// Makes a run due again from the given step on.
    pub fn send_again(&self, row: i64, sent: Sent, now: i64) -> Result<()> {
        let update = "UPDATE runs SET sent = min(sent, ?2), tries = 0, not_before = 0, refused = 0, message = NULL, due_since = ?3
                      WHERE row = ?1";
        self.db.prepare_cached(update)?.execute((row, sent as u8, now))?;
        Ok(())
    }
}
