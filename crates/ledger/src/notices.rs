//! Since when running jobs have been idle, and who has been told of what.

use base::sys::time::DAY;

use crate::{Ledger, Result, Sql, erased::hash_of_text};

/// In seconds. No notice comes again after a longer time.
const MEMORY: i64 = 100 * DAY;

impl Ledger {
    /// For a job that is idle from `since` on. It is earlier if an unbroken row of looks has found the job idle.
    pub fn idle_since(&self, job: &str, since: i64) -> Result<i64> {
        let query = "SELECT min(since, ?2) FROM idle_runs WHERE hash = ?1 AND last_seen >= ?2";
        Ok(self
            .db
            .value(query, (hash_of_text(job), since))?
            .unwrap_or(since))
    }

    /// All jobs that are idle now, each with its time.
    pub fn note_idle_runs(&self, jobs: &[(String, i64)], now: i64) -> Result<()> {
        let change = self.change()?;
        change.run("DELETE FROM idle_runs", [])?;
        for (job, since) in jobs {
            change.run(
                "INSERT OR REPLACE INTO idle_runs VALUES (?1, ?2, ?3)",
                (hash_of_text(job), since, now),
            )?;
        }
        Ok(change.commit()?)
    }

    pub fn last_notice(&self, subject: &str) -> Result<Option<i64>> {
        self.db.value(
            "SELECT sent_at FROM notices WHERE hash = ?1",
            [hash_of_text(subject)],
        )
    }

    pub fn note_notices(&self, subjects: &[String], now: i64) -> Result<()> {
        let change = self.change()?;
        for subject in subjects {
            change.run(
                "INSERT OR REPLACE INTO notices VALUES (?1, ?2)",
                (hash_of_text(subject), now),
            )?;
        }
        Ok(change.commit()?)
    }

    pub fn forget_old_notices(&self, now: i64) -> Result<()> {
        self.db
            .run("DELETE FROM notices WHERE sent_at < ?1", [now - MEMORY])
            .map(drop)
    }
}
