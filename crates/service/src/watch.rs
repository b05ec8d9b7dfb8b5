//! One look at the running jobs, with what the scheduler and the ledger know of them.

use base::{config::Settings, sys::time};
use cockpit::watch::{Unjudged, Verdict, WatchedJob, Watcher};
use ledger::{Counter, Ledger, scheduler::Scheduler};

use crate::{Result, chores::Shared, helpers::Chore};

pub fn unjudged(scheduler: &dyn Scheduler) -> Result<Unjudged> {
    let divided = scheduler.divided_gpus()?.into_keys();
    Ok(Unjudged {
        suspended: scheduler.suspended_jobs()?,
        hosts_with_divided_gpus: divided.map(|(host, _)| host).collect(),
    })
}

/// With a ledger, a job's idle time reaches back as far as earlier looks have found it idle.
pub fn look(
    watcher: &mut Watcher,
    settings: &Settings,
    unjudged: &Unjudged,
    ledger: Option<&Ledger>,
    now: i64,
) -> Result<Vec<WatchedJob>> {
    let mut jobs = watcher.look(settings.notices.idle_window, unjudged, now)?;
    let Some(ledger) = ledger else {
        return Ok(jobs);
    };
    for job in jobs.iter_mut().filter(|job| job.verdict == Verdict::Idle) {
        job.idle_since = ledger.idle_since(&idleness_of(job), job.idle_since)?;
    }
    Ok(jobs)
}

/// A job that leaves another number of cards idle has not done so for as long.
fn idleness_of(job: &WatchedJob) -> String {
    format!("{}/{}", job.key(), job.idle_cards().count())
}

fn remember(jobs: &[WatchedJob], ledger: &Ledger, now: i64) -> Result<()> {
    let idle = jobs.iter().filter(|job| job.verdict == Verdict::Idle);
    ledger.note_idle_runs(
        &Vec::from_iter(idle.map(|job| (idleness_of(job), job.idle_since))),
        now,
    )?;
    ledger.set_counter(
        Counter::IdleGpus,
        jobs.iter().map(|job| job.idle_cards().count()).sum(),
    )?;
    ledger.set_counter(
        Counter::UnmeasuredGpus,
        jobs.iter().map(WatchedJob::unmeasured_gpus).sum(),
    )?;
    Ok(())
}

/// `None` without the watch token.
pub(crate) fn chore(Shared(settings, scheduler): Shared) -> Option<impl Chore> {
    let mut watcher = Watcher::connect(&settings)?;
    Some(move |ledger: &mut Ledger| {
        if !watcher.is_supported()? {
            return Ok(());
        }
        let now = time::now();
        let jobs = look(
            &mut watcher,
            &settings,
            &unjudged(&*scheduler)?,
            Some(ledger),
            now,
        )?;
        remember(&jobs, ledger, now)
    })
}
