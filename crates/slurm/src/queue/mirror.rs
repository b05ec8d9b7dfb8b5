//! A copy of a long queue, kept up to date from the jobs' states alone.
//!
//! Any listing with more than states makes the controller pack every job under its lock, whatever
//! squeue then filters out. So only a job whose state has changed is asked for, by its id.
//!
//! What changes no state is seen late. A dependency is known only if a whole listing has shown it, and a
//! resize shows at the job's end or in the next whole listing, with its true time.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use base::model::Field;

use crate::{Brief, Job, Notes, Scope, Setup, Slurm, State, job};

/// In seconds. Without a note, only a listing shows a job that was requeued and started again between two polls.
const LIFE: i64 = 1800;
/// Even a listing of states costs the controller 0.2 µs for each job, which this keeps to 0.07% of its time.
const PAUSE_FOR_A_JOB: Duration = Duration::from_micros(300);
/// A longer queue has more changes between its polls, and a dearer whole listing to weigh against them.
const JOBS_FOR_A_CHANGE: usize = 150;
const CHANGES_IN_ANY_QUEUE: usize = 100;

pub struct Mirror {
    made_at: i64,
    queue_length: usize,
    jobs: HashMap<u32, Job>,
}

fn worth_keeping(jobs: &[Job], notes: &Notes) -> HashMap<u32, Job> {
    let kept = jobs.iter().filter(|job| {
        job.state != State::Waiting || job.field(Field::Dependency).is_some() || notes.has(job.id)
    });
    job::by_id(kept.cloned())
}

impl Mirror {
    pub fn of(whole_queue: &[Job], notes: &Notes, now: i64) -> Self {
        Self {
            made_at: now,
            queue_length: whole_queue.len(),
            jobs: worth_keeping(whole_queue, notes),
        }
    }

    pub fn pause(&self) -> Duration {
        PAUSE_FOR_A_JOB * u32::try_from(self.queue_length).unwrap_or(u32::MAX)
    }

    fn scope_of(&self, changed: &Brief) -> Scope {
        let is_a_new_run = match changed.state {
            State::Running => true,
            State::Ended(_) => !self.jobs.get(&changed.id).is_some_and(Job::has_run),
            State::Waiting | State::Completing | State::Unknown => false,
        };
        // By an array's id, the details would be those of all its tasks.
        if is_a_new_run && !changed.names_an_array {
            Scope::NewRun(changed.id)
        } else {
            Scope::One(changed.id)
        }
    }

    /// `None` if a whole listing is the better way, or the only one that works.
    pub fn follow(
        &mut self,
        slurm: &mut impl Slurm,
        setup: Setup,
        notes: &Notes,
        patience: Duration,
    ) -> Option<Vec<Job>> {
        if !(0..LIFE).contains(&(setup.time - self.made_at)) {
            return None;
        }
        let log = |cause: &anyhow::Error| log::debug!("poll: {cause:#}");
        let states = slurm.states().inspect_err(log).ok()?;
        let mut listing = Vec::new();
        let mut changed = Vec::new();
        for brief in &states {
            match self.jobs.get(&brief.id) {
                _ if notes.has_fresh(brief.id) => changed.push(brief),
                Some(job) if job.state == brief.state => listing.push(job.clone()),
                None if brief.state == State::Waiting => {}
                _ => changed.push(brief),
            }
        }
        self.queue_length = states.len();
        let most_changes = CHANGES_IN_ANY_QUEUE.max(states.len() / JOBS_FOR_A_CHANGE);
        if changed.len() > most_changes || states.len() < setup.long_queue {
            return None;
        }
        let began = Instant::now();
        for brief in changed {
            if began.elapsed() > patience {
                return None;
            }
            let jobs = slurm.list(self.scope_of(brief)).ok()?;
            listing.push(jobs.into_iter().find(|job| job.id == brief.id)?);
        }
        self.jobs = worth_keeping(&listing, notes);
        Some(listing)
    }
}
