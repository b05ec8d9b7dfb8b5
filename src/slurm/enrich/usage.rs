//! What ended runs have used. Their stops wait for it, because a record can take it only before its stop.

use std::time::{Duration, Instant};

use crate::{
    ledger::{self, Held},
    model::Lack,
    scheduler::Book,
    slurm::{source::Slurm, tools::steps::JOBS_PER_CALL},
};

/// No further call begins after this, so that the next poll is not late.
const TIME_IN_A_POLL: Duration = Duration::from_secs(2);
/// A slurmdbd that hangs must not slow every poll.
const PAUSE_AFTER_A_FAILURE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct UsageInquiry {
    failed_at: Option<Instant>,
}

impl UsageInquiry {
    /// Returns whether runs still wait. On the last try none does.
    pub fn add_to_held_runs(
        &mut self,
        slurm: &mut impl Slurm,
        book: &mut Book,
        is_last_try: bool,
    ) -> ledger::Result<bool> {
        let began = Instant::now();
        let held = book.held(Lack::Usage)?;
        let mut ready = Vec::new();
        for some in held.chunks(JOBS_PER_CALL) {
            let is_resting = self
                .failed_at
                .is_some_and(|time| time.elapsed() < PAUSE_AFTER_A_FAILURE);
            let mut steps = None;
            if !is_resting && (is_last_try || began.elapsed() < TIME_IN_A_POLL) {
                let jobs = Vec::from_iter(some.iter().map(|held| held.entry.run.key.job.as_str()));
                let answer = slurm.steps(&jobs);
                self.failed_at = answer.is_err().then(Instant::now);
                steps = answer
                    .inspect_err(|cause| {
                        log::warn!("runs go without what they have used: {cause:#}")
                    })
                    .ok();
            }
            for Held { entry, is_overdue } in some {
                let usage = steps
                    .as_ref()
                    .zip(entry.end)
                    .and_then(|(steps, end)| steps.usage_of(&entry.run.key, end.time));
                if usage.is_some() || *is_overdue || is_last_try || self.failed_at.is_some() {
                    let mut entry = entry.clone();
                    if let (Some(steps), 1..) = (&steps, entry.run.earlier_runs) {
                        // By it we find a record that cc-slurm-adapter has made of all runs.
                        let first = steps.first_start(&entry.run.key.job);
                        entry.run.first_start = first
                            .filter(|&time| time < entry.run.key.start)
                            .or(entry.run.first_start);
                    }
                    entry.epilogue = entry.epilogue.with_usage_of(&usage.unwrap_or_default());
                    ready.push(entry);
                }
            }
        }
        book.release(Lack::Usage, &ready)?;
        Ok(ready.len() < held.len())
    }
}
