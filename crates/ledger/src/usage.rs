//! What runs have used: from the runs themselves, and for those that are pruned from sums by day.

use std::{ops::Range, rc::Rc};

use base::{
    model::{Ending, Run, RunKey, Share, Shares},
    sys::time,
};
use rusqlite::{Connection, Row, ToSql, params, params_from_iter};

use crate::{
    Cursor, DeliveryState, Entry, ErasedSpan, Ledger, Result, Selection, Sql, Tracked, Wait,
    erased::{hash, hash_of_text},
};

/// What reports can tell runs apart by.
#[derive(Clone, Debug, PartialEq)]
pub struct Labels {
    pub user: String,
    pub project: String,
    pub partition: String,
    pub state: String,
    pub gpu_model: String,
    pub qos: String,
    pub size: String,
}

/// What some runs have used, spread evenly over a span of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Amounts {
    /// The runs that started in the span.
    pub begun: u32,
    /// Those that had started before it.
    pub carried: u32,
    pub core_seconds: f64,
    pub gpu_seconds: f64,
    pub billing_seconds: f64,
    /// Of the runs that have ended, and were not short.
    pub shares: Shares,
}

impl Amounts {
    /// Multiplied first, so that whole seconds stay whole.
    pub fn part(self, part: f64, whole: f64) -> Self {
        let scale = |amount: f64| amount * part / whole;
        Self {
            core_seconds: scale(self.core_seconds),
            gpu_seconds: scale(self.gpu_seconds),
            billing_seconds: scale(self.billing_seconds),
            shares: self.shares.scaled(scale),
            ..self
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    pub labels: Rc<Labels>,
    /// Each has an equal part.
    pub hosts: Rc<[String]>,
    /// Another sum has these runs too, for their first host.
    pub is_further_host: bool,
    pub span: Range<i64>,
    pub amounts: Amounts,
    /// Of the runs that started in the span, where it is known.
    pub waits: Rc<[Wait]>,
}

/// The ledger stores these names. A run with GPUs is as large as their number.
fn size_of(run: &Run) -> &'static str {
    match (run.gpus, run.counted_cpus()) {
        (0, ..=1) => "1 core",
        (0, ..=8) => "2-8 cores",
        (0, ..=64) => "9-64 cores",
        (0, ..=512) => "65-512 cores",
        (0, _) => "513+ cores",
        (1, _) => "1 GPU",
        (..=4, _) => "2-4 GPUs",
        (..=16, _) => "5-16 GPUs",
        _ => "17+ GPUs",
    }
}

impl Usage {
    /// No scheduler tells when a run was suspended, only for how long.
    pub fn of_run(entry: &Entry, shortest_waste: i64, now: i64) -> Self {
        let run = &entry.run;
        let seconds = entry.seconds_on_its_cores(now) as f64;
        let shares =
            (entry.seconds_held(now) >= shortest_waste).then(|| entry.consumption().shares());
        Self {
            labels: Rc::new(Labels {
                user: run.user.clone(),
                project: run.project.clone(),
                partition: run.partition.clone(),
                state: entry.state().into(),
                gpu_model: run.allotment.gpu_model.clone().unwrap_or_default(),
                qos: run.allotment.qos.clone().unwrap_or_default(),
                size: size_of(run).into(),
            }),
            waits: run
                .wait_seconds()
                .map(Wait::of_seconds)
                .into_iter()
                .collect(),
            hosts: run.nodes.iter().map(|node| node.host.clone()).collect(),
            is_further_host: false,
            span: run.key.start..entry.end.map_or(now, |end| end.time).max(run.key.start),
            amounts: Amounts {
                begun: 1,
                carried: 0,
                core_seconds: entry.core_seconds(now),
                gpu_seconds: entry.gpu_seconds(now),
                billing_seconds: seconds * f64::from(run.allotment.billing.unwrap_or(0)),
                shares: shares.unwrap_or_default(),
            },
        }
    }

    pub fn by_host(&self) -> impl Iterator<Item = (&str, Amounts)> {
        let count = self.hosts.len().max(1);
        let each = self.amounts.part(1.0, count as f64);
        (0..count).map(move |at| (self.hosts.get(at).map_or("", String::as_str), each))
    }

    /// `None` if no part of it lies in the period.
    pub fn within(&self, period: &Range<i64>) -> Option<Self> {
        let span = self.span.start.max(period.start)..self.span.end.min(period.end);
        let begins_inside = period.contains(&self.span.start);
        if span.is_empty() && !begins_inside {
            return None;
        }
        let inside = (span.end - span.start) as f64;
        let whole = (self.span.end - self.span.start).max(1) as f64;
        let mut amounts = self.amounts.part(inside, whole);
        let mut waits = self.waits.clone();
        if !begins_inside {
            amounts.carried += amounts.begun;
            amounts.begun = 0;
            waits = Rc::default();
        }
        Some(Self {
            span,
            amounts,
            waits,
            ..self.clone()
        })
    }

    /// Its parts in each of the days or months that `period_of` gives.
    pub fn split(&self, period_of: fn(i64) -> Range<i64>) -> Vec<(Range<i64>, Self)> {
        let mut parts = Vec::new();
        let mut period = period_of(self.span.start);
        while let Some(part) = self.within(&period) {
            let next = period_of(period.end);
            parts.push((period, part));
            period = next;
        }
        parts
    }
}

const AMOUNTS: &str = "begun carried core_seconds gpu_seconds billing_seconds \
    cpu_allocated cpu_measured cpu_idle gpu_allocated gpu_measured gpu_idle memory_allocated memory_measured memory_idle";

pub(super) fn is_summed(db: &Connection, key: &RunKey) -> Result<bool> {
    db.finds("SELECT 1 FROM summed WHERE hash = ?1", [hash(key)])
}

/// Stands in `summed` for the end of a Slurm run. No run has this attempt.
fn key_of_the_end(job: &str, end: i64) -> RunKey {
    RunKey {
        job: job.into(),
        start: end,
        attempt: u32::MAX,
    }
}

/// slurmdbd gives the end in place of a start that it never heard of.
pub(super) fn is_bare_end_of_a_pruned_run(
    db: &Connection,
    run: &Run,
    end: Option<Ending>,
) -> Result<bool> {
    let is_bare_end = run.key.attempt == 0 && end.is_some_and(|end| end.time == run.key.start);
    Ok(is_bare_end && is_summed(db, &key_of_the_end(&run.key.job, run.key.start))?)
}

/// What adds a new row of sums to the one that has its labels.
fn additions() -> String {
    let addition = |column| format!("{column} = {column} + excluded.{column}");
    Vec::from_iter(AMOUNTS.split(' ').map(addition)).join(", ")
        + ", waits = waits || excluded.waits"
}

/// The sums of an erased span. A day that the span only touches is among them.
const IN_SPAN: &str = "user = ?1 AND (?2 IS NULL OR project = ?2 OR instr(project, ?2 || '.') = 1) AND day >= ?3 AND day < ?4";

fn values_of<'a>(span: &ErasedSpan<'a>) -> (&'a str, Option<&'a str>, i64, i64) {
    let first_day = time::day_of(span.period.start).start;
    (span.user, span.project, first_day, span.period.end)
}

/// All other labels stay, and with them every total.
pub(super) fn rename_in_sums(db: &Connection, span: &ErasedSpan, new_name: &str) -> Result<()> {
    let (amounts, additions) = (AMOUNTS.replace(' ', ", "), additions());
    let copy = format!(
        "INSERT INTO sums SELECT day, ?5, project, partition, state, host, is_further_host, gpu_model, qos, {amounts}, host_set, size, waits
         FROM sums WHERE {IN_SPAN} ON CONFLICT DO UPDATE SET {additions}"
    );
    let (user, project, first_day, end) = values_of(span);
    db.run(&copy, (user, project, first_day, end, new_name))?;
    db.run(
        &format!("DELETE FROM sums WHERE {IN_SPAN}"),
        values_of(span),
    )?;
    Ok(())
}

/// For a run that is about to be pruned.
pub(super) fn add_to_sums(db: &Connection, entry: &Entry, shortest_waste: i64) -> Result<()> {
    let remember = "INSERT OR IGNORE INTO summed VALUES (?1)";
    let key = &entry.run.key;
    if let Some(end) = entry
        .end
        .filter(|end| key.attempt == 0 && end.time > key.start)
    {
        db.run(remember, [hash(&key_of_the_end(&key.job, end.time))])?;
    }
    if db.run(remember, [hash(key)])? == 0 || entry.is_summed {
        return Ok(());
    }
    let additions = additions();
    let places = ["?"; 26].join(", ");
    let add = format!("INSERT INTO sums VALUES ({places}) ON CONFLICT DO UPDATE SET {additions}");
    let usage = Usage::of_run(entry, shortest_waste, 0);
    let (host, host_set) = match &usage.hosts[..] {
        [] => ("", 0),
        [host] => (host.as_str(), 0),
        hosts => ("", store_host_set(db, hosts)?),
    };
    for (day, part) in usage.split(time::day_of) {
        let (of, sum) = (&part.labels, part.amounts);
        let Shares { cpu, gpu, memory } = sum.shares;
        let waits = Wait::to_text(&part.waits);
        let values: [&[&dyn ToSql]; 8] = [
            params![day.start, of.user, of.project, of.partition, of.state],
            params![host, false, of.gpu_model, of.qos],
            params![sum.begun, sum.carried],
            params![sum.core_seconds, sum.gpu_seconds, sum.billing_seconds],
            params![cpu.allocated, cpu.measured, cpu.idle],
            params![gpu.allocated, gpu.measured, gpu.idle],
            params![memory.allocated, memory.measured, memory.idle],
            params![host_set, of.size, waits],
        ];
        db.run(&add, params_from_iter(values.concat()))?;
    }
    Ok(())
}

/// The names stand once, for however many days the run has lasted.
fn store_host_set(db: &Connection, hosts: &[String]) -> Result<i64> {
    let names = hosts.join("\n");
    let hash = hash_of_text(&names);
    db.run(
        "INSERT OR IGNORE INTO host_sets VALUES (?1, ?2)",
        (hash, names),
    )?;
    Ok(hash)
}

fn share_in(row: &Row, [allocated, measured, idle]: [&str; 3]) -> Result<Share> {
    Ok(Share {
        allocated: row.get(allocated)?,
        measured: row.get(measured)?,
        idle: row.get(idle)?,
    })
}

fn sum_in(row: &Row) -> Result<Usage> {
    let day: i64 = row.get("day")?;
    Ok(Usage {
        // By its noon, so that a ledger from another time zone keeps its days.
        span: time::day_of(day + time::DAY / 2),
        labels: Rc::new(Labels {
            user: row.get("user")?,
            project: row.get("project")?,
            partition: row.get("partition")?,
            state: row.get("state")?,
            gpu_model: row.get("gpu_model")?,
            qos: row.get("qos")?,
            size: row.get("size")?,
        }),
        hosts: match row.get_ref("hosts")?.as_str_or_null()? {
            Some(names) => names.lines().map(str::to_owned).collect(),
            None => [row.get("host")?].into(),
        },
        waits: Wait::from_text(row.get_ref("waits")?.as_str()?).collect(),
        is_further_host: row.get("is_further_host")?,
        amounts: Amounts {
            begun: row.get("begun")?,
            carried: row.get("carried")?,
            core_seconds: row.get("core_seconds")?,
            gpu_seconds: row.get("gpu_seconds")?,
            billing_seconds: row.get("billing_seconds")?,
            shares: Shares {
                cpu: share_in(row, ["cpu_allocated", "cpu_measured", "cpu_idle"])?,
                gpu: share_in(row, ["gpu_allocated", "gpu_measured", "gpu_idle"])?,
                memory: share_in(row, ["memory_allocated", "memory_measured", "memory_idle"])?,
            },
        },
    })
}

impl Ledger {
    /// Visits what lies in the period, cut to it, and with its run unless that is pruned.
    /// Returns whether a day's sum had to be cut, which is a guess.
    pub fn each_usage<D: DeliveryState>(
        &self,
        period: &Range<i64>,
        shortest_waste: i64,
        now: i64,
        mut visit: impl FnMut(Usage, Option<&Tracked<D>>),
    ) -> Result<bool> {
        // The service may move runs into the sums meanwhile.
        let _one_view = self.db.unchecked_transaction()?;
        self.each_tracked(Selection::MostlySince(period.start), |entry| {
            if !entry.is_summed
                && let Some(usage) = Usage::of_run(&entry, shortest_waste, now).within(period)
            {
                visit(usage, Some(&entry));
            }
        })?;

        let mut cuts_a_day = false;
        let query = "SELECT * FROM sums LEFT JOIN host_sets ON hash = host_set WHERE day >= ?1 AND day < ?2";
        let days = (period.start - 2 * time::DAY, period.end);
        self.db.rows(query, days, |row| {
            let mut sum = sum_in(row)?;
            // The sum of today has nothing that is yet to come.
            sum.span.end = sum.span.end.min(now + 1);
            if let Some(part) = sum.within(period) {
                cuts_a_day |= part.span != sum.span;
                visit(part, None);
            }
            Ok(())
        })?;
        Ok(cuts_a_day)
    }

    /// The first second of each day whose sums have something in the span.
    pub fn summed_days(&self, span: &ErasedSpan) -> Result<Vec<i64>> {
        let query = format!("SELECT DISTINCT day FROM sums WHERE {IN_SPAN}");
        self.db.column(&query, values_of(span))
    }

    pub fn has_pruned(&self, key: &RunKey) -> Result<bool> {
        is_summed(&self.db, key)
    }

    /// After a back-fill.
    pub fn note_usage_is_whole(&self, span: Range<i64>) -> Result<()> {
        match self.cursor(Cursor::UsageFrom)? {
            Some(from) if span.start < from && from <= span.end => {
                self.set_cursor(Cursor::UsageFrom, span.start)
            }
            _ => Ok(()),
        }
    }
}
