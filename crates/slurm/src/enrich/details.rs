//! Finds the details of the runs that are held for them: from the controller, else from accounting,
//! else from the hook's note.
//!
//! They are read as JSON, because a job's name or comment can forge whole records in the text. Text is for
//! where JSON cannot be had, or has wrong cores as from 23.02 to 24.05.1, and counts only where it agrees
//! with the listing. When the hold is over or the job is gone, `sacct` or the hook's note stands in.

use std::{collections::HashMap, time::Duration};

use base::model::RunKey;

use crate::{Job, Notes, Setup, Slurm};

pub struct Wanted<'a> {
    pub key: RunKey,
    /// `None` once the run has left the queue.
    pub listed: Option<&'a Job>,
    pub is_overdue: bool,
}

#[derive(Default)]
pub struct Finds {
    pub jobs: Vec<Job>,
    /// The runs that have to go without.
    pub hopeless: Vec<RunKey>,
    /// Those for which the controller's answer has failed.
    pub failed: Vec<RunKey>,
}

pub fn find(
    wanted: &[Wanted],
    slurm: &mut impl Slurm,
    notes: &mut Notes,
    setup: Setup,
    patience: Option<Duration>,
) -> Finds {
    let listed = Vec::from_iter(wanted.iter().filter_map(|run| run.listed));
    let mut fetched = slurm.details(&listed, patience);
    // A job may have started since the notes were read, and ended too.
    notes.add(slurm.new_notes(), setup.time);
    let mut finds = Finds::default();
    let mut lost = Vec::new();
    for run in wanted {
        let Some(listed) = run.listed else {
            lost.push(run);
            continue;
        };
        match fetched.remove(&listed.id) {
            Some(Ok(Some(mut job))) if job.shows_the_run_from(listed.start) => {
                job.suspension = listed.suspension.or(job.suspension);
                finds.jobs.push(job);
            }
            Some(Ok(_)) => lost.push(run),
            _ if run.is_overdue => lost.push(run),
            Some(Err(cause)) => {
                log::debug!("poll: job {} waits for its details: {cause:#}", listed.id);
                finds.failed.push(run.key.clone());
            }
            None => {}
        }
    }
    find_elsewhere(&lost, slurm, notes, setup, &mut finds);
    for job in &mut finds.jobs {
        notes.complete(job);
        slurm.add_node_facts(job);
    }
    finds
}

/// Accounting has no ids, but the project and the number of GPUs.
fn find_elsewhere(
    lost: &[&Wanted],
    slurm: &mut impl Slurm,
    notes: &Notes,
    setup: Setup,
    finds: &mut Finds,
) {
    let ids = lost.iter().filter_map(|run| run.key.job.parse().ok());
    let accounted = if setup.has_accounting && !lost.is_empty() {
        slurm.accounted(&ids.collect())
    } else {
        Ok(Vec::new())
    };
    let may_answer_later = accounted.is_err();
    let accounted = accounted.into_iter().flatten();
    let mut accounted: HashMap<RunKey, Job> = accounted.map(|job| (job.key(), job)).collect();
    for run in lost {
        let key = &run.key;
        match accounted.remove(key).or_else(|| notes.only_reading(key)) {
            Some(job) => finds.jobs.push(job),
            None if may_answer_later && !run.is_overdue => {}
            None => finds.hopeless.push(key.clone()),
        }
    }
}
