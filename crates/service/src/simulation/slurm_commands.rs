//! Slurm's commands for the simulation. They fail, are slow, and end the intake at any point.

use std::{
    collections::{BTreeSet, HashSet},
    panic::{self, AssertUnwindSafe},
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use base::model::Lack;
use fastrand::Rng;
use ledger::{Ledger, Selection, scheduler};
use slurm::{
    job::{Job, State},
    prolog::Note,
    script_request::{ScriptRequest, Scripts},
    source::{Setup, Slurm},
    tools::{
        details::Fetched,
        listing::{Brief, Scope},
    },
};

use super::{
    network::Crash,
    slurm::{Controller, MIN_JOB_AGE},
};

type RunId = (u32, i64);

#[derive(Default)]
pub struct Commands {
    pub controller: Controller,
    random: Option<Rng>,
    notes_read: HashSet<RunId>,
    /// The runs that lacked nothing when the step began, and for which nothing may be asked.
    have_details: HashSet<RunId>,
    listed: Vec<RunId>,
    is_listing_over: bool,
}

fn id_of(note: &Note) -> RunId {
    (note.job, note.readings[0].start)
}

impl Commands {
    pub fn begin(&mut self, controller: Controller, ledger: &Ledger, random: Rng) {
        let mut entries = ledger.list(Selection::All).unwrap();
        let lacks_details = |row| {
            ledger
                .holds_of(row)
                .unwrap()
                .iter()
                .any(|hold| hold.lack == Lack::Details)
        };
        entries.retain(|entry| !lacks_details(entry.row));
        let ids = entries
            .iter()
            .map(|entry| (entry.run.key.job.parse().unwrap(), entry.run.key.start));
        self.have_details = ids.collect();
        self.controller = controller;
        self.random = Some(random);
        self.listed.clear();
        self.is_listing_over = false;
    }

    pub fn surviving<T>(work: impl FnOnce() -> T) -> Option<T> {
        match panic::catch_unwind(AssertUnwindSafe(work)) {
            Ok(result) => Some(result),
            Err(cause) if cause.is::<Crash>() => None,
            Err(cause) => panic::resume_unwind(cause),
        }
    }

    /// Those of a listing that the intake has had whole.
    pub fn shown(&self) -> impl Iterator<Item = RunId> {
        self.listed.iter().copied().filter(|_| self.is_listing_over)
    }

    fn one_in(&mut self, cases: u8) -> bool {
        self.random.as_mut().unwrap().u8(0..cases) == 0
    }

    fn may_crash(&mut self) {
        if self.one_in(25) {
            panic::resume_unwind(Box::new(Crash));
        }
    }

    fn call(&mut self) -> Result<()> {
        self.may_crash();
        let failing = &mut self.controller.failing_calls;
        let works = *failing == 0;
        *failing = failing.saturating_sub(1);
        ensure!(works, "it has failed");
        Ok(())
    }

    fn after_the_listing(&mut self) {
        self.is_listing_over |= self.controller.failing_calls == 0;
        self.may_crash();
    }

    fn rows(&self, scope: Scope) -> Vec<Job> {
        let is_merged =
            |job: &Job| job.state == State::Waiting && job.restarts > 0 && job.array_id.is_some();
        let jobs = self.controller.listed().filter(|job| match scope {
            _ if self.controller.is_blank => false,
            Scope::All => !is_merged(job),
            Scope::EveryTask => true,
            Scope::One(id) | Scope::NewRun(id) => job.id == id,
        });
        let row = |job: &Job| Job {
            account: String::new(),
            is_batch: false,
            lacks_details: true,
            ..job.clone()
        };
        jobs.map(row).collect()
    }
}

impl Slurm for Commands {
    fn begin_poll(&mut self) -> scheduler::Result<Setup> {
        let controller = &self.controller;
        Ok(Setup {
            time: controller.now,
            has_accounting: controller.has_accounting,
            long_queue: controller.long_queue,
            lists_states: controller.lists_states,
            min_job_age: MIN_JOB_AGE as u64,
            ..Setup::default()
        })
    }

    fn list(&mut self, scope: Scope) -> Result<Vec<Job>> {
        self.call().inspect_err(|_| self.listed.clear())?;
        let rows = self.rows(scope);
        let runs = rows.iter().filter(|job| job.has_run());
        self.listed.extend(runs.map(|job| (job.id, job.start)));
        Ok(rows)
    }

    fn look_again(&mut self) -> scheduler::Result<Vec<Job>> {
        self.after_the_listing();
        self.call()?;
        Ok(self.rows(Scope::EveryTask))
    }

    fn states(&mut self) -> Result<Vec<Brief>> {
        self.call()?;
        let rows = self.rows(Scope::All);
        let brief = |job: &Job| Brief {
            id: job.id,
            state: job.state,
            names_an_array: job.array_id == Some(job.id),
        };
        Ok(rows.iter().map(brief).collect())
    }

    fn details(&mut self, jobs: &[&Job], _: Option<Duration>) -> Fetched {
        self.after_the_listing();
        let mut fetched = Fetched::new();
        for listed in jobs {
            assert!(
                !self.have_details.contains(&(listed.id, listed.start)),
                "asked again for {listed:?}"
            );
            let job = self
                .controller
                .listed()
                .find(|job| job.id == listed.id)
                .cloned();
            let fails = self.controller.has_accounting && self.one_in(5);
            fetched.insert(
                listed.id,
                if fails {
                    Err(anyhow!("timed out"))
                } else {
                    Ok(job)
                },
            );
        }
        fetched
    }

    fn accounted(&mut self, ids: &BTreeSet<u32>) -> Result<Vec<Job>> {
        self.after_the_listing();
        let running = self
            .controller
            .jobs
            .iter()
            .filter(|job| job.state == State::Running);
        let runs = self.controller.accounted().iter().chain(running);
        Ok(runs.filter(|job| ids.contains(&job.id)).cloned().collect())
    }

    fn new_notes(&mut self) -> Vec<Note> {
        let notes = self.controller.notes.iter();
        notes
            .filter(|note| self.notes_read.insert(id_of(note)))
            .cloned()
            .collect()
    }

    fn delete_note(&mut self, note: &Note) {
        self.may_crash();
        self.controller
            .notes
            .retain(|other| id_of(other) != id_of(note));
    }

    fn scripts(&mut self, mut requests: Vec<ScriptRequest>, _: Duration) -> Scripts {
        self.after_the_listing();
        requests.retain(|_| !self.one_in(3));
        let script = |request: ScriptRequest| (request.owner, Some("#!/bin/sh".into()));
        requests.into_iter().map(script).collect()
    }
}
