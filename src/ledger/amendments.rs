//! The runs whose start went out before their epilogue was known.

use super::{LONGEST_DELAY, Ledger, Result};
use crate::model::{Gap, Gaps};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Amendment {
    pub row: i64,
    /// Where the answer to the stop had the job. The row may have gone to another since.
    pub server_row: Option<i64>,
    pub tries: u32,
}

impl Ledger {
    pub fn queue_amendments(&mut self, amendments: &[Amendment], not_before: i64) -> Result<()> {
        if amendments.is_empty() {
            return Ok(());
        }
        let change = self.change()?;
        for Amendment {
            row,
            server_row,
            tries,
        } in amendments
        {
            let insert = "INSERT OR REPLACE INTO amendments VALUES (?1, ?2, ?3, ?4)";
            change
                .prepare_cached(insert)?
                .execute((row, server_row, tries, not_before))?;
        }
        Ok(change.commit()?)
    }

    /// Those whose stop is stored.
    pub fn due_amendments(&self, now: i64, limit: u32) -> Result<Vec<Amendment>> {
        let mut query = self.db.prepare_cached(&format!(
            "SELECT row, server_row, amendments.tries FROM amendments CROSS JOIN deliveries USING (row)
             WHERE sent = 2 AND replacing = 0 AND amendments.not_before NOT BETWEEN ?1 + 1 AND ?1 + {LONGEST_DELAY}
             ORDER BY row LIMIT ?2"
        ))?;
        let amendments = query.query_map((now, limit), |row| {
            Ok(Amendment {
                row: row.get(0)?,
                server_row: row.get(1)?,
                tries: row.get(2)?,
            })
        })?;
        Ok(amendments.collect::<rusqlite::Result<_>>()?)
    }

    pub fn finish_amendment(&self, row: i64) -> Result<()> {
        self.db
            .prepare_cached("DELETE FROM amendments WHERE row = ?1")?
            .execute([row])?;
        Ok(())
    }

    /// The record is then counted as incomplete.
    pub fn give_up_amendment(&self, row: i64) -> Result<()> {
        let gaps = Gaps::from_iter([Gap::EpilogueRefused]);
        self.db
            .prepare_cached("UPDATE deliveries SET gaps = gaps | ?2 WHERE row = ?1")?
            .execute((row, gaps.0))?;
        self.finish_amendment(row)
    }
}
