//! Compares the server, the ledger and the scheduler, and repairs the ledger so that the courier
//! brings the server into line.
//!
//! The three are read in that order. So a job that runs on the server and that the scheduler no
//! longer has is really over, and did not just start between two looks.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result, ensure};

use crate::{
    cockpit::{Api, Failure, ServerJob, Transport},
    ledger::{Delivery, Effect, Ledger, Sent, Topic},
    run::{Ending, Fact, Node, Run, RunKey},
    scheduler::{Queue, Scheduler},
    settings::Settings,
};

/// History lags behind, so each pass reads this much of it again.
const OVERLAP: i64 = 3600;
/// The live tracker knows more about a run than history does, so it gets to speak first.
const HEAD_START: i64 = 5;
/// How long an untagged start may be in the job cache of 1.5, where no listing shows it.
const CACHE_LIFE: i64 = 900;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    Added,
    Ended,
    Inferred,
    StartAgain,
    StopAgain,
    TakenOver,
    LeftAlone,
}

impl Repair {
    /// The name for programs, and the words for people.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Added => ("added", "was missing from the ledger"),
            Self::Ended => ("ended", "ended while we were not looking"),
            Self::Inferred => ("inferred", "is gone, and nothing tells how: closed when last seen"),
            Self::StartAgain => ("start_again", "is not running on the server: its start is sent again"),
            Self::StopAgain => ("stop_again", "is still running on the server: its stop is sent again"),
            Self::TakenOver => {
                ("taken_over", "was left open on the server, and nothing tells how it ended: closed")
            }
            Self::LeftAlone => ("left_alone", "is older than the scheduler's queue: left open"),
        }
    }
}

#[derive(Default)]
pub struct Plan {
    pub repairs: Vec<(RunKey, Repair)>,
    facts: Vec<Fact>,
    send_again: Vec<(i64, Sent)>,
    /// The server's ids for runs in `facts`.
    ids: Vec<(RunKey, i64)>,
    history_from: i64,
    server_failure: Option<Failure>,
}

pub struct Reconciler<'a, T> {
    pub settings: &'a Settings,
    pub scheduler: &'a mut dyn Scheduler,
    pub server: Option<&'a mut Api<T>>,
    /// Closes runs that are older than the queue, too.
    pub force: bool,
}

/// The ledger as it would be with the plan's facts.
#[derive(Default)]
struct Outlook {
    ended: HashSet<RunKey>,
    added: HashSet<RunKey>,
    starts: HashSet<(String, i64)>,
}

impl<T: Transport> Reconciler<'_, T> {
    /// Changes nothing.
    pub fn plan(&mut self, ledger: &Ledger, now: i64) -> Result<Plan> {
        let mut plan = Plan::default();
        // The scheduler's side is repaired even while the server is down.
        let strays = self.compare_with_server(ledger, now, &mut plan).or_else(|error| {
            plan.server_failure = Some(error.downcast()?);
            anyhow::Ok(Vec::new())
        })?;
        let open = ledger.running()?;
        let queue = self.scheduler.queue()?;
        let strays = Vec::from_iter(strays.into_iter().filter(|(key, _)| !queue.has(key)));
        let (gone, unknown) = queue.compare(&open, ledger)?;

        let until = now - HEAD_START;
        let from = ledger.last_success(Topic::History)?.unwrap_or(until);
        // A mark in the future was made before the clock was set back.
        let from = if from > now { until - OVERLAP } else { from };
        let over = || gone.iter().chain(strays.iter().map(|(key, _)| key));
        let sought: BTreeSet<String> = over().map(|key| &key.job).chain(&unknown).cloned().collect();
        let mut found = self.scheduler.ended_between(from, until)?;
        if !sought.is_empty() {
            found.extend(self.scheduler.runs_of(&sought, over().map(|key| key.start).fold(from, i64::min))?);
        }
        // Of a run that is still on its nodes, only a missing start is ours to add. Its end must be read again.
        let put_off = found.iter().filter(|fact| queue.has(fact.key())).filter_map(Fact::end);
        plan.history_from = from.max(put_off.map(|end| end.time).fold(until - OVERLAP, i64::min));
        found.retain(|fact| {
            if fact.end().is_some() { !queue.has(fact.key()) } else { unknown.contains(&fact.key().job) }
        });

        let mut outlook = Outlook::default();
        for fact in self
            .scheduler
            .unread()?
            .into_iter()
            .chain(found)
            .filter(|fact| !self.settings.ignore.covers(fact))
        {
            outlook.take(fact, ledger, &mut plan)?;
        }
        let is_in_view = |key: &RunKey| self.force || key.start >= queue.created;
        let still_open: HashSet<RunKey> = ledger.running()?.into_iter().collect();
        for key in gone.into_iter().filter(|key| still_open.contains(key) && !outlook.ended.contains(key)) {
            let last_pass = ledger.last_success(Topic::Reconciliation)?.unwrap_or(0);
            let later_starts = ledger.starts_of(&key.job)?.into_iter().filter(|&start| start > key.start);
            let end = Ending::vanished(later_starts.fold(last_pass.min(now), i64::min));
            plan.close(is_in_view(&key), Repair::Inferred, Fact::Ended { key, end });
        }
        for (key, job) in strays {
            let fact = Fact::ran(run_of(key.clone(), &job), Some(Ending::vanished(key.start)), true);
            let is_found = outlook.starts.contains(&(key.job.clone(), key.start))
                || ledger.starts_of(&key.job)?.contains(&key.start);
            if !is_found && !self.settings.ignore.covers(&fact) {
                plan.close(is_in_view(&key), Repair::TakenOver, fact);
                plan.ids.push((key, job.job_id));
            }
        }
        Ok(plan)
    }

    /// Plans what has to be sent again, and returns the running jobs that are ours but not in the ledger.
    fn compare_with_server(
        &mut self,
        ledger: &Ledger,
        now: i64,
        plan: &mut Plan,
    ) -> Result<Vec<(RunKey, ServerJob)>> {
        let (Some(server), origin) = (self.server.as_deref_mut(), self.settings.origin) else {
            return Ok(Vec::new());
        };
        let before: HashMap<i64, Delivery> =
            ledger.unfinished()?.into_iter().map(|run| (run.row, run)).collect();
        let running = server.running_jobs()?;
        let listed: HashSet<(i64, i64)> = running.iter().map(|job| (job.job_id, job.start_time)).collect();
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
        for job in running.into_iter().filter(|job| origin.could_have_given(job.job_id)) {
            match ledger.find(job.job_id, job.start_time)? {
                Some(run) if run.sent == Sent::Stop && !before.contains_key(&run.row) => {
                    plan.send_again.push((run.row, Sent::Start));
                    plan.repairs.push((run.key, Repair::StopAgain));
                }
                Some(_) => {}
                // Only the job's metadata shows for sure whose it is.
                None => match server.job(job.row) {
                    Ok(job) => strays.extend(job.key(origin).map(|key| (key, job))),
                    Err(failure @ Failure::Outage(_)) => return Err(failure.into()),
                    Err(failure) => plan.server_failure = Some(failure),
                },
            }
        }
        Ok(strays)
    }
}

impl Queue {
    /// Whether this run is, or may be, the one that the job has on its nodes.
    pub fn has(&self, key: &RunKey) -> bool {
        self.on_nodes.get(&key.job).is_some_and(|start| start.is_none_or(|start| start == key.start))
    }

    /// The open runs that are over, and the jobs on nodes that have no open run.
    fn compare(&self, open: &[RunKey], ledger: &Ledger) -> Result<(Vec<RunKey>, BTreeSet<String>)> {
        let mut gone = Vec::new();
        if self.heals_itself {
            return Ok((gone, BTreeSet::new()));
        }
        for key in open {
            // An owner can edit the start time in the queue, so only the ledger proves a later run.
            let is_over = !self.on_nodes.contains_key(&key.job) || ledger.has_run_after(key)?;
            gone.extend(is_over.then(|| key.clone()));
        }
        let open: HashSet<&String> = open.iter().map(|key| &key.job).collect();
        Ok((gone, self.on_nodes.keys().filter(|job| !open.contains(job)).cloned().collect()))
    }
}

impl Outlook {
    fn take(&mut self, fact: Fact, ledger: &Ledger, plan: &mut Plan) -> Result<()> {
        let (effect, known_as) = ledger.preview(&fact)?;
        let key = known_as.unwrap_or_else(|| fact.key().clone());
        let is_first_ending = fact.end().is_some() && self.ended.insert(key.clone());
        self.starts.insert((key.job.clone(), key.start));
        match effect {
            Effect::Nothing if !self.added.contains(&key) => return Ok(()),
            Effect::Adds if self.added.insert(key.clone()) => plan.repairs.push((key, Repair::Added)),
            Effect::Ends if is_first_ending => plan.repairs.push((key, Repair::Ended)),
            _ => {}
        }
        plan.facts.push(fact);
        Ok(())
    }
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
            .map(|resource| Node { host: resource.hostname.clone(), ..Node::default() })
            .collect(),
        ..Run::default()
    }
}

impl Plan {
    /// For an ending that nothing proves but the run's absence from the queue.
    fn close(&mut self, is_in_view: bool, repair: Repair, fact: Fact) {
        self.repairs.push((fact.key().clone(), if is_in_view { repair } else { Repair::LeftAlone }));
        self.facts.extend(is_in_view.then_some(fact));
    }

    pub fn apply(&self, ledger: &mut Ledger, settings: &Settings, now: i64) -> Result<()> {
        for facts in self.facts.chunks(1000) {
            ledger.record(settings, facts, now)?;
        }
        self.ids.iter().try_for_each(|(key, id)| ledger.mark_started_as(key, *id))?;
        self.send_again.iter().try_for_each(|&(row, sent)| ledger.send_again(row, sent, now))?;
        ledger.note(Topic::History, self.history_from, None)
    }

    /// Fails if a part of the comparison could not be made.
    pub fn completeness(&self) -> Result<()> {
        self.server_failure
            .clone()
            .map_or(Ok(()), Err)
            .context("the server's running jobs were not compared")?;
        let left = self.repairs.iter().filter(|(_, repair)| *repair == Repair::LeftAlone).count();
        ensure!(
            left == 0,
            "{left} running jobs are older than the scheduler's queue; if the old queue is gone for good, run: ccsync reconcile --force"
        );
        Ok(())
    }
}
