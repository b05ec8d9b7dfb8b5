//! The running Slurm, as a source of polls.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use base::{
    config::{Details, HostNames, Settings},
    model::Run,
    sys::{
        command::Tools,
        time::{self, Lately},
    },
};
use ledger::scheduler;

use super::{Brief, Fetched, Job, Note, Scope, ScriptRequest, Scripts, Setup, Slurm, Steps};
use crate::{
    enrich::{node_facts::NodeFacts, scripts::Workers},
    prolog::Folder,
    tools::{
        accounting,
        controller::{self, Controller, Release},
        details::{self, Fetcher, Form},
        listing,
    },
};

/// How long we go by what we know of Slurm's configuration and its nodes.
const KNOWLEDGE_LIFE: Duration = Duration::from_secs(600);
/// A shorter queue costs the controller under 20 ms, and a listing also shows what states cannot.
const LONG_QUEUE: usize = 2000;

pub struct Live {
    tools: Tools,
    details: Details,
    asks_for_steps: bool,
    host_names: HostNames,
    controller: Controller,
    release: Option<Release>,
    learned: Lately,
    fetcher: Fetcher,
    nodes: NodeFacts,
    notes: Folder,
    may_delete_notes: bool,
    scripts: Workers,
}

impl Live {
    pub fn new(settings: &Settings) -> Self {
        Self {
            tools: settings.tools.clone(),
            details: settings.slurm.details,
            asks_for_steps: settings.slurm.asks_for_steps,
            host_names: settings.host_names,
            controller: Controller::default(),
            release: None,
            learned: Lately::default(),
            fetcher: Fetcher::default(),
            nodes: NodeFacts::default(),
            notes: Folder::new(&settings.state_dir),
            may_delete_notes: true,
            scripts: Workers::new(settings),
        }
    }

    /// For polls whose findings may never reach the site's ledger.
    pub fn as_an_onlooker(settings: &Settings) -> Self {
        Self {
            may_delete_notes: false,
            ..Self::new(settings)
        }
    }

    fn learn(&mut self) -> scheduler::Result<()> {
        self.controller = Controller::ask(&self.tools)?;
        let release = controller::client_release(&self.tools)?;
        // The test for JSON can cost a listing of the whole queue, so it is made once for each release.
        if self.release != Some(release) {
            let form = match self.details {
                Details::Text => Form::Text,
                Details::Auto => Form::detect(&self.tools, release)?,
            };
            let cluster = &self.controller.cluster;
            let name = if form == Form::Text { "text" } else { "JSON" };
            log::info!("polling cluster {cluster}, with details as {name}");
            self.fetcher.form = form;
            self.release = Some(release);
        }
        self.nodes = NodeFacts::default();
        self.learned = Lately::now();
        Ok(())
    }
}

impl Slurm for Live {
    fn begin_poll(&mut self) -> scheduler::Result<Setup> {
        if !self.learned.is_within(KNOWLEDGE_LIFE) {
            self.learn()?;
        }
        self.fetcher.forget();
        if self.host_names == HostNames::OfTheOs {
            self.nodes.doubt_names();
        }
        Ok(Setup {
            time: time::now(),
            has_accounting: self.controller.has_accounting,
            tells_usage: self.controller.has_accounting && self.asks_for_steps,
            long_queue: LONG_QUEUE,
            // For states, squeue asks this machine's controller whichever cluster is named.
            lists_states: self.release >= Some(listing::FIRST_RELEASE_WITH_STATES)
                && !self.tools.has_option("--clusters"),
            shows_outcomes: matches!(self.fetcher.form, Form::Json(_)),
            grace: self.controller.grace,
            min_job_age: self.controller.min_job_age,
        })
    }

    fn list(&mut self, scope: Scope) -> Result<Vec<Job>> {
        if let Scope::NewRun(id) = scope
            && let Some(job) = self.fetcher.list_from_details(&self.tools, id)
        {
            return Ok(vec![job]);
        }
        listing::ask(&self.tools, scope)
    }

    fn look_again(&mut self) -> scheduler::Result<Vec<Job>> {
        Controller::ask(&self.tools)?;
        Ok(self.list(Scope::EveryTask)?)
    }

    fn states(&mut self) -> Result<Vec<Brief>> {
        listing::states(&self.tools)
    }

    fn start_of_present_size(&mut self, job: &Job) -> Option<i64> {
        details::start_of_present_size(&self.tools, job)
    }

    fn details(&mut self, jobs: &[&Job], patience: Option<Duration>) -> Fetched {
        self.fetcher.fetch(&self.tools, jobs, patience)
    }

    fn accounted(&mut self, ids: &BTreeSet<u32>) -> Result<Vec<Job>> {
        accounting::runs_of(&self.tools, ids)
    }

    fn steps(&mut self, runs: &[&Run]) -> Result<Steps> {
        Steps::ask(&self.tools, runs, self.release.unwrap_or(Release(0, 0, 0)))
    }

    fn add_node_facts(&mut self, job: &mut Job) {
        self.nodes.add_to(&self.tools, job);
    }

    fn new_notes(&mut self) -> Vec<Note> {
        self.notes.read_new(&self.controller.cluster)
    }

    fn delete_note(&mut self, note: &Note) {
        if self.may_delete_notes {
            self.notes.delete(note);
        }
    }

    fn scripts(&mut self, requests: Vec<ScriptRequest>, patience: Duration) -> Scripts {
        self.scripts.fetch(requests, patience)
    }
}
