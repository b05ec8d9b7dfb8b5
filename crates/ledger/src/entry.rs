//! Reading runs out of the ledger.

use std::collections::HashMap;

use base::model::{
    Consumption, Detail, Ending, Epilogue, Fact, Origin, Redaction, Run, RunKey, WrittenId, meta,
};
use rusqlite::{Connection, Params, Row};
use strum::IntoStaticStr;

use crate::{
    Delivery, Ledger, Result, Sql, Stage,
    rows::{self, ending_in, key_in},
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Progress {
    Pending,
    Started,
    Delivered,
    Refused,
    Conflict,
    Erased,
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
            delivery: rows::delivery_in(row)?,
        })
    }

    pub fn state(&self) -> &'static str {
        self.end.map_or("running", |end| end.outcome.name())
    }

    pub fn redact(&mut self, redaction: &Redaction) {
        self.run = redaction.of_run(&self.run);
        self.epilogue = redaction.of_epilogue(&self.epilogue);
    }

    pub fn into_fact(self) -> Fact {
        Fact::ran(self.run, self.end, true).with(self.epilogue)
    }

    /// What its ending tells.
    pub fn details(&self) -> Vec<Detail> {
        let mut details = self.epilogue.details(self.end);
        if self.end.is_some() {
            let consumption = self.consumption();
            let figures = consumption.figures().into_iter();
            let figures = figures.map(|figure| (figure.label, figure.value));
            let hints = consumption.hints().into_iter().map(|hint| ("Hint", hint));
            for (label, value) in figures.chain(hints) {
                let key = None;
                details.push(Detail { key, label, value });
            }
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
        if delivery.stage == Stage::Erased {
            Progress::Erased
        } else if delivery.is_refused() {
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
        matches!(
            self.progress(),
            Progress::Started | Progress::Delivered | Progress::Erased
        )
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
                let of_job = id.job().map(|job| of_runs(&format!("job = '{job}'")));
                let of_family = id.family().map(|id| of_runs(&format!("family = {id}")));
                let mut parts = Vec::from_iter(of_job.into_iter().chain(of_family));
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
        let clause = format!("WHERE {} ORDER BY row", selection.rows());
        select(&self.db, NO_SCRIPT, &clause, [], visit)
    }

    /// The same by their start.
    pub fn in_order(&self, selection: Selection) -> Result<impl Iterator<Item = Result<Entry>>> {
        let chosen = selection.rows();
        let query = format!("SELECT row FROM runs WHERE {chosen} ORDER BY start, row");
        let rows = self.db.column(&query, [])?.into_iter();
        Ok(rows.filter_map(|row| without_script(&self.db, row).transpose()))
    }

    /// For a message, so it does not fail.
    pub fn written_id(&self, key: &RunKey) -> String {
        let run = self.outline_of(key).unwrap_or(None);
        let entry = run.and_then(|run| without_script(&self.db, run.row).ok()?);
        entry.map_or(key.job.clone(), |entry| entry.run.written_id())
    }

    /// All runs of a ledger are from one kind of scheduler. `None` if it has no run.
    pub fn origin(&self) -> Result<Option<Origin>> {
        Ok(self.collect("LIMIT 1", [])?.pop().map(|entry| entry.origin))
    }

    pub fn list(&self, selection: Selection) -> Result<Vec<Entry>> {
        self.collect(&format!("WHERE {} ORDER BY row", selection.rows()), [])
    }

    pub fn entry(&self, row: i64) -> Result<Option<Entry>> {
        with_script(&self.db, row)
    }

    pub(super) fn collect(&self, clause: &str, values: impl Params) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let keep = |entry| entries.push(entry);
        select(&self.db, SCRIPT, clause, values, keep)?;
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
        let query = "SELECT job, start, attempt FROM runs WHERE stop IS NULL";
        self.db.rows(query, [], key_in)
    }
}

const SCRIPT: &str = "(SELECT text FROM scripts WHERE script = records.script)";
const NO_SCRIPT: &str = "NULL";

fn select(
    db: &Connection,
    script: &str,
    clause: &str,
    values: impl Params,
    mut visit: impl FnMut(Entry),
) -> Result<()> {
    let columns = [Entry::COLUMNS, rows::DELIVERY_COLUMNS, script].join(", ");
    let tables = "deliveries CROSS JOIN runs USING (row) CROSS JOIN records USING (row)";
    let query = format!("SELECT {columns} AS script_text FROM {tables} {clause}");
    db.rows(&query, values, |row| Entry::from_row(row).map(&mut visit))?;
    Ok(())
}

fn select_one(db: &Connection, script: &str, row: i64) -> Result<Option<Entry>> {
    let mut found = None;
    let keep = |entry| found = Some(entry);
    select(db, script, "WHERE row = ?1", [row], keep)?;
    Ok(found)
}

pub(super) fn without_script(db: &Connection, row: i64) -> Result<Option<Entry>> {
    select_one(db, NO_SCRIPT, row)
}

pub(super) fn with_script(db: &Connection, row: i64) -> Result<Option<Entry>> {
    select_one(db, SCRIPT, row)
}
