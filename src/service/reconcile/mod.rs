//! Compares the server, the ledger and the scheduler, and repairs the ledger so that the sender
//! brings the server into line.
//!
//! The three are read in that order. So a job that runs on the server and that the scheduler no
//! longer has is really over, and did not just start between two looks.

mod plan;
mod planned_ledger;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};

use self::planned_ledger::PlannedLedger;
use super::{Error, Result};
pub use crate::service::reconcile::plan::{Plan, Repair};
use crate::{
    cockpit::{Api, Failure, ServerJob, Transport},
    config::Settings,
    ledger::{Delivery, Ledger, Sent, Topic},
    model::{Ending, Fact, Node, Run, RunKey},
    scheduler::{Queue, Runs, ServiceState, steps},
};

/// History lags behind, so each pass reads this much of it again.
const OVERLAP: i64 = 3600;
/// The live tracker knows more about a run than history does, so it gets to speak first.
const HEAD_START: i64 = 5;
/// How long an untagged start may be in the job cache of 1.5, where no listing shows it.
const CACHE_LIFE: i64 = 900;

pub struct Reconciler<'a, T> {
    pub settings: &'a Settings,
    pub scheduler: &'a dyn Runs,
    pub server: Option<&'a mut Api<T>>,
    pub service: ServiceState,
    /// Closes runs that are older than the queue, too.
    pub force: bool,
}

impl<T: Transport> Reconciler<'_, T> {
    /// Changes nothing. Each side is repaired even while the other cannot be asked.
    pub fn plan(&mut self, ledger: &Ledger, now: i64) -> Result<Plan> {
        let mut plan = Plan::default();
        let mut strays = Vec::new();
        match self.compare_with_server(ledger, now, &mut plan) {
            Ok(found) => strays = found,
            Err(Error::Server(cause)) => plan.note_failure(Error::Server(format!(
                "the server's running jobs were not compared: {cause}"
            )))?,
            Err(error) => plan.note_failure(error)?,
        }
        if let Err(error) = self.compare_with_scheduler(ledger, strays, now, &mut plan) {
            plan.note_failure(error)?;
        }
        Ok(plan)
    }

    fn compare_with_scheduler(
        &mut self,
        ledger: &Ledger,
        mut strays: Vec<(RunKey, ServerJob)>,
        now: i64,
        plan: &mut Plan,
    ) -> Result<()> {
        let open = ledger.running()?;
        let queue = self.scheduler.queue()?;
        strays.retain(|(key, _)| !queue.has(key));
        let (gone, unknown) = compare(&queue, &open, ledger)?;
        let mut planned = PlannedLedger::new(self.settings, ledger);
        for fact in self.scheduler.unrecorded(ledger, self.service)? {
            planned.take(fact, plan)?;
        }

        let until = now - HEAD_START;
        // A mark in the future was made before the clock was set back.
        let from = match ledger.last_success(Topic::History)? {
            Some(mark) if mark > now => until - OVERLAP,
            Some(mark) => mark,
            None => until,
        };
        let mut next_from = until - OVERLAP;
        let mut take = |facts: Vec<Fact>, plan: &mut Plan| -> Result<()> {
            for fact in facts {
                match fact.end() {
                    // The end of a run that is still on its nodes is the live tracker's, or read again next time.
                    Some(end) if queue.has(fact.key()) => next_from = next_from.min(end.time),
                    None if !unknown.contains(&fact.key().job) => {}
                    _ => planned.take(fact, plan)?,
                }
            }
            Ok(())
        };
        for (from, until) in steps(from, until) {
            take(self.scheduler.ended_between(from, until)?, plan)?;
        }
        let over = || gone.iter().chain(strays.iter().map(|(key, _)| key));
        let sought: BTreeSet<String> = over()
            .map(|key| &key.job)
            .chain(&unknown)
            .cloned()
            .collect();
        if !sought.is_empty() {
            take(
                self.scheduler
                    .runs_of(&sought, over().map(|key| key.start).fold(from, i64::min))?,
                plan,
            )?;
        }
        plan.history_from = Some(from.max(next_from));

        let is_in_view = |key: &RunKey| self.force || key.start >= queue.created;
        for fact in planned.inferred_endings(gone, now)? {
            plan.close(is_in_view(fact.key()), Repair::Inferred, fact);
        }
        for (key, job) in strays {
            let fact = Fact::ran(
                run_of(key.clone(), &job),
                Some(Ending::vanished(key.start)),
                true,
            );
            if !planned.has_run(&key)? && !self.settings.ignore.covers(&fact) {
                plan.close(is_in_view(&key), Repair::TakenOver, fact);
                plan.ids.push((key, job.job_id));
            }
        }
        Ok(())
    }

    /// Plans what has to be sent again, and returns the running jobs that are ours but not in the ledger.
    fn compare_with_server(
        &mut self,
        ledger: &Ledger,
        now: i64,
        plan: &mut Plan,
    ) -> Result<Vec<(RunKey, ServerJob)>> {
        let origin = self.settings.origin;
        let Some(server) = self.server.as_deref_mut() else {
            return Ok(Vec::new());
        };
        let before: HashMap<i64, Delivery> = ledger
            .unfinished()?
            .into_iter()
            .map(|run| (run.row, run))
            .collect();
        let running = server.running_jobs()?;
        let listed: HashSet<(i64, i64)> = running
            .iter()
            .map(|job| (job.job_id, job.start_time))
            .collect();
        for run in ledger
            .unfinished()?
            .into_iter()
            .filter(|run| run.sent == Sent::Start && before.get(&run.row) == Some(run))
        {
            let may_be_cached = !self.settings.tag_runs && (now - run.due_since).abs() < CACHE_LIFE;
            if !run.has_ended && !may_be_cached && !listed.contains(&(run.id, run.key.start)) {
                plan.send_again.push((run.row, Sent::Nothing));
                plan.repairs.push((run.key, Repair::StartAgain));
            }
        }
        let mut strays = Vec::new();
        for job in running
            .into_iter()
            .filter(|job| origin.could_have_given(job.job_id))
        {
            match ledger.find(job.job_id, job.start_time)? {
                Some(run) if run.sent == Sent::Stop && !before.contains_key(&run.row) => {
                    plan.send_again.push((run.row, Sent::Start));
                    plan.repairs.push((run.key, Repair::StopAgain));
                }
                Some(_) => {}
                // Only the job's metadata shows for sure whose it is.
                None => match server.job(job.row) {
                    Ok(job) => strays.extend(job.key(origin).map(|key| (key, job))),
                    Err(failure @ Failure::Outage(..)) => return Err(failure.into()),
                    Err(failure) => plan.note_failure(Error::Server(format!(
                        "job {} cannot be read from the server: {failure}",
                        job.job_id
                    )))?,
                },
            }
        }
        Ok(strays)
    }
}

/// The open runs that are over, and the jobs on nodes that have no open run.
fn compare(
    queue: &Queue,
    open: &[RunKey],
    ledger: &Ledger,
) -> Result<(Vec<RunKey>, BTreeSet<String>)> {
    let mut gone = Vec::new();
    if queue.heals_itself {
        return Ok((gone, BTreeSet::new()));
    }
    for key in open {
        // An owner can edit the start time in the queue, so only the ledger proves a later run.
        let is_over = !queue.on_nodes.contains_key(&key.job) || ledger.has_run_after(key)?;
        if is_over {
            gone.push(key.clone());
        }
    }
    let open: HashSet<&String> = open.iter().map(|key| &key.job).collect();
    Ok((
        gone,
        queue
            .on_nodes
            .keys()
            .filter(|job| !open.contains(job))
            .cloned()
            .collect(),
    ))
}

/// The little that the ledger needs in order to stop a job that only the server knows.
fn run_of(key: RunKey, job: &ServerJob) -> Run {
    Run {
        key,
        user: job.user.clone(),
        project: job.project.clone(),
        partition: job.partition.clone(),
        cpus: job.num_hwthreads,
        gpus: job.num_acc,
        nodes: job
            .resources
            .iter()
            .map(|resource| Node {
                host: resource.hostname.clone(),
                ..Node::default()
            })
            .collect(),
        ..Run::default()
    }
}
