//! A copy of a long queue, kept up to date from the jobs' states alone.
//!
//! Any listing with more than states makes the controller pack every job under its lock, whatever
//! squeue then filters out. So only a job whose state has changed is asked for, by its id.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    field::Field,
    job::{Job, State},
    tools::{controller::Release, details::FEW_IN_A_LONG_QUEUE, listing::Scope},
};

pub const FIRST_RELEASE: Release = Release(23, 11, 6);
/// A shorter queue costs the controller under 20 ms, and a listing also shows what states cannot.
const LONG_QUEUE: usize = 2000;
/// Only a listing shows a job that was requeued and started again between two polls.
const LIFE: Duration = Duration::from_secs(1800);

const LEAST_PATIENCE: Duration = Duration::from_secs(1);

pub struct Mirror {
    made_at: Instant,
    /// How long it is worth asking for jobs one by one, which on a busy machine can be slower than a listing.
    pub patience: Duration,
    /// Without the waiting jobs that have no dependency.
    jobs: HashMap<u32, Job>,
}

fn is_worth_keeping(job: &Job) -> bool {
    job.state != State::Waiting || job.field(Field::Dependency).is_some()
}

impl Mirror {
    /// `None` for a short queue.
    pub fn of(whole_queue: &[Job], time_for_it: Duration) -> Option<Self> {
        if whole_queue.len() < LONG_QUEUE {
            return None;
        }
        let kept = whole_queue.iter().filter(|job| is_worth_keeping(job));
        Some(Self {
            made_at: Instant::now(),
            patience: time_for_it.max(LEAST_PATIENCE),
            jobs: kept.map(|job| (job.id, job.clone())).collect(),
        })
    }

    /// The queue, less waiting jobs that we have no use for. `None` if a whole listing is the better way.
    /// `has_run_again` is true of a job that is known to have had a later run.
    pub fn follow(
        &mut self,
        states: &[(u32, State)],
        has_run_again: impl Fn(&Job) -> bool,
        mut ask: impl FnMut(Scope) -> Result<Vec<Job>>,
    ) -> Option<Vec<Job>> {
        let mut listing = Vec::new();
        let mut changed = Vec::new();
        for &(id, state) in states {
            match self.jobs.get(&id) {
                Some(job)
                    if job.state == state && (state == State::Waiting || !has_run_again(job)) =>
                {
                    listing.push(job.clone())
                }
                None if state == State::Waiting => {}
                _ => changed.push(id),
            }
        }
        if changed.len() > FEW_IN_A_LONG_QUEUE
            || states.len() < LONG_QUEUE
            || self.made_at.elapsed() > LIFE
        {
            return None;
        }
        let began = Instant::now();
        for id in changed {
            if began.elapsed() > self.patience {
                return None;
            }
            listing.push(
                ask(Scope::One(id))
                    .ok()?
                    .into_iter()
                    .find(|job| job.id == id)?,
            );
        }
        let kept = listing.iter().filter(|job| is_worth_keeping(job));
        self.jobs = kept.map(|job| (job.id, job.clone())).collect();
        Some(listing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asks_only_for_what_has_changed() {
        let mut queue = Vec::from_iter((0..3000).map(|id| Job {
            id,
            ..Job::default()
        }));
        let mut mirror = Mirror::of(&queue, Duration::MAX).unwrap();
        let mut poll = |changes: &[(usize, State)], rerun: u32| {
            changes
                .iter()
                .for_each(|&(id, state)| queue[id].state = state);
            let mut asked = Vec::new();
            let ask = |scope| {
                let Scope::One(id) = scope else { panic!() };
                asked.push(id);
                Ok(vec![queue[id as usize].clone()])
            };
            let states = Vec::from_iter(queue.iter().map(|job| (job.id, job.state)));
            let listing = mirror.follow(&states, |job| job.id == rerun, ask)?;
            Some((listing.len(), asked))
        };
        assert_eq!(
            poll(&[(1, State::Running), (2, State::Running)], 0),
            Some((2, vec![1, 2]))
        );
        assert_eq!(poll(&[], 0), Some((2, vec![])));
        assert_eq!(poll(&[(1, State::Waiting)], 2), Some((2, vec![1, 2])));
        assert_eq!(poll(&[], 0), Some((1, vec![])));
        assert_eq!(
            poll(&Vec::from_iter((3..200).map(|id| (id, State::Running))), 0),
            None
        );
    }
}
