//! What ended runs have used. Their stops wait a little for it, so that the record gets it with its ending.

use std::time::{Duration, Instant};

use base::{
    model::{Epilogue, Lack},
    sys::time::Lately,
};
use ledger::{Held, scheduler::RunRecorder};

use crate::{Slurm, tools::steps::JOBS_PER_CALL};

/// No further call begins after this, so that the next poll is not late.
const TIME_IN_A_POLL: Duration = Duration::from_secs(2);
/// A slurmdbd that hangs must not slow every poll.
const PAUSE_AFTER_A_FAILURE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct UsageInquiry {
    failed: Lately,
}

impl UsageInquiry {
    /// Returns whether runs still wait. On the last try none does.
    pub fn add_to_held_runs(
        &mut self,
        slurm: &mut impl Slurm,
        recorder: &mut RunRecorder,
        is_last_try: bool,
    ) -> ledger::Result<bool> {
        let began = Instant::now();
        let held = recorder.held(Lack::Usage)?;
        let mut ready = Vec::new();
        for some in held.chunks(JOBS_PER_CALL) {
            let mut steps = None;
            let has_time = is_last_try || began.elapsed() < TIME_IN_A_POLL;
            if has_time && !self.failed.is_within(PAUSE_AFTER_A_FAILURE) {
                let runs = Vec::from_iter(some.iter().map(|held| &held.entry.run));
                match slurm.steps(&runs) {
                    Ok(answer) => steps = Some(answer),
                    Err(cause) => {
                        log::warn!("what runs have used is fetched later: {cause:#}");
                        self.failed = Lately::now();
                    }
                }
            }
            let gives_up = is_last_try || self.failed.is_within(PAUSE_AFTER_A_FAILURE);
            let steps = steps.unwrap_or_default();
            for Held { entry, is_overdue } in some {
                let key = &entry.run.key;
                let usage = entry
                    .end
                    .and_then(|end| steps.usage_of(&entry.run, end.time));
                if usage.is_some() || *is_overdue || gives_up {
                    let mut entry = entry.clone();
                    // By it we find a record that cc-slurm-adapter has made of all runs.
                    let first = steps.first_start(&key.job);
                    let first =
                        first.filter(|&time| entry.run.earlier_runs > 0 && time < key.start);
                    entry.run.first_start = first.or(entry.run.first_start);
                    entry.epilogue = entry
                        .epilogue
                        .with_usage_of(&usage.unwrap_or_else(Epilogue::awaiting_usage));
                    ready.push(entry);
                }
            }
        }
        recorder.release(Lack::Usage, &ready)?;
        Ok(ready.len() < held.len())
    }
}
