//! A Slurm that requeues, forgets ended jobs, fails polls, and may have accounting.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, anyhow};
use fastrand::Rng;

use super::{Truth, World};
use crate::{
    config::Settings,
    ledger::{Ledger, Topic},
    model::{Binding, Fact, Origin, Outcome, RunKey},
    scheduler,
    scheduler::{Queue, Runs, ServiceState},
    slurm::{
        job::{Job, State},
        poll::{Poller, QueueView},
        record::RecordRules,
    },
};

const MIN_JOB_AGE: i64 = 300;

#[derive(Default)]
pub struct Cluster {
    name: &'static str,
    has_accounting: bool,
    jobs: Vec<Job>,
    /// Every run that has ended.
    past: Vec<Job>,
    /// A job that took long to clean up stays listed until the next purge.
    just_cleaned: u32,
    now: i64,
    failing_calls: u8,
    poller: Option<Poller>,
}

impl Cluster {
    pub fn new(name: &'static str, random: &mut Rng) -> Self {
        let job = |id| Job {
            id,
            user: "ann".into(),
            time_limit: 10_000_000,
            ..Job::default()
        };
        Self {
            name,
            has_accounting: random.bool(),
            jobs: (1..random.u32(2..5)).map(job).collect(),
            ..Self::default()
        }
    }

    fn listed(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(|job| {
            job.ending()
                .is_none_or(|end| self.now - end.time < MIN_JOB_AGE || self.just_cleaned == job.id)
        })
    }

    fn call(&mut self) -> scheduler::Result<()> {
        if self.failing_calls > 0 {
            self.failing_calls -= 1;
            return Err(anyhow!("{} more calls will fail", self.failing_calls).into());
        }
        Ok(())
    }

    fn past_runs(&self, wanted: impl Fn(&Job) -> bool) -> Vec<Fact> {
        let jobs = self
            .past
            .iter()
            .filter(|job| self.has_accounting && wanted(job));
        jobs.map(|job| {
            Fact::ran(
                job.run(&RecordRules::default()).unwrap(),
                job.ending(),
                true,
            )
        })
        .collect()
    }
}

impl World for Cluster {
    fn origin(&self) -> Origin {
        Origin::Slurm
    }

    fn advance(&mut self, random: &mut Rng, now: i64) -> bool {
        self.now = now;
        let Some(job) = random.choice(Vec::from_iter(
            self.jobs.iter_mut().filter(|job| job.ending().is_none()),
        )) else {
            return false;
        };
        let last = self.past.iter().rfind(|past| past.id == job.id);
        match job.state {
            // Slurm keeps a requeued job waiting for some seconds.
            State::Waiting if last.is_some_and(|last| last.end >= now) => {}
            State::Waiting => {
                (job.state, job.start, job.end) = (State::Running, now, now + job.time_limit);
                (job.node_list, job.cpus) = ("n01".into(), random.u32(1..100));
            }
            State::Completing if last.is_some_and(|last| last.restarts == job.restarts) => {
                (self.just_cleaned, *job) = (job.id, last.unwrap().clone())
            }
            State::Completing => {
                (job.state, job.completing, job.node_list) = (State::Waiting, false, String::new())
            }
            _ => {
                let is_requeued = job.restarts < 3 && random.bool();
                let outcomes = [
                    Outcome::Completed,
                    Outcome::Failed,
                    Outcome::Cancelled,
                    Outcome::Timeout,
                    Outcome::NodeFail,
                ];
                let outcome = if is_requeued && !self.has_accounting {
                    Outcome::Preempted
                } else {
                    random.choice(outcomes).unwrap()
                };
                self.past.push(Job {
                    state: State::Ended(outcome),
                    end: now,
                    ..job.clone()
                });
                (job.state, job.completing, job.end) = (State::Completing, true, now);
                if is_requeued {
                    (job.restarts, job.submit, job.start, job.end) =
                        (job.restarts + 1, now, now + 10, now + 10 + job.time_limit);
                }
            }
        }
        true
    }

    fn take_in(&mut self, ledger: &mut Ledger, settings: &Settings, now: i64) {
        self.now = now;
        let mut poller = self
            .poller
            .take()
            .unwrap_or_else(|| Poller::new(RecordRules::default(), ledger).unwrap());
        if poller
            .poll(self, &mut |facts| {
                ledger.record(settings, facts, now).map(drop)
            })
            .is_ok()
        {
            ledger.note(Topic::Intake, now, None).unwrap();
        }
        self.poller = Some(poller);
    }

    fn restart_bridge(&mut self) {
        self.poller = None;
    }

    fn mishap(&mut self, random: &mut Rng, _: i64) {
        self.failing_calls = if self.has_accounting {
            random.u8(1..3)
        } else {
            0
        };
    }

    fn has_history(&self) -> bool {
        self.has_accounting
    }

    fn truth(&self) -> Vec<Truth> {
        let truth = |job: &Job| Truth {
            job: job.id.to_string(),
            start: job.start,
            stop: job.end,
            cpus: job.cpus,
            outcome: job.ending().unwrap().outcome,
        };
        self.past.iter().map(truth).collect()
    }
}

impl QueueView for Cluster {
    fn listing(&mut self) -> scheduler::Result<(Vec<Job>, i64)> {
        self.call()
            .map(|()| (self.listed().cloned().collect(), self.now))
    }

    fn details(&mut self, jobs: &[&Job]) -> HashMap<u32, Result<Option<Job>>> {
        let fails = |job: &Job| self.has_accounting && (self.now + i64::from(job.id)) % 5 == 0;
        jobs.iter()
            .map(|&job| {
                (
                    job.id,
                    if fails(job) {
                        Err(anyhow!("timed out"))
                    } else {
                        Ok(Some(job.clone()))
                    },
                )
            })
            .collect()
    }

    fn outcomes(&mut self, _: &[&Job]) -> Vec<Job> {
        Vec::new()
    }

    fn confirm_gone(&mut self, _: &[RunKey]) -> scheduler::Result<()> {
        self.call()
    }

    fn accounted(&mut self, _: &[RunKey]) -> Option<Result<HashMap<RunKey, Job>>> {
        self.has_accounting.then(|| {
            Ok(self
                .past
                .iter()
                .map(|job| (job.key(), job.clone()))
                .collect())
        })
    }
}

impl Runs for Cluster {
    fn source(&self) -> scheduler::Result<String> {
        Ok(self.name.into())
    }

    fn queue(&self) -> scheduler::Result<Queue> {
        let on_nodes = self
            .listed()
            .filter(|job| !job.node_list.is_empty())
            .map(|job| (job.id.to_string(), Some(job.start)));
        Ok(Queue {
            on_nodes: on_nodes.collect(),
            created: 0,
            heals_itself: true,
        })
    }

    fn unrecorded(&self, _: &Ledger, _: ServiceState) -> scheduler::Result<Vec<Fact>> {
        Ok(Vec::new())
    }

    fn ended_between(&self, _: &Binding, from: i64, until: i64) -> scheduler::Result<Vec<Fact>> {
        Ok(self.past_runs(|job| (from..until).contains(&job.end)))
    }

    fn runs_of(
        &self,
        _: &Binding,
        jobs: &BTreeSet<String>,
        since: i64,
    ) -> scheduler::Result<Vec<Fact>> {
        Ok(self.past_runs(|job| jobs.contains(&job.id.to_string()) && job.start >= since))
    }
}
