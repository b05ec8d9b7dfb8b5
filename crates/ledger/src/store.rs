//! Taking facts into the ledger: ending a known run, or giving a new one its number and id.

use base::{
    config::Settings,
    model::{Ending, Epilogue, Fact, Ignore, Lack, Origin, Run, RunKey, Suspension},
    sys::time::DAY,
};
use rusqlite::Connection;

use crate::{
    Cursor, DeliveryColumns, Entry, Error, Ledger, Result, Schedule, Sql, Step, deliveries, erased,
    events, figures, holds,
    identity::{KnownRun, runs_of, subject},
    records::write_record,
    removal, usage,
};

/// What a fact would change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    Adds,
    Ends,
    /// The run goes on, so that its inferred ending was wrong.
    Reopens,
    /// It brings the details for which a run is held.
    Completes,
    /// It is about a run that `ccsync erase` has removed, and changes nothing.
    Erased,
}

impl Effect {
    fn describe(self) -> &'static str {
        match self {
            Self::Nothing => "it changes nothing",
            Self::Adds => "the run is new",
            Self::Ends => "it ends the run",
            Self::Reopens => "the run goes on after all",
            Self::Completes => "it has the run's details",
            Self::Erased => "the run is erased",
        }
    }
}

/// The fact's record and what that lacks in its turn, if the ledger waits for it.
fn details_for<'a>(
    db: &Connection,
    known: &KnownRun,
    fact: &'a Fact,
) -> Result<Option<(&'a Run, &'a [Lack])>> {
    let Fact::Ran { run, lacks, .. } = fact else {
        return Ok(None);
    };
    let has_them = !run.lacks_details && run.key.start == known.start;
    let is_awaited = has_them && holds::exists(db, known.row, Lack::Details)?;
    Ok(is_awaited.then_some((run, lacks)))
}

fn complete(db: &Connection, row: i64, run: &Run, lacks: &[Lack], now: i64) -> Result<()> {
    write_record(db, row, run)?;
    let update = "UPDATE runs SET family = ?2 WHERE row = ?1";
    db.run(update, (row, run.family()))?;
    holds::lift(db, row, Lack::Details, now)?;
    // The hold for its usage comes with its end, and only once.
    let lacks = Vec::from_iter(lacks.iter().copied().filter(|lack| *lack != Lack::Usage));
    holds::add(db, row, &lacks, now)
}

fn effect(
    db: &Connection,
    subject: Option<&KnownRun>,
    fact: &Fact,
    ignore: &Ignore,
) -> Result<Effect> {
    Ok(match (subject, fact) {
        (None, Fact::Ran { run, end, .. }) if erased::is_erased(db, run, *end)? => Effect::Erased,
        (None, Fact::Ran { run, end, .. })
            if usage::is_bare_end_of_a_pruned_run(db, run, *end)? =>
        {
            Effect::Nothing
        }
        (None, Fact::Ran { run, .. }) if !ignore.covers(fact) && !is_forgotten(db, &run.key)? => {
            Effect::Adds
        }
        (Some(known), _) if fact.end().is_some_and(|end| known.takes(end)) => Effect::Ends,
        (Some(known), _)
            if known.has_a_guess()
                && fact.shows_it_running_now()
                && known.start == fact.key().start =>
        {
            Effect::Reopens
        }
        (Some(known), _) if details_for(db, known, fact)?.is_some() => Effect::Completes,
        _ => Effect::Nothing,
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    Live,
    /// From a history. A run that began and ended unseen gets no events.
    Past,
    /// The server has a job that only we can end, so the run comes in even if it is ignored or forgotten.
    LeftOpen,
}

/// For a fact that is news. Consumers may have heard of a run that ended before the ledger was complete.
fn steps_to_announce(
    subject: Option<&KnownRun>,
    fact: &Fact,
    provenance: Provenance,
    complete_since: i64,
) -> &'static [Step] {
    match (subject, fact.end()) {
        (Some(known), _) if known.is_running() => &[Step::Stop],
        (None, None) => &[Step::Start],
        (None, Some(end)) if provenance == Provenance::Live && end.time >= complete_since => {
            &[Step::Start, Step::Stop]
        }
        _ => &[],
    }
}

fn is_forgotten(db: &Connection, key: &RunKey) -> Result<bool> {
    let query = "SELECT 1 FROM forgotten WHERE job = ?1 AND start = ?2 AND attempt = ?3";
    db.finds(query, (&key.job, key.start, key.attempt))
}

fn is_used_after(db: &Connection, id: i64, time: i64) -> Result<bool> {
    let query = "SELECT 1 FROM deliveries CROSS JOIN runs USING (row) WHERE id = ?1 AND start > ?2";
    db.finds(query, (id, time))
}

/// The run's next spare id that no other run has, and how many spares are used up with it.
fn free_spare(db: &Connection, origin: Origin, key: &RunKey, used: u32) -> Result<(i64, u32)> {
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
        // Slurm has no lasting submit time, and does not count resizes.
        let is_same_job = match run.submitted {
            0 => run.key.attempt == 0 && run.earlier_runs > 0,
            submitted => other.submitted == submitted,
        };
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
    is_late: bool,
    has_ended: bool,
    others: &[KnownRun],
    now: i64,
) -> Result<i64> {
    let key = &run.key;
    let number = number_of(run, others);
    let (id, spares_used) = match origin.first_id(&key.job) {
        Some(id) if number == 1 && !is_used_after(db, id, key.start - DAY)? => (id, 0),
        _ => free_spare(db, origin, key, 0)?,
    };
    let insert =
        "INSERT INTO runs (submit_id, job, start, attempt, submitted, number, family, is_summed)
                  VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
    let row = db.prepare_cached(insert)?.insert((
        origin.submit_id(),
        &key.job,
        key.start,
        key.attempt,
        run.submitted,
        number,
        run.family(),
        usage::is_summed(db, key)?,
    ))?;
    db.run(
        "INSERT INTO deliveries (row, is_late) VALUES (?, ?)",
        (row, is_late),
    )?;
    write_record(db, row, run)?;
    let is_history = is_late && has_ended;
    let untouched = DeliveryColumns {
        id,
        spares_used,
        schedule: Schedule::SendAt(0),
        is_backlog: true,
        is_urgent: !is_history,
        is_to_be_found: is_late,
        ..DeliveryColumns::default()
    };
    deliveries::write(db, row, 0, &untouched, now)?;
    Ok(row)
}

fn reopen(db: &Connection, row: i64, now: i64) -> Result<()> {
    let update = "UPDATE runs SET stop = NULL, outcome = NULL, inferred = 0, epilogue = NULL, suspended = 0 WHERE row = ?1";
    db.run(update, [row])?;
    db.run("DELETE FROM events WHERE row = ?1 AND is_stop", [row])?;
    deliveries::wake(db, row, now)
}

/// Those of this run alone.
fn seconds_suspended(db: &Connection, row: i64, stop: i64, suspension: Suspension) -> Result<i64> {
    let query = "SELECT start, (SELECT coalesce(sum(suspended), 0) FROM runs AS earlier
                               WHERE job = runs.job AND start BETWEEN ?2 AND runs.start AND row != ?1)
                 FROM runs WHERE row = ?1";
    let mut query = db.prepare_cached(query)?;
    let (start, of_earlier_runs): (i64, i64) =
        query.query_row((row, suspension.counted_from), |row| row.try_into())?;
    let closed = suspension.seconds.saturating_sub(of_earlier_runs).max(0);
    let is_in_this_run = |since: &i64| (start..stop).contains(since);
    let open = stop - suspension.open_since.filter(is_in_this_run).unwrap_or(stop);
    Ok(closed.saturating_add(open).min(stop - start).max(0))
}

fn end(db: &Connection, row: i64, end: Ending, epilogue: &Epilogue, now: i64) -> Result<()> {
    let suspended = match epilogue.suspension {
        Some(suspension) => seconds_suspended(db, row, end.time, suspension)?,
        None => 0,
    };
    let json = Some(serde_json::to_string(epilogue)?).filter(|_| !epilogue.is_empty());
    let update = "UPDATE runs SET stop = max(?2, start), outcome = ?3, inferred = ?4, epilogue = ?5, suspended = ?6 WHERE row = ?1";
    let outcome = end.outcome.name();
    let values = (row, end.time, outcome, end.inferred, json, suspended);
    db.run(update, values)?;
    deliveries::wake(db, row, now)
}

impl Ledger {
    pub fn record(&mut self, settings: &Settings, facts: &[Fact], now: i64) -> Result<usize> {
        self.record_as(Provenance::Live, settings, facts, now)
    }

    /// Stores the entry's project and hardware. The text that the ledger has stays as it is.
    pub fn correct_allocation(&mut self, corrected: &Entry) -> Result<()> {
        let change = self.change()?;
        if let Some(Entry { run, .. }) = self.entry(corrected.row)? {
            let run = Run {
                user: run.user,
                meta: run.meta,
                tags: run.tags,
                ..corrected.run.clone()
            };
            write_record(&change, corrected.row, &run)?;
        }
        Ok(change.commit()?)
    }

    /// Replaces the ending that the run has, unless the run is erased.
    pub fn correct_ending(
        &mut self,
        row: i64,
        ending: Ending,
        epilogue: &Epilogue,
        now: i64,
    ) -> Result<()> {
        let change = self.change()?;
        if change.finds("SELECT 1 FROM runs WHERE row = ?1 AND NOT is_erased", [row])? {
            end(&change, row, ending, epilogue, now)?;
        }
        Ok(change.commit()?)
    }

    /// The run's next spare id that no other run has, and how many spares are used up with it.
    pub fn next_spare_id(&self, entry: &Entry, used: u32) -> Result<(i64, u32)> {
        free_spare(&self.db, entry.origin, &entry.run.key, used)
    }

    /// Stores all facts or none, less new runs that the site ignores, and says how many were news.
    pub fn record_as(
        &mut self,
        provenance: Provenance,
        settings: &Settings,
        facts: &[Fact],
        now: i64,
    ) -> Result<usize> {
        let complete_since = self.cursor(Cursor::CompleteSince)?.unwrap_or(0);
        let others_have_sent_until = self.others_have_sent_until()?;
        let redaction = settings.redaction_for_the_ledger();
        let change = self.change()?;
        let mut news = 0;
        for fact in facts {
            let runs = runs_of(&change, &fact.key().job)?;
            let known = subject(&runs, fact);
            let effect = effect(&change, known, fact, &settings.ignore)?;
            log::debug!("fact: {fact}; {}", effect.describe());
            if let Some(known) = known
                && let Some((run, lacks)) = details_for(&change, known, fact)?
            {
                // Only its details tell its project.
                if settings.ignore.covers(fact) {
                    removal::delete(&change, known.row)?;
                    continue;
                }
                complete(&change, known.row, &redaction.of_run(run), lacks, now)?;
                news += usize::from(effect == Effect::Completes);
            }
            let is_only_to_be_closed =
                provenance == Provenance::LeftOpen && known.is_none() && effect == Effect::Nothing;
            let row = match (known, fact) {
                (Some(known), _) if effect == Effect::Ends => known.row,
                (Some(known), _) if effect == Effect::Reopens => {
                    reopen(&change, known.row, now)?;
                    known.row
                }
                (None, Fact::Ran { run, late, .. })
                    if effect == Effect::Adds || is_only_to_be_closed =>
                {
                    let is_older = settings.is_read_only || run.key.start <= others_have_sent_until;
                    let run = redaction.of_run(run);
                    let row = add(
                        &change,
                        settings.origin,
                        &run,
                        *late || is_older,
                        fact.end().is_some(),
                        &runs,
                        now,
                    )?;
                    holds::add(&change, row, fact.lacks(), now)?;
                    row
                }
                _ => continue,
            };
            if is_only_to_be_closed {
                change.execute("UPDATE runs SET is_summed = 1 WHERE row = ?1", [row])?;
            }
            if let Some(mut ending) = fact.end() {
                // The clock that dated a guess may have been ahead. One that is before the start is wrong itself.
                if ending.inferred && now >= fact.key().start {
                    ending.time = ending.time.min(now);
                }
                let mut epilogue = redaction.of_epilogue(fact.epilogue());
                if let Some(run) = fact.run() {
                    epilogue = figures::with_known_watchers(&change, run, epilogue)?;
                }
                end(&change, row, ending, &epilogue, now)?;
                if fact.lacks().contains(&Lack::Usage) {
                    holds::add(&change, row, &[Lack::Usage], now)?;
                }
            }
            if settings.nats.is_on() {
                for &step in steps_to_announce(known, fact, provenance, complete_since) {
                    events::add(&change, row, step)?;
                }
            }
            news += 1;
        }
        change.commit()?;
        Ok(news)
    }

    pub fn is_forgotten(&self, key: &RunKey) -> Result<bool> {
        is_forgotten(&self.db, key)
    }

    pub fn starts_of(&self, job: &str) -> Result<Vec<i64>> {
        let query = "SELECT start FROM runs WHERE job = ?1";
        self.db.column(query, [job])
    }

    pub fn has_run_after(&self, key: &RunKey) -> Result<bool> {
        let query = "SELECT 1 FROM runs WHERE job = ?1 AND start >= ?2 AND attempt > ?3";
        self.db.finds(query, (&key.job, key.start, key.attempt))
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
        Ok((effect(&self.db, known, fact, &settings.ignore)?, key))
    }
}
