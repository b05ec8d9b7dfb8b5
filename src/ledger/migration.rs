//! Ledgers of format 1. The holder of the lock migrates one. Everybody else reads it through views,
//! because an older service may still be writing to it.

use super::{Ledger, Result};

pub const FORMAT: i64 = 2;

const VIEWS: &str = include_str!("format_1.sql");

impl Ledger {
    pub(super) fn create_tables(&mut self) -> Result<()> {
        let change = self.change()?;
        change.execute_batch(include_str!("schema.sql"))?;
        change.pragma_update(None, "user_version", FORMAT)?;
        Ok(change.commit()?)
    }

    pub(super) fn view_format_1(&self) -> Result<()> {
        Ok(self
            .db
            .execute_batch(&VIEWS.replace("OLD_RUNS", "main.runs"))?)
    }

    /// All or nothing.
    pub(super) fn migrate_format_1(&mut self) -> Result<()> {
        let change = self.change()?;
        change.execute_batch(
            "DROP INDEX runs_by_key;
             DROP INDEX runs_by_stop;
             ALTER TABLE runs RENAME TO runs_1;
             ALTER TABLE records ADD COLUMN script INTEGER",
        )?;
        change.execute_batch(include_str!("schema.sql"))?;
        change.execute_batch(&VIEWS.replace("OLD_RUNS", "main.runs_1"))?;
        for table in ["runs", "deliveries", "cursors", "binding"] {
            change.execute_batch(&format!(
                "INSERT INTO main.{table} SELECT * FROM temp.{table}"
            ))?;
        }
        for view in [
            "runs",
            "records",
            "deliveries",
            "cursors",
            "binding",
            "scripts",
            "forgotten",
            "events",
            "sums",
            "summed",
        ] {
            change.execute_batch(&format!("DROP VIEW temp.{view}"))?;
        }
        change.execute_batch(
            "DROP TABLE runs_1; DELETE FROM notes WHERE topic IN ('history', 'horizon')",
        )?;
        change.pragma_update(None, "user_version", FORMAT)?;
        Ok(change.commit()?)
    }
}
