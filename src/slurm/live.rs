//! The running Slurm, as a source of polls.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

use super::{
    job::Job,
    poll::QueueView,
    tools::{
        accounting, controller,
        controller::Controller,
        details::{Fetched, Fetcher, Form},
        listing,
        listing::Lister,
        nodes,
    },
};
use crate::{
    config::{Details, Settings},
    model::{Cores, Machine, RunKey, Sharing},
    scheduler,
    sys::{command::Tools, text::cut, time},
};

/// How long we go by what we know of Slurm's configuration and its nodes.
const KNOWLEDGE_LIFE: Duration = Duration::from_secs(600);
/// Each script takes a command. A poll that took longer could miss short jobs.
const TIME_FOR_SCRIPTS: Duration = Duration::from_secs(30);

struct Knowledge {
    controller: Controller,
    fetcher: Fetcher,
    since: Instant,
    nodes: HashMap<String, Machine>,
}

pub struct Live {
    tools: Tools,
    details: Details,
    script_limit: usize,
    knowledge: Option<Knowledge>,
    lister: Lister,
    time_for_scripts: Duration,
}

impl Live {
    pub fn new(settings: &Settings) -> Self {
        let slurm = &settings.slurm;
        Self {
            tools: settings.tools.clone(),
            details: slurm.details,
            script_limit: if settings.sends_scripts {
                slurm.script_limit
            } else {
                0
            },
            knowledge: None,
            lister: Lister::default(),
            time_for_scripts: TIME_FOR_SCRIPTS,
        }
    }

    fn refresh(&mut self) -> scheduler::Result<()> {
        if self
            .knowledge
            .as_ref()
            .is_some_and(|known| known.since.elapsed() < KNOWLEDGE_LIFE)
        {
            return Ok(());
        }
        let controller = Controller::ask(&self.tools)?;
        // In 22.05 the test for JSON prints the whole queue, so a form that works is kept.
        let form = match (
            self.details,
            self.knowledge.as_ref().map(|known| known.fetcher.form),
        ) {
            (Details::Text, _) => Form::Text,
            (_, Some(form @ Form::Json(22, _)))
                if controller::client_release(&self.tools)?.0 == 22 =>
            {
                form
            }
            (Details::Auto, _) => Form::detect(&self.tools)?,
        };
        if self
            .knowledge
            .as_ref()
            .is_none_or(|known| known.fetcher.form != form)
        {
            log::info!(
                "polling cluster {}, with details as {}",
                controller.cluster,
                if form == Form::Text { "text" } else { "JSON" }
            );
        }
        self.knowledge = Some(Knowledge {
            controller,
            fetcher: Fetcher::new(form),
            since: Instant::now(),
            nodes: HashMap::new(),
        });
        Ok(())
    }

    fn add_script(&mut self, job: &mut Job, of_arrays: &mut HashMap<u32, Option<String>>) {
        if self.script_limit == 0 || !job.is_batch || self.time_for_scripts.is_zero() {
            return;
        }
        let fetch = || {
            let began = Instant::now();
            // It exits 0 and prints nothing if we may not read the script.
            let script = self
                .tools
                .run(
                    "scontrol",
                    &["write", "batch_script", &job.id.to_string(), "-"],
                )
                .ok();
            self.time_for_scripts = self.time_for_scripts.saturating_sub(began.elapsed());
            if self.time_for_scripts.is_zero() {
                log::warn!("there are too many new jobs in this poll to fetch all their scripts");
            }
            script
                .filter(|script| !script.is_empty())
                .map(|script| cut(&script, self.script_limit).to_owned())
        };
        job.script = of_arrays
            .entry(job.array_id.unwrap_or(job.id))
            .or_insert_with(fetch)
            .clone();
    }
}

impl Knowledge {
    fn add_node_facts(&mut self, tools: &Tools, job: &mut Job) {
        // A job with --exclusive holds all GPUs of its nodes, which its record no longer shows once it has ended.
        let holds_all_gpus = job.sharing == Sharing::Exclusive
            && job.gpu_count(1) > 0
            && job.allocations.iter().all(|node| node.gpus.count() == 0);
        for node in &mut job.allocations {
            if !self.nodes.contains_key(&node.host) {
                let nodes = nodes::ask(tools).inspect_err(|cause| {
                    log::warn!("cannot read the nodes' processors: {cause:#}")
                });
                self.nodes.extend(
                    nodes
                        .into_iter()
                        .flatten()
                        .map(|node| (node.host.clone(), node)),
                );
            }
            let machine = self.nodes.entry(node.host.clone()).or_default();
            node.shape = machine.shape.or(node.shape);
            if holds_all_gpus {
                node.gpus.unnamed += machine.gpus.total as u32;
            }
            // scontrol prints wrong ids, and exits 0, when PrivateData hides the nodes from it.
            if node.shape.is_none() && matches!(node.cores, Some(Cores::Threads(_))) {
                node.cores = None;
            }
        }
    }
}

impl QueueView for Live {
    fn listing(&mut self) -> scheduler::Result<(Vec<Job>, i64)> {
        self.refresh()?;
        let now = time::now();
        let jobs = self.lister.list(&self.tools)?;
        if let Some(known) = &mut self.knowledge {
            known.fetcher.forget();
        }
        self.time_for_scripts = TIME_FOR_SCRIPTS;
        Ok((jobs, now))
    }

    fn details(&mut self, jobs: &[&Job]) -> Fetched {
        let Some(known) = &mut self.knowledge else {
            return Fetched::new();
        };
        let mut fetched = known.fetcher.fetch(&self.tools, jobs);
        let mut found: Vec<&mut Job> = fetched.values_mut().flatten().flatten().collect();
        for job in &mut found {
            known.add_node_facts(&self.tools, job);
        }
        let mut of_arrays = HashMap::new();
        for job in found {
            self.add_script(job, &mut of_arrays);
        }
        fetched
    }

    fn outcomes(&mut self, jobs: &[&Job]) -> Vec<Job> {
        let Some(known) = self
            .knowledge
            .as_mut()
            .filter(|known| known.fetcher.form.shows_outcomes())
        else {
            return Vec::new();
        };
        let mut fetched = known.fetcher.fetch(&self.tools, jobs);
        jobs.iter()
            .filter_map(|listed| {
                fetched
                    .remove(&listed.id)?
                    .ok()?
                    .filter(|job| job.start == listed.start)
            })
            .collect()
    }

    fn confirm_gone(&mut self, runs: &[RunKey]) -> scheduler::Result<()> {
        Controller::ask(&self.tools)?;
        let listed: HashSet<RunKey> = listing::all_jobs(&self.tools)?
            .iter()
            .filter(|job| job.has_run())
            .map(Job::key)
            .collect();
        if runs.iter().any(|run| listed.contains(run)) {
            return Err(anyhow!("two listings of the queue disagree").into());
        }
        Ok(())
    }

    fn endings(&mut self, runs: &[RunKey]) -> Option<Result<HashMap<RunKey, Job>>> {
        if !self.knowledge.as_ref()?.controller.has_accounting {
            return None;
        }
        let past = accounting::runs_of(
            &self.tools,
            &runs.iter().filter_map(|run| run.job.parse().ok()).collect(),
        );
        Some(past.map(|past| {
            past.into_iter()
                .filter(|job| job.ending().is_some())
                .map(|job| (job.key(), job))
                .collect()
        }))
    }
}
