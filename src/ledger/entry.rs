//! Reading runs out of the ledger.

use rusqlite::{Params, Row};

use super::{Ledger, Progress, Result, Sent};
use crate::model::{Ending, Epilogue, Origin, Outcome, Run, RunKey, Tag, meta};

/// The condition of the index `deliveries_due`, letter for letter.
pub(super) const DUE: &str = "refused = 0 AND sent < goal + 2 * replacing";

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub row: i64,
    pub origin: Origin,
    pub run: Run,
    pub number: u32,
    /// The `jobId` in ClusterCockpit.
    pub id: i64,
    pub end: Option<Ending>,
    pub epilogue: Epilogue,
    pub progress: Progress,
    /// The server's record is to be deleted and sent again.
    pub replacing: bool,
    /// Those that the deleted record had.
    pub kept_tags: Vec<Tag>,
}

/// From the columns `stop, outcome, inferred`, which begin at `first`.
pub(super) fn ending_in(row: &Row, first: usize) -> rusqlite::Result<Option<Ending>> {
    let outcome = row
        .get_ref(first + 1)?
        .as_str_or_null()?
        .and_then(Outcome::from_name);
    Ok(match (row.get(first)?, outcome) {
        (Some(time), Some(outcome)) => Some(Ending {
            time,
            outcome,
            inferred: row.get(first + 2)?,
        }),
        _ => None,
    })
}

impl Entry {
    const COLUMNS: &str = "row, submit_id, json, text, number, id, replacing, kept_tags, stop, outcome, inferred, epilogue";

    fn from_row(row: &Row) -> Result<Self> {
        let origin = match row.get(1)? {
            Some(submit_id) => Origin::Condor { submit_id },
            None => Origin::Slurm,
        };
        let mut run: Run = serde_json::from_slice(row.get_ref(2)?.as_bytes()?)?;
        if let Some(script) = row.get(3)? {
            run.meta.push((meta::JOB_SCRIPT.into(), script));
        }
        Ok(Self {
            row: row.get(0)?,
            origin,
            run,
            number: row.get(4)?,
            id: row.get(5)?,
            replacing: row.get(6)?,
            kept_tags: serde_json::from_str(row.get_ref(7)?.as_str_or_null()?.unwrap_or("[]"))?,
            end: ending_in(row, 8)?,
            epilogue: serde_json::from_str(row.get_ref(11)?.as_str_or_null()?.unwrap_or("{}"))?,
            progress: Progress::from_row(row, 12)?,
        })
    }

    pub fn state(&self) -> &'static str {
        self.end.map_or("running", |end| end.outcome.name())
    }

    pub fn delivery(&self) -> &'static str {
        match (self.progress.sent, self.end) {
            _ if self.progress.refused => "refused",
            _ if self.replacing => "pending",
            (Sent::Nothing, _) | (Sent::Start, Some(_)) => "pending",
            _ if self.progress.stored.conflict.is_some() => "conflict",
            (Sent::Start, None) => "started",
            (Sent::Stop, _) => "delivered",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Selection {
    All,
    Running,
    Refused,
    /// Pending, refused or in conflict.
    Undelivered,
    /// Still running at this time, or later.
    Since(i64),
}

impl Selection {
    /// Each condition is one that an index answers.
    fn rows(self) -> String {
        let of_runs = |condition: &str| format!("SELECT row FROM runs WHERE {condition}");
        let of_deliveries =
            |condition: &str| format!("SELECT row FROM deliveries WHERE {condition}");
        let parts = match self {
            Self::All => return "1".into(),
            Self::Running => vec![of_runs("stop IS NULL")],
            Self::Refused => vec![of_deliveries("refused = 1")],
            Self::Undelivered => ["refused = 1", DUE, "conflict IS NOT NULL"]
                .map(of_deliveries)
                .into(),
            Self::Since(time) => vec![of_runs("stop IS NULL"), of_runs(&format!("stop >= {time}"))],
        };
        format!("row IN ({})", parts.join(" UNION ALL "))
    }
}

impl Ledger {
    /// Visits runs one at a time, so that a large ledger needs no memory.
    pub fn each(&self, selection: Selection, visit: impl FnMut(Entry)) -> Result<()> {
        self.select(
            &format!("WHERE {} ORDER BY row", selection.rows()),
            [],
            visit,
        )
    }

    pub fn list(&self, selection: Selection) -> Result<Vec<Entry>> {
        self.collect(&format!("WHERE {} ORDER BY row", selection.rows()), [])
    }

    pub fn entry(&self, row: i64) -> Result<Option<Entry>> {
        Ok(self.collect("WHERE row = ?1", [row])?.pop())
    }

    pub(super) fn collect(&self, clause: &str, values: impl Params) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.select(clause, values, |entry| entries.push(entry))?;
        Ok(entries)
    }

    /// The keys of the runs that have not ended.
    pub fn running(&self) -> Result<Vec<RunKey>> {
        let mut query = self
            .db
            .prepare_cached("SELECT job, start, attempt FROM runs WHERE stop IS NULL")?;
        let keys = query.query_map([], |row| {
            Ok(RunKey {
                job: row.get(0)?,
                start: row.get(1)?,
                attempt: row.get(2)?,
            })
        })?;
        Ok(keys.collect::<rusqlite::Result<_>>()?)
    }

    fn select(
        &self,
        clause: &str,
        values: impl Params,
        mut visit: impl FnMut(Entry),
    ) -> Result<()> {
        let mut query = self.db.prepare_cached(&format!(
            "SELECT {}, {}
             FROM deliveries CROSS JOIN runs USING (row) CROSS JOIN records USING (row) LEFT JOIN scripts USING (script)
             {clause}",
            Entry::COLUMNS,
            Progress::COLUMNS
        ))?;
        let mut rows = query.query(values)?;
        while let Some(row) = rows.next()? {
            visit(Entry::from_row(row)?);
        }
        Ok(())
    }
}
