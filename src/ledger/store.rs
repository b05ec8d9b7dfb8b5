//! Taking facts into the ledger: ending a known run, or giving a new one its number and id.

use rusqlite::{Connection, params};

use super::{
    Error, Ledger, Result, Topic,
    identity::{KnownRun, runs_of, subject},
};
use crate::{
    config::Settings,
    model::{Ending, Fact, Ignore, Origin, Run, RunKey},
    sys::time::DAY,
};

/// What a fact would change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    Adds,
    Ends,
}

impl Effect {
    fn describe(self) -> &'static str {
        match self {
            Self::Nothing => "it changes nothing",
            Self::Adds => "the run is new",
            Self::Ends => "it ends the run",
        }
    }
}

fn effect(subject: Option<&KnownRun>, fact: &Fact, ignore: &Ignore) -> Effect {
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
    Err(Error::Unusable("no id is free".into()))
}

/// 1 for a job's first run. The scheduler's own count of runs may have been lost.
fn number_of(run: &Run, others: &[KnownRun]) -> u32 {
    let mut earlier_runs = run.earlier_runs;
    for other in others {
        let is_same_job = run.submitted != 0 && other.submitted == run.submitted;
        if is_same_job && (other.start, other.attempt) < (run.key.start, run.key.attempt) {
            earlier_runs = earlier_runs.max(other.number);
        }
    }
    earlier_runs.saturating_add(1)
}

fn add(
    db: &Connection,
    origin: Origin,
    run: &Run,
    late: bool,
    others: &[KnownRun],
    now: i64,
) -> Result<i64> {
    let key = &run.key;
    let number = number_of(run, others);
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
        let complete_since = self.last_success(Topic::CompleteSince)?.unwrap_or(0);
        let change = self.change()?;
        let mut news = 0;
        for fact in facts {
            let runs = runs_of(&change, &fact.key().job)?;
            let known = subject(&runs, fact);
            let effect = effect(known, fact, &settings.ignore);
            log::debug!("fact: {fact}; {}", effect.describe());
            let row = match (effect, known, fact) {
                (Effect::Ends, Some(known), _) => known.row,
                (Effect::Adds, _, Fact::Ran { run, late, .. }) => add(
                    &change,
                    settings.origin,
                    run,
                    *late || run.key.start <= complete_since,
                    &runs,
                    now,
                )?,
                _ => continue,
            };
            if let Some(ending) = fact.end() {
                end(&change, row, ending, now)?;
            }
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
