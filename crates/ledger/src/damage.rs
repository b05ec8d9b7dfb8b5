//! Runs that cannot be read. Each costs only itself: readers leave it out, and the service sets it aside.

use rusqlite::{Params, Row};

use crate::{Error, Ledger, Result, Sql, blind_times, removal};

impl Ledger {
    /// The query must have the column `row`.
    pub(super) fn each_readable<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl Fn(&Row) -> Result<T>,
        mut visit: impl FnMut(T),
    ) -> Result<()> {
        self.db.rows(query, values, |row| {
            match read(row) {
                Ok(run) => visit(run),
                Err(Error::Damaged(cause)) => {
                    let number = row.get("row")?;
                    if self.damaged_rows.borrow_mut().insert(number) {
                        log::warn!(
                            "the run in row {number} of the ledger is left out, because {cause}"
                        );
                    }
                }
                Err(other) => return Err(other),
            }
            Ok(())
        })?;
        Ok(())
    }

    /// Takes out the runs that this connection could not read. Their times become blind, so that the
    /// scheduler's history or the server brings them back.
    pub fn set_damaged_runs_aside(&mut self, now: i64) -> Result<()> {
        if self.damaged_rows.borrow().is_empty() {
            return Ok(());
        }
        let change = self.change()?;
        for &row in self.damaged_rows.borrow().iter() {
            let times = "SELECT start, coalesce(stop, start) FROM runs WHERE row = ?1";
            for (start, stop) in
                change.rows(times, [row], |row| Ok(<(i64, i64)>::try_from(row)?))?
            {
                blind_times::add(&change, start..stop + 1, now)?;
            }
            let keep = "INSERT INTO damaged_runs SELECT ?2, job, CAST(json AS BLOB) FROM runs LEFT JOIN records USING (row) WHERE row = ?1";
            change.run(keep, (row, now))?;
            removal::delete(&change, row)?;
        }
        change.commit()?;
        self.damaged_rows.borrow_mut().clear();
        Ok(())
    }

    /// The scheduler's ids of the runs that were set aside at or after this time.
    pub fn damaged_since(&self, time: i64) -> Result<Vec<String>> {
        self.db.rows(
            "SELECT job FROM damaged_runs WHERE time >= ?1",
            [time],
            |row| {
                let job = row.get_ref("job")?.as_bytes()?;
                Ok(String::from_utf8_lossy(job).into_owned())
            },
        )
    }
}
