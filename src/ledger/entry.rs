//! Reading runs out of the ledger.

use std::collections::HashMap;

use rusqlite::{Connection, Params, Row};

use super::{Delivery, Ledger, Result, Stage, deliveries};
use crate::model::{
    Consumption, Detail, Ending, Epilogue, Fact, Origin, Outcome, Run, RunKey, WrittenId, meta,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub row: i64,
    pub origin: Origin,
    pub run: Run,
    pub number: u32,
    pub end: Option<Ending>,
    pub epilogue: Epilogue,
    /// In seconds.
    pub suspended: i64,
    /// It counts for no usage, as a rule because the sums have it already.
    pub is_summed: bool,
    /// Its start has, or had, an event.
    pub is_announced: bool,
    pub delivery: Delivery,
}

/// A delivery in one word, for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Pending,
    Started,
    Delivered,
    Refused,
    Conflict,
}

impl Progress {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Started => "started",
            Self::Delivered => "delivered",
            Self::Refused => "refused",
            Self::Conflict => "conflict",
        }
    }
}

pub(super) fn ending_in(row: &Row) -> Result<Option<Ending>> {
    let outcome = row.get_ref("outcome")?.as_str_or_null()?;
    let outcome = outcome.and_then(Outcome::from_name);
    Ok(match (row.get("stop")?, outcome) {
        (Some(time), Some(outcome)) => Some(Ending {
            time,
            outcome,
            inferred: row.get("inferred")?,
        }),
        _ => None,
    })
}

impl Entry {
    const COLUMNS: &str = "row, submit_id, json, number, stop, outcome, inferred, epilogue, suspended, is_summed, is_announced";

    fn from_row(row: &Row) -> Result<Self> {
        let origin = match row.get("submit_id")? {
            Some(submit_id) => Origin::Condor { submit_id },
            None => Origin::Slurm,
        };
        let mut run: Run = serde_json::from_slice(row.get_ref("json")?.as_bytes()?)?;
        if let Some(script) = row.get("script_text")? {
            run.meta.push((meta::JOB_SCRIPT.into(), script));
        }
        let epilogue = row.get_ref("epilogue")?.as_str_or_null()?;
        Ok(Self {
            row: row.get("row")?,
            origin,
            run,
            number: row.get("number")?,
            end: ending_in(row)?,
            epilogue: serde_json::from_str(epilogue.unwrap_or("{}"))?,
            suspended: row.get("suspended")?,
            is_summed: row.get("is_summed")?,
            is_announced: row.get("is_announced")?,
            delivery: deliveries::delivery_in(row)?,
        })
    }

    pub fn state(&self) -> &'static str {
        self.end.map_or("running", |end| end.outcome.name())
    }

    pub fn into_fact(self) -> Fact {
        Fact::ran(self.run, self.end, true).with(self.epilogue)
    }

    /// What its ending tells.
    pub fn details(&self) -> Vec<Detail> {
        let mut details = self.epilogue.details(self.end);
        if self.end.is_some() {
            let consumption = self.consumption();
            let figures = consumption
                .figures()
                .into_iter()
                .map(|figure| (figure.label, figure.value));
            let hints = consumption.hints().into_iter().map(|hint| ("Hint", hint));
            details.extend(figures.chain(hints).map(|(label, value)| Detail {
                key: None,
                label,
                value,
            }));
        }
        details
    }

    pub fn consumption(&self) -> Consumption<'_> {
        Consumption::new(&self.run, self.end, &self.epilogue, self.suspended)
    }

    /// Without suspensions.
    pub fn seconds(&self, now: i64) -> i64 {
        (self.end.map_or(now, |end| end.time) - self.run.key.start - self.suspended).max(0)
    }

    pub fn progress(&self) -> Progress {
        let delivery = &self.delivery;
        if delivery.is_refused() {
            Progress::Refused
        } else if delivery.is_backlog(self.end.is_some()) {
            Progress::Pending
        } else if delivery.stored.conflict.is_some() {
            Progress::Conflict
        } else if delivery.stage == Stage::Delivered {
            Progress::Delivered
        } else {
            Progress::Started
        }
    }

    /// Whether the server has all that has happened so far, and agrees.
    pub fn is_up_to_date(&self) -> bool {
        matches!(self.progress(), Progress::Started | Progress::Delivered)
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
    /// Started at this time, or later.
    StartedSince(i64),
    /// `Since` by a scan, which is quicker where that is much of the ledger.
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
                if let WrittenId::Proc { cluster, .. } = id {
                    parts.push(of_runs(&format!("job = '{cluster}'")));
                }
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
            Self::Refused => vec![of_deliveries("duty = 3")],
            Self::Undelivered => ["duty = 3", "is_backlog", "has_conflict"]
                .map(of_deliveries)
                .into(),
            Self::StartedSince(time) => vec![
                of_runs(&format!("stop IS NULL AND start >= {time}")),
                of_runs(&format!("stop >= {time} AND start >= {time}")),
            ],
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
            .outline_of(key)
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

    /// In seconds, and 0 for none.
    pub fn time_limits_of_the_running(&self) -> Result<HashMap<RunKey, i64>> {
        let mut limits = HashMap::new();
        self.each(Selection::Running, |Entry { run, .. }| {
            limits.insert(run.key, run.walltime);
        })?;
        Ok(limits)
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
    let mut query = db.prepare_cached(&format!("SELECT {}, {}, {script} AS script_text FROM deliveries CROSS JOIN runs USING (row) CROSS JOIN records USING (row) {clause}", Entry::COLUMNS, deliveries::COLUMNS))?;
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
