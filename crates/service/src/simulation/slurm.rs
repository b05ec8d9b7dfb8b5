//! A Slurm that requeues, forgets ended jobs, fails polls, and may have accounting, a hook and a long queue.

use std::{collections::BTreeSet, mem};

use base::{
    config::Settings,
    model::{Binding, Fact, Origin, Outcome},
};
use fastrand::Rng;
use ledger::{
    Ledger, Topic,
    scheduler::{self, HistoryState, Queue, RunRecorder, Runs, ServiceState},
};
use slurm::{
    intake::Poller,
    job::{Job, State},
    prolog::Note,
    record::RecordRules,
};

use super::{Truth, World, slurm_commands::Commands};

pub const MIN_JOB_AGE: i64 = 300;
const PURGE_INTERVAL: i64 = 60;

/// What Slurm's commands answer from.
#[derive(Clone, Default)]
pub struct Controller {
    pub has_accounting: bool,
    pub has_hook: bool,
    pub long_queue: usize,
    pub lists_states: bool,
    pub jobs: Vec<Job>,
    /// Every run that has ended.
    pub past: Vec<Job>,
    pub notes: Vec<Note>,
    /// A job that took long to clean up stays listed until the purge at this time.
    just_cleaned: (u32, i64),
    pub now: i64,
    pub failing_calls: u8,
    /// Up to `late_until`, accounting has only so many of the past runs.
    heard: usize,
    late_until: i64,
    /// The next poll finds the queue empty.
    pub is_blank: bool,
}

impl Controller {
    pub fn accounted(&self) -> &[Job] {
        if self.now < self.late_until {
            &self.past[..self.heard]
        } else {
            &self.past
        }
    }

    pub fn listed(&self) -> impl Iterator<Item = &Job> {
        let (cleaned, next_purge) = self.just_cleaned;
        self.jobs.iter().filter(move |job| {
            let awaits_the_purge = job.id == cleaned && self.now < next_purge;
            job.ending()
                .is_none_or(|end| self.now - end.time < MIN_JOB_AGE || awaits_the_purge)
        })
    }
}

pub struct Cluster {
    name: &'static str,
    pub slurm: Controller,
    poller: Option<Poller<Commands>>,
    random: Rng,
    was_blank: bool,
    /// By job and start, the runs that a listing has shown.
    pub shown: BTreeSet<(u32, i64)>,
}

impl Cluster {
    pub fn new(name: &'static str, random: &mut Rng) -> Self {
        let job = |id| Job {
            id,
            user: "ann".into(),
            account: "bio".into(),
            is_batch: true,
            array_id: Some(1).filter(|_| id < 3),
            time_limit: 10_000_000,
            ..Job::default()
        };
        let slurm = Controller {
            has_accounting: random.bool(),
            has_hook: random.bool(),
            long_queue: random.choice([1, 99]).unwrap(),
            lists_states: random.bool(),
            jobs: (1..random.u32(2..5)).map(job).collect(),
            ..Controller::default()
        };
        Self {
            name,
            slurm,
            poller: None,
            was_blank: false,
            random: random.fork(),
            shown: BTreeSet::new(),
        }
    }

    /// One step of the intake, which may die at any command. False if it has.
    pub fn poll(&mut self, ledger: &mut Ledger, settings: &Settings, now: i64) -> bool {
        self.slurm.now = now;
        let new_poller = || Poller::new(Commands::default(), settings, ledger).unwrap();
        let mut poller = self.poller.take().unwrap_or_else(new_poller);
        poller
            .slurm
            .begin(self.slurm.clone(), ledger, self.random.fork());
        let mut recorder = RunRecorder {
            clock: &|| now,
            ..RunRecorder::new(ledger, settings)
        };
        let polled = Commands::surviving(|| poller.step(&mut recorder, Default::default()));
        self.slurm = poller.slurm.controller.clone();
        self.shown.extend(poller.slurm.shown());
        if let Some(Ok(_)) = polled {
            ledger.note(Topic::Intake, now, None).unwrap();
        }
        self.poller = polled.map(|_| poller);
        self.poller.is_some()
    }

    fn past_runs(&self, wanted: impl Fn(&Job) -> bool) -> Vec<Fact> {
        let jobs = self
            .slurm
            .accounted()
            .iter()
            .filter(|job| self.slurm.has_accounting && wanted(job));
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
        self.slurm.now = now;
        let Some(job) = random.choice(Vec::from_iter(
            self.slurm
                .jobs
                .iter_mut()
                .filter(|job| job.ending().is_none()),
        )) else {
            return false;
        };
        let last = self.slurm.past.iter().rfind(|past| past.id == job.id);
        match job.state {
            // Slurm keeps a requeued job waiting for some seconds.
            State::Waiting if last.is_some_and(|last| last.end >= now) => {}
            State::Waiting => {
                (job.state, job.start, job.end) = (State::Running, now, now + job.time_limit);
                (job.node_list, job.cpus) = ("n01".into(), random.u32(1..100));
                if self.slurm.has_hook {
                    self.slurm.notes.push(Note {
                        file: Default::default(),
                        job: job.id,
                        readings: vec![job.clone()],
                        is_superseded: false,
                    });
                }
            }
            State::Completing if last.is_some_and(|last| last.restarts == job.restarts) => {
                self.slurm.just_cleaned = (job.id, now + PURGE_INTERVAL);
                *job = last.unwrap().clone();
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
                let outcome = if is_requeued && !self.slurm.has_accounting {
                    Outcome::Preempted
                } else {
                    random.choice(outcomes).unwrap()
                };
                self.slurm.past.push(Job {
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
        while !self.poll(ledger, settings, now) {}
        if mem::take(&mut self.slurm.is_blank) && !self.slurm.has_accounting {
            self.was_blank = true;
            self.take_in(ledger, settings, now);
        }
    }

    fn restart_bridge(&mut self) {
        self.poller = None;
    }

    fn mishap(&mut self, random: &mut Rng, now: i64) {
        let slurm = &mut self.slurm;
        match random.u8(0..3) {
            0 if slurm.has_accounting => slurm.failing_calls = random.u8(1..3),
            1 if slurm.has_accounting && now >= slurm.late_until => {
                slurm.heard = slurm.past.len();
                slurm.late_until = now + random.choice([75, 1000]).unwrap();
            }
            _ => slurm.is_blank = true,
        }
    }

    fn has_history(&self) -> bool {
        self.slurm.has_accounting
    }

    fn can_do_without_the_ledger(&self) -> bool {
        true
    }

    /// Slurm forgets at once that a job has run before its requeue.
    fn has_hidden(&self, run: &Truth) -> bool {
        self.was_blank && !self.slurm.has_accounting && run.outcome == Outcome::Preempted
    }

    fn truth(&self) -> Vec<Truth> {
        let truth = |job: &Job| Truth {
            job: job.id.to_string(),
            start: job.start,
            stop: job.end,
            cpus: job.cpus,
            outcome: job.ending().unwrap().outcome,
        };
        self.slurm.past.iter().map(truth).collect()
    }
}

impl Runs for Cluster {
    fn source(&self) -> scheduler::Result<String> {
        Ok(self.name.into())
    }

    fn queue(&self) -> scheduler::Result<Queue> {
        let on_nodes = self
            .slurm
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

    fn history_state(&self) -> scheduler::Result<HistoryState> {
        Ok(match self.slurm.has_accounting {
            false => HistoryState::Missing,
            true if self.slurm.accounted().len() < self.slurm.past.len() => {
                HistoryState::Behind("it is late".into())
            }
            true => HistoryState::WholeSince(0),
        })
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
