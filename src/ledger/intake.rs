//! Taking facts into the ledger: finding the run that a fact is about, and giving a new one its id.

use anyhow::{Context, Result};
use rusqlite::{Connection, TransactionBehavior, params};

use crate::{
    config::settings::{Ignore, Settings},
    ledger::{Ledger, Topic},
    model::{Ending, Fact, Origin, Run, RunKey},
    sys::time::DAY,
};

/// A run in the ledger that a fact might be about.
struct Candidate {
    row: i64,
    start: i64,
    attempt: u32,
    submitted: i64,
    number: u32,
    stop: Option<i64>,
    inferred: bool,
    stop_is_sent: bool,
}

impl Candidate {
    /// A fact that was found late may carry a start or an attempt that the job's owner has edited
    /// since we saw the run begin.
    fn is_edited_into(&self, run: &Run, end: Option<Ending>) -> bool {
        let key = &run.key;
        let earlier_stop = if self.attempt < key.attempt {
            self.stop
        } else {
            end.map(|end| end.time)
        };
        let could_be_two = match earlier_stop {
            Some(stop) => stop <= key.start + 1,
            // Its end may be lost. A second has room for a few matches only.
            None => self.attempt.abs_diff(key.attempt) <= 4,
        };
        let same_attempt =
            key.attempt > 0 && self.attempt == key.attempt && self.submitted == run.submitted;
        // A job has one run at a time. The margin is for clocks that were read a moment apart.
        let shared_time = self
            .stop
            .filter(|_| !self.inferred)
            .zip(end)
            .map(|(stop, end)| stop.min(end.time) - self.start.max(key.start));
        same_attempt || shared_time > Some(5) || (self.start == key.start && !could_be_two)
    }

    fn takes(&self, end: Ending) -> bool {
        self.stop.is_none() || (self.inferred && !end.inferred && !self.stop_is_sent)
    }
}

/// What a fact would change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    Adds,
    Ends,
}

fn runs_of(db: &Connection, job: &str) -> Result<Vec<Candidate>> {
    let mut query = db.prepare_cached(
        "SELECT row, start, attempt, submitted, number, stop, inferred, sent = 2
         FROM runs WHERE job = ?1 ORDER BY start DESC, attempt DESC",
    )?;
    let runs = query.query_map([job], |row| {
        Ok(Candidate {
            row: row.get(0)?,
            start: row.get(1)?,
            attempt: row.get(2)?,
            submitted: row.get(3)?,
            number: row.get(4)?,
            stop: row.get(5)?,
            inferred: row.get(6)?,
            stop_is_sent: row.get(7)?,
        })
    })?;
    Ok(runs.collect::<rusqlite::Result<_>>()?)
}

fn subject<'a>(runs: &'a [Candidate], fact: &Fact) -> Option<&'a Candidate> {
    let key = fact.key();
    let exact = runs
        .iter()
        .find(|known| known.start == key.start && known.attempt == key.attempt);
    exact.or_else(|| match fact {
        Fact::Ran {
            run,
            end,
            late: true,
        } => runs.iter().find(|known| known.is_edited_into(run, *end)),
        _ => None,
    })
}

fn effect(subject: Option<&Candidate>, fact: &Fact, ignore: &Ignore) -> Effect {
    match (subject, fact) {
        (None, Fact::Ran { .. }) if !ignore.covers(fact) => Effect::Adds,
        (Some(known), _) if fact.end().is_some_and(|end| known.takes(end)) => Effect::Ends,
        _ => Effect::Nothing,
    }
}

fn is_used_after(db: &Connection, id: i64, time: i64) -> Result<bool> {
    Ok(db
        .prepare_cached("SELECT 1 FROM runs WHERE id = ?1 AND start > ?2")?
        .exists((id, time))?)
}

/// The run's next spare id that no other run has, and how many spares are used up with it.
pub(super) fn free_spare(
    db: &Connection,
    origin: Origin,
    key: &RunKey,
    used: u32,
) -> Result<(i64, u32)> {
    for (id, used) in origin.spare_ids(key).zip(1..).skip(used as usize) {
        if !is_used_after(db, id, i64::MIN)? {
            return Ok((id, used));
        }
    }
    None.context("no id is free")
}

fn add(
    db: &Connection,
    origin: Origin,
    run: &Run,
    late: bool,
    others: &[Candidate],
    now: i64,
) -> Result<i64> {
    let key = &run.key;
    let is_earlier = |other: &&Candidate| {
        run.submitted != 0
            && other.submitted == run.submitted
            && (other.start, other.attempt) < (key.start, key.attempt)
    };
    let number = others
        .iter()
        .filter(is_earlier)
        .map(|other| other.number)
        .fold(run.earlier_runs, u32::max)
        .saturating_add(1);
    let (id, spares_used) = match origin.first_id(&key.job) {
        Some(id) if number == 1 && !is_used_after(db, id, key.start - DAY)? => (id, 0),
        _ => free_spare(db, origin, key, 0)?,
    };
    let row = db
        .prepare_cached(
            "INSERT INTO runs (submit_id, job, start, attempt, submitted, number, id, spares_used, late, due_since)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?
        .insert(params![origin.submit_id(), key.job, key.start, key.attempt, run.submitted, number, id, spares_used, late, now])?;
    db.prepare_cached("INSERT INTO records VALUES (?1, ?2)")?
        .execute((row, serde_json::to_string(run)?))?;
    Ok(row)
}

fn end(db: &Connection, row: i64, end: Ending, now: i64) -> Result<()> {
    db.prepare_cached(
        "UPDATE runs SET stop = max(?2, start), outcome = ?3, inferred = ?4, due_since = iif(sent = 0, due_since, ?5)
         WHERE row = ?1",
    )?
    .execute((row, end.time, end.outcome.name(), end.inferred, now))?;
    Ok(())
}

impl Ledger {
    /// Stores all facts or none, less new runs that the site ignores, and says how many were news.
    pub fn record(&mut self, settings: &Settings, facts: &[Fact], now: i64) -> Result<usize> {
        let horizon = self.last_success(Topic::Horizon)?.unwrap_or(0);
        let change = self
            .db
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut news = 0;
        for fact in facts {
            let runs = runs_of(&change, &fact.key().job)?;
            let known = subject(&runs, fact);
            let row = match (effect(known, fact, &settings.ignore), known, fact) {
                (Effect::Ends, Some(known), _) => known.row,
                (Effect::Adds, _, Fact::Ran { run, late, .. }) => add(
                    &change,
                    settings.origin,
                    run,
                    *late || run.key.start <= horizon,
                    &runs,
                    now,
                )?,
                _ => continue,
            };
            fact.end()
                .map(|ending| end(&change, row, ending, now))
                .transpose()?;
            news += 1;
        }
        change.commit()?;
        Ok(news)
    }

    pub fn starts_of(&self, job: &str) -> Result<Vec<i64>> {
        Ok(runs_of(&self.db, job)?
            .iter()
            .map(|run| run.start)
            .collect())
    }

    pub fn has_run_after(&self, key: &RunKey) -> Result<bool> {
        Ok(runs_of(&self.db, &key.job)?
            .iter()
            .any(|run| run.start >= key.start && run.attempt > key.attempt))
    }

    /// What recording a fact would do, and the key under which the ledger has its run.
    pub fn preview(&self, settings: &Settings, fact: &Fact) -> Result<(Effect, Option<RunKey>)> {
        let runs = runs_of(&self.db, &fact.key().job)?;
        let known = subject(&runs, fact);
        let key = known.map(|known| RunKey {
            job: fact.key().job.clone(),
            start: known.start,
            attempt: known.attempt,
        });
        Ok((effect(known, fact, &settings.ignore), key))
    }
}
