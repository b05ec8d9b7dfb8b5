//! Taking runs out of the ledger: those that are old, and those that the administrator drops.

use base::model::Fact;
use rusqlite::Connection;

use crate::{Cursor, Ledger, Result, Sql, records::delete_script_if_unused, usage};

pub(super) fn delete(db: &Connection, row: i64) -> Result<()> {
    let delete = "DELETE FROM records WHERE row = ?1 RETURNING script";
    let script: Option<i64> = db.value(delete, [row])?;
    for table in ["events", "holds", "deliveries", "runs"] {
        db.run(&format!("DELETE FROM {table} WHERE row = ?1"), [row])?;
    }
    delete_script_if_unused(db, script)
}

impl Ledger {
    /// Deletes up to `limit` delivered runs that ended before `time`, and says how many.
    pub fn prune(&mut self, time: i64, limit: u32, shortest_waste: i64) -> Result<usize> {
        let old = "SELECT row FROM runs CROSS JOIN deliveries USING (row)
                   WHERE stop < ?1 AND +sequence IS NOT NULL AND NOT has_conflict AND NOT is_backlog
                   AND row NOT IN (SELECT row FROM events) ORDER BY stop LIMIT ?2";
        let rows: Vec<i64> = self.db.column(old, (time, limit))?;
        if !rows.is_empty() {
            self.note_incomplete_up_to(time)?;
        }
        let change = self.change()?;
        for &row in &rows {
            if let Some(entry) = self.entry_without_script(row)? {
                usage::add_to_sums(&change, &entry, shortest_waste)?;
                delete(&change, row)?;
            }
        }
        for table in ["forgotten", "damaged_runs"] {
            change.execute(&format!("DELETE FROM {table} WHERE time < ?1"), [time])?;
        }
        change.commit()?;
        Ok(rows.len())
    }

    fn note_incomplete_up_to(&self, time: i64) -> Result<()> {
        let before = self.cursor(Cursor::CompleteSince)?.unwrap_or(0);
        self.set_cursor(Cursor::CompleteSince, before.max(time))
    }

    pub fn forget(&mut self, rows: &[i64], now: i64) -> Result<()> {
        self.note_incomplete_up_to(now)?;
        let change = self.change()?;
        for &row in rows {
            // The sender may have started it since it was chosen.
            if change.finds(
                "SELECT 1 FROM deliveries WHERE row = ?1 AND may_be_open",
                [row],
            )? {
                continue;
            }
            let remember = "INSERT OR REPLACE INTO forgotten SELECT job, start, attempt, ?2 FROM runs WHERE row = ?1";
            change.run(remember, (row, now))?;
            delete(&change, row)?;
        }
        Ok(change.commit()?)
    }

    /// Lets these runs be recorded again, if they were forgotten.
    pub fn welcome_back(&mut self, facts: &[Fact]) -> Result<()> {
        let change = self.change()?;
        for key in facts.iter().map(Fact::key) {
            let delete = "DELETE FROM forgotten WHERE job = ?1 AND start = ?2 AND attempt = ?3";
            change.run(delete, (&key.job, key.start, key.attempt))?;
        }
        Ok(change.commit()?)
    }
}
