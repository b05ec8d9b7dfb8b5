//! The endings that a listing does not show: those behind COMPLETING, and those of runs that have gone.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use base::{
    model::{Ending, RunKey},
    sys::text::counted,
};
use ledger::scheduler::{Error, Result};

use super::{
    JobsById, PORTION, Poller, tracker,
    wait::{PATIENCE_IF_IT_ANSWERS, PATIENCE_IF_IT_IS_DOWN, Wait},
};
use crate::{Job, Setup, Slurm};

/// A poll that has taken longer leaves completing jobs to a later one, which shows their ends anyway.
const TIME_FOR_OUTCOMES: Duration = Duration::from_secs(1);

impl<S: Slurm> Poller<S> {
    fn end_as_told(&mut self, job: &Job) {
        if let Some(end) = job.ending() {
            let fact = self.tracker.end(job.key(), end);
            self.unrecorded.push(fact.with(job.epilogue()));
        }
    }

    pub(super) fn ask_for_outcomes(&mut self, completing: &[&Job], setup: Setup, began: Instant) {
        for jobs in completing.chunks(PORTION) {
            if !setup.shows_outcomes || began.elapsed() > TIME_FOR_OUTCOMES {
                return;
            }
            let mut fetched = self.slurm.details(jobs, self.queue.patience());
            for listed in jobs {
                if let Some(Ok(Some(mut job))) = fetched.remove(&listed.id)
                    && job.start == listed.start
                {
                    job.suspension = listed.suspension;
                    self.end_as_told(&job);
                }
            }
        }
    }

    /// Ends the runs that have gone from the listing: as accounting tells, or else as guessed.
    pub(super) fn settle(
        &mut self,
        lost: Vec<(RunKey, Ending)>,
        listing: &JobsById,
        setup: Setup,
    ) -> Result<()> {
        if lost.is_empty() {
            self.wait = None;
            return Ok(());
        }
        let id_of = |key: &RunKey| key.job.parse().unwrap_or(0);
        let ids = lost.iter().map(|(key, _)| id_of(key)).collect();
        let (patience, accounted) = match setup.has_accounting.then(|| self.slurm.accounted(&ids)) {
            None => (0, Vec::new()),
            Some(Ok(runs)) => (PATIENCE_IF_IT_ANSWERS, runs),
            Some(Err(_)) => (PATIENCE_IF_IT_IS_DOWN, Vec::new()),
        };
        let accounted: HashMap<RunKey, Job> =
            accounted.into_iter().map(|job| (job.key(), job)).collect();
        // After an outage accounting has to catch up, however long ago a run was last seen.
        let going_on = self.wait.filter(|wait| wait.patience == patience);
        let since = going_on.map_or(setup.time, |wait| wait.since);
        self.wait = Some(Wait { patience, since });
        let mut unlisted = Vec::new();
        for (key, guess) in lost {
            let waited = setup.time - guess.time.max(since);
            match accounted.get(&key).filter(|job| job.ending().is_some()) {
                Some(job) => self.end_as_told(job),
                None if (0..patience).contains(&waited) => {}
                None if listing.contains_key(&id_of(&key)) => {
                    self.unrecorded.push(self.tracker.end(key, guess))
                }
                None => unlisted.push((key, guess)),
            }
        }
        if unlisted.is_empty() {
            return Ok(());
        }

        let open = counted(unlisted.len(), "running job");
        let with_its_effect = |error| match error {
            Error::Unavailable(cause) => anyhow!("{cause:#}, which leaves {open} open").into(),
            other => other,
        };
        let jobs = self.queue.look_again(&mut self.slurm);
        let jobs = jobs.map_err(with_its_effect)?;
        for (key, guess) in unlisted {
            let id = id_of(&key);
            let job = jobs.get(&id);
            if job.is_some_and(|job| job.shows_the_run_from(key.start)) {
                return Err(anyhow!("two listings of the queue disagree").into());
            }
            let is_cron = self.tracker.is_cron(id);
            let end = match job {
                Some(_) if guess.inferred => {
                    tracker::guess(key.start, job, is_cron, guess.time, setup.time)
                }
                _ => guess,
            };
            self.unrecorded.push(self.tracker.end(key, end));
        }
        Ok(())
    }
}
