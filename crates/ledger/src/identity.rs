//! When a fact is about a run that the ledger has already.
//!
//! A run's key is its job, its start and its attempt, and equal keys are one run. That settles every fact that
//! a tracker states as it happens. But an HTCondor job's owner can edit the start and the attempt in the job's ad,
//! and slurmdbd, if it never heard of a start, gives the end in its place. So a fact that is found late, in the
//! queue or the history, may have another key than the one that we saw. It is about a known run of the same job in
//! four cases: the attempt is unchanged; the two were on the nodes at the same time, which no two runs of a job
//! are; it is that run's bare end; or the start is unchanged, and the job cannot have run twice in that second.

use base::model::{Ending, Fact, Run};
use rusqlite::Connection;

use crate::{Result, Sql};

/// Seconds by which two runs may seem to overlap, because clocks were read a moment apart.
const CLOCK_MARGIN: i64 = 5;
/// Seconds that a run may seem to last, though the next began in the second of its start.
const LONGEST_INSTANT_RUN: i64 = 1;
/// How often the schedd can match one job within a second.
const MOST_MATCHES_IN_A_SECOND: u32 = 4;

/// In seconds, from the hook to the start that accounting has.
const LONGEST_BOOT: i64 = 3600;

/// What the ledger has of a run, without its record.
pub(super) struct KnownRun {
    pub row: i64,
    pub start: i64,
    pub attempt: u32,
    pub submitted: i64,
    pub number: u32,
    stop: Option<i64>,
    inferred: bool,
    is_erased: bool,
}

impl KnownRun {
    fn has_attempt_of(&self, run: &Run) -> bool {
        run.key.attempt > 0 && self.attempt == run.key.attempt && self.submitted == run.submitted
    }

    fn overlaps_or_ends_with(&self, run: &Run, end: Option<Ending>) -> bool {
        if self.inferred {
            return false;
        }
        let Some(stop) = self.stop else {
            return false;
        };
        let Some(end) = end else {
            return false;
        };
        let shared_time = stop.min(end.time) - self.start.max(run.key.start);
        let is_bare_end = run.key.attempt == 0 && run.key.start == stop && end.time == stop;
        shared_time > CLOCK_MARGIN || (is_bare_end && run.earlier_runs < self.number)
    }

    /// For two keys with the same start.
    fn leaves_room_for(&self, run: &Run, end: Option<Ending>) -> bool {
        let is_earlier = self.attempt < run.key.attempt;
        let other_stop = end.map(|end| end.time);
        match if is_earlier { self.stop } else { other_stop } {
            Some(stop) => stop <= self.start + LONGEST_INSTANT_RUN,
            // The end of the earlier one may be lost.
            None => self.attempt.abs_diff(run.key.attempt) <= MOST_MATCHES_IN_A_SECOND,
        }
    }

    /// Slurm moves a start that the hook has noted, when the nodes are ready.
    fn was_only_noted_as(&self, run: &Run, end: Option<Ending>) -> bool {
        let is_only_noted = self.attempt == 0 && self.inferred && self.stop == Some(self.start);
        let is_the_next_start = (self.start..self.start + LONGEST_BOOT).contains(&run.key.start);
        // After a crash, Slurm may give the id to a job that is submitted later.
        let was_waiting_by_then = run.allotment.ready_at.is_none_or(|time| time <= self.start);
        is_only_noted
            && is_the_next_start
            && was_waiting_by_then
            && run.earlier_runs + 1 == self.number
            && end.is_some_and(|end| !end.inferred)
    }

    fn is_edited_into(&self, run: &Run, end: Option<Ending>) -> bool {
        self.has_attempt_of(run)
            || self.was_only_noted_as(run, end)
            || self.overlaps_or_ends_with(run, end)
            || (self.start == run.key.start && !self.leaves_room_for(run, end))
    }

    pub fn is_running(&self) -> bool {
        self.stop.is_none()
    }

    /// Whatever the scheduler tells later replaces a guess, unless the run is erased.
    pub fn has_a_guess(&self) -> bool {
        self.inferred && !self.is_erased
    }

    pub fn takes(&self, end: Ending) -> bool {
        self.stop.is_none() || (self.has_a_guess() && !end.inferred)
    }
}

/// The newest comes first.
pub(super) fn runs_of(db: &Connection, job: &str) -> Result<Vec<KnownRun>> {
    let query = "SELECT row, start, attempt, submitted, number, stop, inferred, is_erased
        FROM runs WHERE job = ?1 ORDER BY start DESC, attempt DESC";
    db.rows(query, [job], |row| {
        Ok(KnownRun {
            row: row.get("row")?,
            start: row.get("start")?,
            attempt: row.get("attempt")?,
            submitted: row.get("submitted")?,
            number: row.get("number")?,
            stop: row.get("stop")?,
            inferred: row.get("inferred")?,
            is_erased: row.get("is_erased")?,
        })
    })
}

/// The one among a job's runs that the fact is about.
pub(super) fn subject<'a>(runs: &'a [KnownRun], fact: &Fact) -> Option<&'a KnownRun> {
    let key = fact.key();
    let has_the_key = |known: &&KnownRun| (known.start, known.attempt) == (key.start, key.attempt);
    let is_edited = |known: &&KnownRun| match fact {
        Fact::Ran { run, end, late, .. } => *late && known.is_edited_into(run, *end),
        Fact::Ended { .. } => false,
    };
    let exact = runs.iter().find(has_the_key);
    exact.or_else(|| runs.iter().find(is_edited))
}
