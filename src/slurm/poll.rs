//! One poll: list the queue, fetch what is new, and settle the runs that have gone.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use crate::{
    ledger::{Ledger, Topic},
    model::{Ending, Fact, Outcome, RunKey},
    slurm::{job::Job, record::Rules, tracker::Tracker},
};

/// Details are fetched and recorded in portions, which bounds the memory.
const PORTION: usize = 500;
/// After this many failed fetches a job is recorded from the listing alone.
const FETCH_TRIES: u8 = 3;
/// slurmdbd hears of an end a little later than slurmctld.
const ACCOUNTING_LAG: i64 = 60;
const ACCOUNTING_OUTAGE: i64 = 3600;
const MAX_UNRECORDED: usize = 100_000;

/// Slurm, or a saved output.
pub trait Source {
    /// Every job, and the time of the look.
    fn listing(&mut self) -> Result<(Vec<Job>, i64)>;

    /// By job id. A job that was not tried has no entry, and one that Slurm no longer has `Ok(None)`.
    fn details(&mut self, jobs: &[&Job]) -> HashMap<u32, Result<Option<Job>>>;

    /// The true states of completing jobs, where they can be had.
    fn outcomes(&mut self, jobs: &[&Job]) -> Vec<Job>;

    /// Fails unless these runs are gone for sure, and not just hidden from us.
    fn confirm_gone(&mut self, runs: &[RunKey]) -> Result<()>;

    /// What accounting knows of the endings of these runs. `None` if there is no accounting.
    fn endings(&mut self, runs: &[RunKey]) -> Option<Result<HashMap<RunKey, Ending>>>;
}

pub struct Poller {
    tracker: Tracker,
    failed_fetches: HashMap<u32, u8>,
    /// Facts wait here while the ledger takes none, because Slurm will not show them again.
    unrecorded: Vec<Fact>,
    /// Our patience with accounting, and since when it has been that.
    waiting: Option<(i64, i64)>,
}

impl Poller {
    pub fn new(rules: Rules, ledger: &Ledger) -> Result<Self> {
        let tracker = Tracker::new(
            rules,
            &ledger.running()?,
            ledger.last_success(Topic::Intake)?.unwrap_or(0),
        );
        Ok(Self {
            tracker,
            failed_fetches: HashMap::new(),
            unrecorded: Vec::new(),
            waiting: None,
        })
    }

    /// For a process that polls only once, and so cannot wait for accounting to catch up.
    pub fn impatient(self) -> Self {
        Self {
            waiting: Some((ACCOUNTING_LAG, 0)),
            ..self
        }
    }

    /// Returns the time of the listing. A failure concludes nothing about any job.
    pub fn poll(
        &mut self,
        source: &mut impl Source,
        mut record: impl FnMut(&[Fact]) -> Result<()>,
    ) -> Result<i64> {
        let mut flush = |facts: &mut Vec<Fact>| {
            if facts.is_empty() {
                Ok(())
            } else {
                record(facts).map(|()| facts.clear())
            }
        };
        if self.unrecorded.len() > MAX_UNRECORDED {
            flush(&mut self.unrecorded)?;
        }
        let (listing, now) = source.listing()?;
        let mut changes = self.tracker.compare(&listing, now);
        self.unrecorded.append(&mut changes.facts);
        let mut postponed = 0;
        for jobs in changes.new.chunks(PORTION) {
            // A failure shows again below.
            let _ = flush(&mut self.unrecorded);
            postponed += self.learn(source, jobs, now);
        }
        for job in changes
            .completing
            .chunks(PORTION)
            .flat_map(|jobs| source.outcomes(jobs))
        {
            self.unrecorded
                .extend(job.ending().map(|end| self.tracker.end(job.key(), end)));
        }
        let settled = self.settle(source, changes.lost, now);
        flush(&mut self.unrecorded)?;
        settled?;
        ensure!(
            postponed == 0,
            "cannot fetch the details of {postponed} new jobs; they are tried again at the next poll"
        );
        self.failed_fetches.clear();
        Ok(now)
    }

    /// Returns how many jobs have to wait for the next poll.
    fn learn(&mut self, source: &mut impl Source, jobs: &[&Job], now: i64) -> usize {
        let (mut details, mut postponed) = (source.details(jobs), 0);
        for listed in jobs {
            let details = match details.remove(&listed.id) {
                Some(Ok(details)) => details,
                Some(Err(cause))
                    if *self
                        .failed_fetches
                        .entry(listed.id)
                        .and_modify(|tries| *tries += 1)
                        .or_insert(1)
                        >= FETCH_TRIES =>
                {
                    log::warn!(
                        "job {} is recorded without its details: {cause:#}",
                        listed.id
                    );
                    None
                }
                _ => {
                    postponed += 1;
                    continue;
                }
            };
            match self.tracker.learn(listed, details, now) {
                Ok(fact) => self.unrecorded.push(fact),
                Err(cause) => log::error!("job {} cannot be recorded: {cause:#}", listed.id),
            }
        }
        postponed
    }

    fn settle(
        &mut self,
        source: &mut impl Source,
        lost: Vec<(RunKey, Ending)>,
        now: i64,
    ) -> Result<()> {
        if lost.is_empty() {
            self.waiting = None;
            return Ok(());
        }
        let keys: Vec<RunKey> = lost.iter().map(|(key, _)| key.clone()).collect();
        let (known, patience) = match source.endings(&keys) {
            None => (HashMap::new(), 0),
            Some(Ok(known)) => (known, ACCOUNTING_LAG),
            Some(Err(_)) => (HashMap::new(), ACCOUNTING_OUTAGE),
        };
        // After an outage accounting has to catch up, however long ago a run was last seen.
        self.waiting.take_if(|(before, _)| *before != patience);
        let (_, since) = *self.waiting.get_or_insert((patience, now));
        let (mut requeued, mut vanished) = (Vec::new(), Vec::new());
        for (key, guess) in lost {
            match known.get(&key) {
                Some(&end) => self.unrecorded.push(self.tracker.end(key, end)),
                None if (0..patience).contains(&(now - guess.time.max(since))) => {}
                None if guess.outcome == Outcome::Preempted => requeued.push((key, guess)),
                None => vanished.push((key, guess)),
            }
        }
        self.unrecorded.extend(
            requeued
                .into_iter()
                .map(|(key, guess)| self.tracker.end(key, guess)),
        );
        if !vanished.is_empty() {
            source.confirm_gone(&Vec::from_iter(vanished.iter().map(|(key, _)| key.clone())))?;
            self.unrecorded.extend(
                vanished
                    .into_iter()
                    .map(|(key, guess)| self.tracker.end(key, guess)),
            );
        }
        Ok(())
    }
}
