//! Asks Slurm and its accounting, for reconciliation, back-fill and the node reports.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};

use crate::{
    config::toml_file::Config,
    ledger::Ledger,
    model::{Fact, Machine, hostlist},
    scheduler::{Queue, Runs, Scheduler},
    slurm::{
        job::{Job, State},
        live::Live,
        poll::Poller,
        record::Rules,
        tools::{accounting, controller::Controller, listing, nodes},
    },
    sys::command::Tools,
};

pub struct Cluster {
    tools: Tools,
    rules: Rules,
    unread: Vec<Fact>,
}

impl Cluster {
    pub fn new(config: &Config) -> Self {
        Self {
            tools: config.settings.tools.clone(),
            rules: config.rules.clone(),
            unread: Vec::new(),
        }
    }

    /// For a time when no `slurm-sync` is running: makes the poll that it would make.
    pub fn with_own_poll(config: &Config, ledger: &Ledger) -> Result<Self> {
        let mut unread = Vec::new();
        Poller::new(config.rules.clone(), ledger)?
            .impatient()
            .poll(&mut Live::new(config), |facts| {
                unread.extend_from_slice(facts);
                Ok(())
            })?;
        Ok(Self {
            unread,
            ..Self::new(config)
        })
    }

    fn ask_accounting(&self, ask: impl FnOnce(&Tools) -> Result<Vec<Job>>) -> Result<Vec<Fact>> {
        let jobs = if Controller::ask(&self.tools)?.has_accounting {
            ask(&self.tools)?
        } else {
            Vec::new()
        };
        let fact = |job: &Job| {
            let run = job
                .run(&self.rules)
                .inspect_err(|cause| log::error!("job {} cannot be recorded: {cause:#}", job.id));
            Some(Fact::ran(run.ok()?, Some(job.ending()?), true))
        };
        Ok(jobs.iter().filter_map(fact).collect())
    }
}

impl Runs for Cluster {
    fn queue(&mut self) -> Result<Queue> {
        Controller::ask(&self.tools)?;
        let on_nodes = listing::all_jobs(&self.tools)?
            .into_iter()
            .filter(|job| !job.node_list.is_empty());
        Ok(Queue {
            on_nodes: on_nodes
                .map(|job| (job.id.to_string(), Some(job.start)))
                .collect(),
            created: 0,
            heals_itself: true,
        })
    }

    fn unread(&mut self) -> Result<Vec<Fact>> {
        Ok(std::mem::take(&mut self.unread))
    }

    fn ended_between(&mut self, from: i64, until: i64) -> Result<Vec<Fact>> {
        self.ask_accounting(|tools| accounting::ended_between(tools, from, until))
    }

    fn runs_of(&mut self, jobs: &BTreeSet<String>, since: i64) -> Result<Vec<Fact>> {
        let mut facts = self.ask_accounting(|tools| {
            accounting::runs_of(
                tools,
                &jobs.iter().filter_map(|job| job.parse().ok()).collect(),
            )
        })?;
        facts.retain(|fact| fact.key().start >= since);
        Ok(facts)
    }
}

impl Scheduler for Cluster {
    fn check_history(&mut self) -> Result<()> {
        ensure!(
            Controller::ask(&self.tools)?.has_accounting,
            "Slurm has no slurmdbd here, and forgets a job after MinJobAge"
        );
        Ok(())
    }

    fn machines(&mut self) -> Result<Vec<Machine>> {
        let mut machines = nodes::ask(&self.tools)?;
        let mut jobs: HashMap<String, u32> = HashMap::new();
        for job in listing::started_jobs(&self.tools)?
            .iter()
            .filter(|job| job.state == State::Running)
        {
            hostlist::expand(&job.node_list)?
                .into_iter()
                .for_each(|host| *jobs.entry(host).or_default() += 1);
        }
        machines
            .iter_mut()
            .for_each(|machine| machine.jobs = jobs.get(&machine.host).copied().unwrap_or(0));
        Ok(machines)
    }
}
