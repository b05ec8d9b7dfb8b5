//! Reading runs out of the ledger.

use rusqlite::{Connection, Params, Row};

use super::{Ledger, Progress, Result, Sent};
use crate::model::{Ending, Epilogue, Origin, Outcome, Run, RunKey, Tag, WrittenId, meta};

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
    /// In seconds.
    pub suspended: i64,
    /// The sums of usage have it already.
    pub is_summed: bool,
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
    const COLUMNS: &str = "row, submit_id, json, SCRIPT, number, id, replacing, kept_tags, stop, outcome, inferred, epilogue, suspended, is_summed";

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
            suspended: row.get(12)?,
            is_summed: row.get(13)?,
            progress: Progress::from_row(row, 14)?,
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

    /// Whether the server has all that has happened so far, and agrees.
    pub fn is_up_to_date(&self) -> bool {
        matches!(self.delivery(), "started" | "delivered")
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
    /// The same by a scan, which is quicker where that is much of the ledger.
    MostlySince(i64),
    /// It has the runs that the id names, and may have others of their array.
    Near(WrittenId),
}

impl Selection {
    /// Each condition is one that an index answers.
    fn rows(self) -> String {
        let of_runs = |condition: &str| format!("SELECT row FROM runs WHERE {condition}");
        let of_deliveries =
            |condition: &str| format!("SELECT row FROM deliveries WHERE {condition}");
        let parts = match self {
            Self::All => return "1".into(),
            Self::MostlySince(time) => return format!("coalesce(stop >= {time}, 1)"),
            Self::Running => vec![of_runs("stop IS NULL")],
            Self::Near(id) => {
                let mut parts =
                    Vec::from_iter(id.job().map(|job| of_runs(&format!("job = '{job}'"))));
                parts.extend(
                    id.family()
                        .map(|family| of_runs(&format!("family = {family}"))),
                );
                if let WrittenId::Number(number) = id {
                    // The slash follows the dot, so these are the procs of an HTCondor cluster.
                    parts.push(of_runs(&format!("job > '{number}.' AND job < '{number}/'")));
                    parts.push(of_deliveries(&format!("id = {number}")));
                }
                if parts.is_empty() {
                    return "0".into();
                }
                parts
            }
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
    /// Visits runs one at a time, so that a large ledger needs no memory. They lack their scripts.
    pub fn each(&self, selection: Selection, visit: impl FnMut(Entry)) -> Result<()> {
        select(
            &self.db,
            Scripts::Without,
            &format!("WHERE {} ORDER BY row", selection.rows()),
            [],
            visit,
        )
    }

    /// The same by their start.
    pub fn in_order(&self, selection: Selection) -> Result<impl Iterator<Item = Result<Entry>>> {
        let mut query = self.db.prepare(&format!(
            "SELECT row FROM runs WHERE {} ORDER BY start, row",
            selection.rows()
        ))?;
        let rows: Vec<i64> = query
            .query_map([], |row| row.get(0))?
            .collect::<rusqlite::Result<_>>()?;
        Ok(rows
            .into_iter()
            .filter_map(|row| without_script(&self.db, row).transpose()))
    }

    /// For a message, so it does not fail.
    pub fn written_id(&self, key: &RunKey) -> String {
        let entry = self
            .delivery_of(key)
            .ok()
            .flatten()
            .and_then(|run| without_script(&self.db, run.row).ok()?);
        entry.map_or(key.job.clone(), |entry| entry.run.written_id())
    }

    /// That of any of its runs.
    pub fn origin(&self) -> Result<Option<Origin>> {
        Ok(self.collect("LIMIT 1", [])?.pop().map(|entry| entry.origin))
    }

    pub fn list(&self, selection: Selection) -> Result<Vec<Entry>> {
        self.collect(&format!("WHERE {} ORDER BY row", selection.rows()), [])
    }

    pub fn entry(&self, row: i64) -> Result<Option<Entry>> {
        Ok(self.collect("WHERE row = ?1", [row])?.pop())
    }

    pub(super) fn collect(&self, clause: &str, values: impl Params) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        select(&self.db, Scripts::With, clause, values, |entry| {
            entries.push(entry)
        })?;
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
}

#[derive(Clone, Copy)]
enum Scripts {
    With,
    Without,
}

fn select(
    db: &Connection,
    scripts: Scripts,
    clause: &str,
    values: impl Params,
    mut visit: impl FnMut(Entry),
) -> Result<()> {
    let script = match scripts {
        Scripts::With => "(SELECT text FROM scripts WHERE script = records.script)",
        Scripts::Without => "NULL",
    };
    let mut query = db.prepare_cached(&format!("SELECT {}, {} FROM deliveries CROSS JOIN runs USING (row) CROSS JOIN records USING (row) {clause}", Entry::COLUMNS.replace("SCRIPT", script), Progress::COLUMNS))?;
    let mut rows = query.query(values)?;
    while let Some(row) = rows.next()? {
        visit(Entry::from_row(row)?);
    }
    Ok(())
}

pub(super) fn without_script(db: &Connection, row: i64) -> Result<Option<Entry>> {
    let mut found = None;
    select(db, Scripts::Without, "WHERE row = ?1", [row], |entry| {
        found = Some(entry)
    })?;
    Ok(found)
}
