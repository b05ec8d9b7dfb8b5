//! Reading runs out of the ledger.

use std::collections::HashMap;

use base::model::{
    Consumption, Detail, Ending, Epilogue, Fact, Origin, Redaction, Run, RunKey, WrittenId, info,
    meta,
};
use rusqlite::{Params, Row};

use crate::{
    DeliveryState, Error, Ledger, Result, Sql, Tracked,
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
}

fn origin_of(submit_id: Option<u8>) -> Origin {
    match submit_id {
        Some(submit_id) => Origin::Condor { submit_id },
        None => Origin::Slurm,
    }
}

impl Entry {
    const COLUMNS: &str = "row, job, start, attempt, submit_id, json, number, stop, outcome, inferred, epilogue, suspended, is_summed, is_announced";

    fn from_row(row: &Row) -> Result<Self> {
        let origin = origin_of(row.get("submit_id")?);
        let mut run: Run = serde_json::from_slice(row.get_ref("json")?.as_bytes()?)?;
        if let Some(script) = row.get("script_text")? {
            run.meta.push((meta::JOB_SCRIPT.into(), script));
        }
        let epilogue = row.get_ref("epilogue")?.as_str_or_null()?;
        if run.key != key_in(row)? {
            return Err(Error::damaged("a record is not that of its run"));
        }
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
            let hints = consumption
                .hints()
                .into_iter()
                .map(|hint| (info::HINT, hint));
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

    /// For which it has held its nodes. GPUs are charged for all of that time.
    pub fn seconds_held(&self, now: i64) -> i64 {
        (self.end.map_or(now, |end| end.time) - self.run.key.start).max(0)
    }

    pub fn core_seconds(&self, now: i64) -> f64 {
        self.seconds_on_its_cores(now) as f64 * f64::from(self.run.counted_cpus())
    }

    pub fn gpu_seconds(&self, now: i64) -> f64 {
        self.seconds_held(now) as f64 * self.run.counted_gpus()
    }

    pub fn seconds_on_its_cores(&self, now: i64) -> i64 {
        self.run
            .seconds_on_its_cores(self.seconds_held(now), self.suspended)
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

const SCRIPT: &str = "(SELECT text FROM scripts WHERE script = records.script)";
const NO_SCRIPT: &str = "NULL";

fn query(script: &str, clause: &str) -> String {
    let columns = [Entry::COLUMNS, rows::DELIVERY_COLUMNS, script].join(", ");
    let tables = "deliveries CROSS JOIN runs USING (row) CROSS JOIN records USING (row)";
    format!("SELECT {columns} AS script_text FROM {tables} {clause}")
}

fn tracked_in<D: DeliveryState>(row: &Row) -> Result<Tracked<D>> {
    Ok(Tracked {
        entry: Entry::from_row(row)?,
        delivery: rows::delivery_in(row)?,
        version: row.get("version")?,
    })
}

impl Selection {
    fn clause(self) -> String {
        format!("WHERE {} ORDER BY row", self.rows())
    }
}

impl Ledger {
    fn one<T>(&self, script: &str, row: i64, read: fn(&Row) -> Result<T>) -> Result<Option<T>> {
        let mut found = None;
        self.each_readable(&query(script, "WHERE row = ?1"), [row], read, |run| {
            found = Some(run)
        })?;
        Ok(found)
    }

    /// Visits runs one at a time, so that a large ledger needs no memory. They lack their scripts.
    pub fn each(&self, selection: Selection, visit: impl FnMut(Entry)) -> Result<()> {
        self.each_readable(
            &query(NO_SCRIPT, &selection.clause()),
            [],
            Entry::from_row,
            visit,
        )
    }

    /// The same with their deliveries.
    pub fn each_tracked<D: DeliveryState>(
        &self,
        selection: Selection,
        visit: impl FnMut(Tracked<D>),
    ) -> Result<()> {
        self.each_readable(
            &query(NO_SCRIPT, &selection.clause()),
            [],
            tracked_in,
            visit,
        )
    }

    /// The same by their start.
    pub fn in_order<D: DeliveryState>(
        &self,
        selection: Selection,
    ) -> Result<impl Iterator<Item = Result<Tracked<D>>>> {
        let chosen = selection.rows();
        let query = format!("SELECT row FROM runs WHERE {chosen} ORDER BY start, row");
        let rows = self.db.column(&query, [])?.into_iter();
        Ok(rows.filter_map(|row| self.one(NO_SCRIPT, row, tracked_in).transpose()))
    }

    /// For a message, so it does not fail.
    pub fn written_id(&self, key: &RunKey) -> String {
        let row = self.row_of(key).unwrap_or(None);
        let entry = row.and_then(|row| self.entry_without_script(row).ok()?);
        entry.map_or(key.job.clone(), |entry| entry.run.written_id())
    }

    /// All runs of a ledger are from one kind of scheduler. `None` if it has no run.
    pub fn origin(&self) -> Result<Option<Origin>> {
        let origin_in = |row: &Row| Ok(origin_of(row.get("submit_id")?));
        Ok(self
            .db
            .rows("SELECT submit_id FROM runs LIMIT 1", [], origin_in)?
            .pop())
    }

    pub fn list(&self, selection: Selection) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.each_readable(
            &query(SCRIPT, &selection.clause()),
            [],
            Entry::from_row,
            |entry| entries.push(entry),
        )?;
        Ok(entries)
    }

    pub fn list_tracked<D: DeliveryState>(&self, selection: Selection) -> Result<Vec<Tracked<D>>> {
        self.collect(&selection.clause(), [])
    }

    pub fn entry(&self, row: i64) -> Result<Option<Entry>> {
        self.one(SCRIPT, row, Entry::from_row)
    }

    pub fn tracked<D: DeliveryState>(&self, row: i64) -> Result<Option<Tracked<D>>> {
        self.one(SCRIPT, row, tracked_in)
    }

    pub(super) fn entry_without_script(&self, row: i64) -> Result<Option<Entry>> {
        self.one(NO_SCRIPT, row, Entry::from_row)
    }

    pub(super) fn collect<D: DeliveryState>(
        &self,
        clause: &str,
        values: impl Params,
    ) -> Result<Vec<Tracked<D>>> {
        let mut runs = Vec::new();
        self.each_readable(&query(SCRIPT, clause), values, tracked_in, |run| {
            runs.push(run)
        })?;
        Ok(runs)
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
        let query = "SELECT row, job, start, attempt FROM runs WHERE stop IS NULL";
        let mut keys = Vec::new();
        self.each_readable(query, [], key_in, |key| keys.push(key))?;
        Ok(keys)
    }
}
