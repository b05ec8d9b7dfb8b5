//! What runs have used: from the runs themselves, and for those that are pruned from sums by day.

use std::ops::Range;

use rusqlite::Connection;

use super::{Cursor, Entry, Ledger, Result, Selection};
use crate::{model::RunKey, sys::time};

/// What some runs have used, spread evenly over a span of time.
#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    pub user: String,
    pub project: String,
    pub partition: String,
    pub state: String,
    pub span: Range<i64>,
    /// The runs that started in the span.
    pub begun: u32,
    /// Those that had started before it.
    pub carried: u32,
    pub core_seconds: f64,
    pub gpu_seconds: f64,
}

impl Usage {
    /// No scheduler tells when a run was suspended, only for how long.
    fn of_run(entry: Entry, now: i64) -> Self {
        let state = entry.state().into();
        let run = entry.run;
        let stop = entry.end.map_or(now, |end| end.time).max(run.key.start);
        let seconds = (stop - run.key.start - entry.suspended) as f64;
        Self {
            span: run.key.start..stop,
            begun: 1,
            carried: 0,
            core_seconds: seconds * f64::from(run.accounted_cpus.unwrap_or(run.cpus)),
            gpu_seconds: seconds * f64::from(run.gpus),
            user: run.user,
            project: run.project,
            partition: run.partition,
            state,
        }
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
        // Multiplied first, so that whole seconds stay whole.
        let mut part = Self {
            span,
            core_seconds: self.core_seconds * inside / whole,
            gpu_seconds: self.gpu_seconds * inside / whole,
            ..self.clone()
        };
        if !begins_inside {
            part.carried += part.begun;
            part.begun = 0;
        }
        Some(part)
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

fn hash(key: &RunKey) -> i64 {
    let text = format!("{}/{}/{}", key.job, key.start, key.attempt);
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    digest.as_ref()[..8]
        .iter()
        .fold(0, |hash, &byte| hash << 8 | i64::from(byte))
}

pub(super) fn is_summed(db: &Connection, key: &RunKey) -> Result<bool> {
    Ok(db
        .prepare_cached("SELECT 1 FROM summed WHERE hash = ?1")?
        .exists([hash(key)])?)
}

/// For a run that is about to be pruned.
pub(super) fn add_to_sums(db: &Connection, entry: Entry) -> Result<()> {
    if db
        .prepare_cached("INSERT OR IGNORE INTO summed VALUES (?1)")?
        .execute([hash(&entry.run.key)])?
        == 0
        || entry.is_summed
    {
        return Ok(());
    }
    let mut add = db.prepare_cached(
        "INSERT INTO sums VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO UPDATE SET
         begun = begun + ?6, carried = carried + ?7, core_seconds = core_seconds + ?8, gpu_seconds = gpu_seconds + ?9",
    )?;
    for (day, part) in Usage::of_run(entry, 0).split(time::day_of) {
        add.execute((
            day.start,
            part.user,
            part.project,
            part.partition,
            part.state,
            part.begun,
            part.carried,
            part.core_seconds,
            part.gpu_seconds,
        ))?;
    }
    Ok(())
}

impl Ledger {
    /// Visits what lies in the period, cut to it. Returns whether a day's sum had to be cut, which is a guess.
    pub fn each_usage(
        &self,
        period: &Range<i64>,
        now: i64,
        mut visit: impl FnMut(Usage),
    ) -> Result<bool> {
        // The service may move runs into the sums meanwhile.
        let _one_view = self.db.unchecked_transaction()?;
        self.each(Selection::MostlySince(period.start), |entry| {
            if !entry.is_summed
                && let Some(usage) = Usage::of_run(entry, now).within(period)
            {
                visit(usage);
            }
        })?;

        let mut cuts_a_day = false;
        let mut query = self.db.prepare_cached(
            "SELECT day, user, project, partition, state, begun, carried, core_seconds, gpu_seconds FROM sums WHERE day >= ?1 AND day < ?2",
        )?;
        let mut rows = query.query((period.start - 2 * time::DAY, period.end))?;
        while let Some(row) = rows.next()? {
            let day: i64 = row.get(0)?;
            let sum = Usage {
                // By its noon, so that a ledger from another time zone keeps its days.
                span: time::day_of(day + time::DAY / 2),
                user: row.get(1)?,
                project: row.get(2)?,
                partition: row.get(3)?,
                state: row.get(4)?,
                begun: row.get(5)?,
                carried: row.get(6)?,
                core_seconds: row.get(7)?,
                gpu_seconds: row.get(8)?,
            };
            // The sum of today has nothing that is yet to come.
            let sum = Usage {
                span: sum.span.start..sum.span.end.min(now + 1),
                ..sum
            };
            if let Some(part) = sum.within(period) {
                cuts_a_day |= part.span != sum.span;
                visit(part);
            }
        }
        Ok(cuts_a_day)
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

#[cfg(test)]
mod tests {
    use crate::{
        model::{Fact, Origin},
        testing::{self, settings},
    };

    #[test]
    fn a_past_hour_of_a_running_job_is_the_same_whenever_it_is_asked_for() {
        let mut ledger = testing::ledger();
        let running = Fact::ran(testing::run("1", 100), None, false);
        ledger
            .record(&settings(Origin::Slurm), &[running], 0)
            .unwrap();
        for now in 9000..9200 {
            let mut seconds = 0.0;
            ledger
                .each_usage(&(3600..7200), now, |usage| seconds += usage.core_seconds)
                .unwrap();
            assert_eq!(seconds, 3600.0, "at {now}");
        }
    }
}
