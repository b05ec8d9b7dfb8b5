//! Reading runs out of the ledger.

use rusqlite::{Params, Row};

use super::{Ledger, Result};
use crate::model::{Ending, Origin, Outcome, Run, RunKey};

/// The condition of the index `runs_due`, letter for letter.
pub(super) const DUE: &str = "refused = 0 AND sent < 1 + (stop IS NOT NULL)";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sent {
    #[default]
    Nothing = 0,
    Start = 1,
    Stop = 2,
}

impl Sent {
    pub(super) fn from_column(number: u8) -> Self {
        [Self::Nothing, Self::Start, Self::Stop][usize::from(number.min(2))]
    }
}

/// How far a run is delivered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub sent: Sent,
    /// Failures in a row that concerned this run alone.
    pub tries: u32,
    pub not_before: i64,
    pub refused: bool,
    pub message: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub row: i64,
    pub origin: Origin,
    pub run: Run,
    pub number: u32,
    /// The `jobId` in ClusterCockpit.
    pub id: i64,
    pub end: Option<Ending>,
    pub late: bool,
    pub progress: Progress,
}

impl Entry {
    pub fn state(&self) -> &'static str {
        self.end.map_or("running", |end| end.outcome.name())
    }

    pub fn delivery(&self) -> &'static str {
        match (self.progress.sent, self.end) {
            _ if self.progress.refused => "refused",
            (Sent::Nothing, _) | (Sent::Start, Some(_)) => "pending",
            (Sent::Start, None) => "started",
            (Sent::Stop, _) => "delivered",
        }
    }

    fn from_row(row: &Row) -> Result<Self> {
        let origin = match row.get("submit_id")? {
            Some(submit_id) => Origin::Condor { submit_id },
            None => Origin::Slurm,
        };
        let outcome = row
            .get_ref("outcome")?
            .as_str_or_null()?
            .and_then(Outcome::from_name);
        let end = match (row.get("stop")?, outcome) {
            (Some(time), Some(outcome)) => Some(Ending {
                time,
                outcome,
                inferred: row.get("inferred")?,
            }),
            _ => None,
        };
        Ok(Self {
            row: row.get("row")?,
            origin,
            run: serde_json::from_slice(row.get_ref("json")?.as_bytes()?)?,
            number: row.get("number")?,
            id: row.get("id")?,
            end,
            late: row.get("late")?,
            progress: Progress {
                sent: Sent::from_column(row.get("sent")?),
                tries: row.get("tries")?,
                not_before: row.get("not_before")?,
                refused: row.get("refused")?,
                message: row.get("message")?,
            },
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Selection {
    All,
    Running,
    Refused,
    Undelivered,
    /// Still running at this time, or later.
    Since(i64),
}

impl Selection {
    fn clause(self) -> String {
        let among = |one: &str, other: &str| {
            format!(
                "row IN (SELECT row FROM runs WHERE {one} UNION ALL SELECT row FROM runs WHERE {other})"
            )
        };
        let condition = match self {
            Self::All => "1".into(),
            Self::Running => "stop IS NULL".into(),
            Self::Refused => "refused = 1".into(),
            Self::Undelivered => among("refused = 1", DUE),
            Self::Since(time) => among("stop IS NULL", &format!("stop >= {time}")),
        };
        format!("WHERE {condition} ORDER BY row")
    }
}

impl Ledger {
    /// Visits runs one at a time, so that a large ledger needs no memory.
    pub fn each(&self, selection: Selection, visit: impl FnMut(Entry)) -> Result<()> {
        self.select(&selection.clause(), [], visit)
    }

    pub fn list(&self, selection: Selection) -> Result<Vec<Entry>> {
        self.collect(&selection.clause(), [])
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
            "SELECT json, row, submit_id, number, id, stop, outcome, inferred, late, sent, tries, not_before,
                    refused, message
             FROM runs CROSS JOIN records USING (row) {clause}"
        ))?;
        let mut rows = query.query(values)?;
        while let Some(row) = rows.next()? {
            visit(Entry::from_row(row)?);
        }
        Ok(())
    }
}
