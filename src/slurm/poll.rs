//! One poll: list the queue, fetch what is new, and settle the runs that have gone.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow};

use super::{job::Job, record::RecordRules, tracker::Tracker};
use crate::{
    ledger::{self, Ledger, Topic},
    model::{Ending, Fact, RunKey},
    scheduler::{self, FactSink},
    sys::text::counted,
};

/// Details are fetched and recorded in portions, which bounds the memory.
const PORTION: usize = 500;
/// Seconds for which a job that is still on its nodes waits for its details.
const PATIENCE_FOR_DETAILS: i64 = 600;

const MAX_UNRECORDED: usize = 100_000;

/// Slurm, or a saved output.
pub trait QueueView {
    /// Every job, and the time of the look.
    fn listing(&mut self) -> scheduler::Result<(Vec<Job>, i64)>;

    /// By job id. A job that was not tried has no entry, and one that Slurm no longer has `Ok(None)`.
    fn details(&mut self, jobs: &[&Job]) -> HashMap<u32, Result<Option<Job>>>;

    /// The true states of completing jobs, where they can be had.
    fn outcomes(&mut self, jobs: &[&Job]) -> Vec<Job>;

    /// Fails unless these runs are gone for sure, and not just hidden from us.
    fn confirm_gone(&mut self, runs: &[RunKey]) -> scheduler::Result<()>;

    /// What accounting has of these runs. `None` if there is no accounting.
    fn accounted(&mut self, runs: &[RunKey]) -> Option<Result<HashMap<RunKey, Job>>>;
}

/// What came of asking accounting how some runs ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Accounting {
    Absent,
    Answers,
    Down,
}

impl Accounting {
    /// The seconds for which its word is awaited, before a guess stands.
    fn patience(self) -> i64 {
        match self {
            Self::Absent => 0,
            // slurmdbd hears of an end a little later than slurmctld.
            Self::Answers => 60,
            Self::Down => 3600,
        }
    }
}

#[derive(Clone, Copy)]
enum Wait {
    NoRunIsLost,
    ForAccounting { state: Accounting, since: i64 },
}

struct Postponed {
    /// As it was last listed.
    job: Job,
    since: i64,
    failures: u32,
}

pub struct Poller {
    tracker: Tracker,
    /// The runs whose details have not come.
    postponed: HashMap<RunKey, Postponed>,
    /// Facts wait here while the ledger takes none, because Slurm will not show them again.
    unrecorded: Vec<Fact>,
    wait: Wait,
}

impl Poller {
    pub fn new(rules: RecordRules, ledger: &Ledger) -> ledger::Result<Self> {
        let last_poll = ledger.last_success(Topic::Intake)?.unwrap_or(0);
        Ok(Self {
            tracker: Tracker::new(rules, &ledger.running()?, last_poll),
            postponed: HashMap::new(),
            unrecorded: Vec::new(),
            wait: Wait::NoRunIsLost,
        })
    }

    /// For a process that polls only once, and so cannot wait for accounting to catch up.
    pub fn for_one_poll(self) -> Self {
        Self {
            wait: Wait::ForAccounting {
                state: Accounting::Answers,
                since: 0,
            },
            ..self
        }
    }

    /// Returns the time of the listing. A failure concludes nothing about any job.
    pub fn poll(
        &mut self,
        view: &mut impl QueueView,
        record: &mut FactSink,
    ) -> scheduler::Result<i64> {
        if self.unrecorded.len() > MAX_UNRECORDED {
            self.flush(record)?;
        }
        let (listing, now) = view.listing()?;
        self.take_postponed_that_have_gone(view, &listing, now);
        let mut changes = self.tracker.compare(&listing, now);
        log::debug!(
            "poll: {} listed, {} new, {} ended, {} gone",
            listing.len(),
            changes.new.len(),
            changes.facts.len(),
            changes.lost.len()
        );
        self.unrecorded.append(&mut changes.facts);
        // Those that keep failing come last, so that they block no other.
        changes
            .new
            .sort_by_cached_key(|job| self.postponed.get(&job.key()).map(|known| known.failures));
        for jobs in changes.new.chunks(PORTION) {
            // A failure shows again below.
            let _ = self.flush(record);
            self.learn(view, jobs, now);
        }
        for job in changes
            .completing
            .chunks(PORTION)
            .flat_map(|jobs| view.outcomes(jobs))
        {
            self.end_as_told(&job);
        }
        let settled = self.settle(view, changes.lost, &listing, now);
        self.flush(record)?;
        settled?;
        let postponed = self.postponed.len();
        if postponed > 0 {
            return Err(anyhow!(
                "cannot fetch the details of {}; the next poll tries again",
                counted(postponed, "new job")
            )
            .into());
        }

        Ok(now)
    }

    fn flush(&mut self, record: &mut FactSink) -> ledger::Result<()> {
        if !self.unrecorded.is_empty() {
            record(&self.unrecorded)?;
            self.unrecorded.clear();
        }
        Ok(())
    }

    fn end(&mut self, key: RunKey, end: Ending) {
        self.unrecorded.push(self.tracker.end(key, end));
    }

    fn end_as_told(&mut self, job: &Job) {
        if let Some(end) = job.ending() {
            self.unrecorded
                .push(self.tracker.end(job.key(), end).with(job.epilogue()));
        }
    }

    fn learn(&mut self, view: &mut impl QueueView, jobs: &[&Job], now: i64) {
        let mut fetched = view.details(jobs);
        let mut hopeless = Vec::new();
        for &listed in jobs {
            let failure = match fetched.remove(&listed.id) {
                Some(Ok(None)) if listed.lacks_details => {
                    hopeless.push(listed.clone());
                    continue;
                }
                Some(Ok(details)) => {
                    self.state(listed, details, now);
                    continue;
                }
                Some(Err(cause)) => Some(cause),
                None => None,
            };
            let waiting = self
                .postponed
                .entry(listed.key())
                .or_insert_with(|| Postponed {
                    job: listed.clone(),
                    since: now,
                    failures: 0,
                });
            waiting.job = listed.clone();
            if let Some(cause) = failure {
                log::debug!("poll: job {} waits for its details: {cause:#}", listed.id);
                waiting.failures += 1;
            }
            if now - waiting.since >= PATIENCE_FOR_DETAILS {
                hopeless.push(listed.clone());
            }
        }
        self.learn_from_accounting(view, &hopeless, now);
    }

    fn take_postponed_that_have_gone(
        &mut self,
        view: &mut impl QueueView,
        listing: &[Job],
        now: i64,
    ) {
        if self.postponed.is_empty() {
            return;
        }
        let listed: HashSet<RunKey> = listing
            .iter()
            .filter(|job| job.has_run())
            .map(Job::key)
            .collect();
        let gone = self
            .postponed
            .iter()
            .filter(|(key, _)| !listed.contains(key));
        let gone: Vec<Job> = gone.map(|(_, waiting)| waiting.job.clone()).collect();
        self.learn_from_accounting(view, &gone, now);
    }

    /// It has no ids, but the project and the number of GPUs. Without it, the listing has to do.
    fn learn_from_accounting(&mut self, view: &mut impl QueueView, jobs: &[Job], now: i64) {
        if jobs.is_empty() {
            return;
        }
        let keys: Vec<RunKey> = jobs.iter().map(Job::key).collect();
        let mut accounted = view
            .accounted(&keys)
            .and_then(Result::ok)
            .unwrap_or_default();
        for listed in jobs {
            let details = accounted.remove(&listed.key()).map(|job| Job {
                restarts: listed.restarts,
                ..job
            });
            if details.is_none() {
                log::warn!("job {} is recorded without its details", listed.id);
            }
            self.state(listed, details, now);
        }
    }

    fn state(&mut self, listed: &Job, details: Option<Job>, now: i64) {
        self.postponed.remove(&listed.key());
        match self.tracker.learn(listed, details, now) {
            Ok(fact) => self.unrecorded.push(fact),
            Err(cause) => log::error!("job {} cannot be recorded: {cause:#}", listed.id),
        }
    }

    /// After an outage accounting has to catch up, however long ago a run was last seen.
    fn waiting_since(&mut self, accounting: Accounting, now: i64) -> i64 {
        let since = match self.wait {
            Wait::ForAccounting { state, since } if state == accounting => since,
            _ => now,
        };
        self.wait = Wait::ForAccounting {
            state: accounting,
            since,
        };
        since
    }

    /// Ends the runs that have gone from the listing: as accounting tells, or else as guessed.
    fn settle(
        &mut self,
        view: &mut impl QueueView,
        lost: Vec<(RunKey, Ending)>,
        listing: &[Job],
        now: i64,
    ) -> scheduler::Result<()> {
        if lost.is_empty() {
            self.wait = Wait::NoRunIsLost;
            return Ok(());
        }
        let (accounting, known) = match view.accounted(&keys_of(&lost)) {
            None => (Accounting::Absent, HashMap::new()),
            Some(Ok(known)) => (Accounting::Answers, known),
            Some(Err(_)) => (Accounting::Down, HashMap::new()),
        };
        let since = self.waiting_since(accounting, now);
        // A job that is still listed was requeued or resized.
        let listed: HashSet<u32> = listing.iter().map(|job| job.id).collect();
        let is_listed = |key: &RunKey| key.job.parse().is_ok_and(|id| listed.contains(&id));
        let mut vanished = Vec::new();
        for (key, guess) in lost {
            let waited = now - guess.time.max(since);
            match known.get(&key).filter(|job| job.ending().is_some()) {
                Some(job) => self.end_as_told(job),
                None if (0..accounting.patience()).contains(&waited) => {}
                None if is_listed(&key) => self.end(key, guess),
                None => vanished.push((key, guess)),
            }
        }
        if !vanished.is_empty() {
            view.confirm_gone(&keys_of(&vanished))?;
        }
        for (key, guess) in vanished {
            self.end(key, guess);
        }
        Ok(())
    }
}

fn keys_of(runs: &[(RunKey, Ending)]) -> Vec<RunKey> {
    runs.iter().map(|(key, _)| key.clone()).collect()
}
