//! The running Slurm, as a source of polls.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

use super::{
    bulletin::Bulletin,
    job::{Job, State},
    lister::Lister,
    mirror::{self, Mirror},
    node_facts::NodeFacts,
    poll::QueueView,
    prolog::Notes,
    resizes::Resizes,
    scripts,
    tools::{
        accounting,
        controller::{self, Controller, Release},
        details::{Fetched, Fetcher, Form},
        listing,
    },
};
use crate::{
    config::{Details, Settings},
    model::RunKey,
    scheduler,
    sys::{command::Tools, time},
};

/// How long we go by what we know of Slurm's configuration and its nodes.
const KNOWLEDGE_LIFE: Duration = Duration::from_secs(600);

/// A poll that has taken longer leaves completing jobs to a later one, which shows their ends anyway.
const TIME_FOR_OUTCOMES: Duration = Duration::from_secs(1);

struct Knowledge {
    controller: Controller,
    release: Release,
    fetcher: Fetcher,
    nodes: NodeFacts,
    since: Instant,
}

enum Scripts {
    NotSent,
    /// For a process that polls once.
    AtOnce(scripts::Fetcher),
    /// They are only marked as wanted.
    BesideThePoll,
}

pub struct Live {
    tools: Tools,
    details: Details,
    scripts: Scripts,
    knowledge: Option<Knowledge>,
    lister: Lister,
    resizes: Resizes,
    mirror: Option<Mirror>,
    bulletin: Arc<Bulletin>,
    pub notes: Notes,
    /// Runs that only the hook has seen.
    pub missed: Vec<Job>,
    /// That of the last listing, in a release that has no cheaper way.
    pub unavoidable_cost: Duration,
    poll_began: Instant,
}

impl Live {
    pub fn new(settings: &Settings) -> Self {
        Self {
            tools: settings.tools.clone(),
            details: settings.slurm.details,
            scripts: scripts::Fetcher::new(settings).map_or(Scripts::NotSent, Scripts::AtOnce),
            knowledge: None,
            lister: Lister::default(),
            resizes: Resizes::default(),
            mirror: None,
            bulletin: Arc::default(),
            notes: Notes::new(&settings.state_dir),
            missed: Vec::new(),
            unavoidable_cost: Duration::ZERO,
            poll_began: Instant::now(),
        }
    }

    pub fn for_the_service(settings: &Settings, bulletin: Arc<Bulletin>) -> Self {
        bulletin.announce();
        let mut live = Self {
            bulletin,
            ..Self::new(settings)
        };
        if let Scripts::AtOnce(_) = live.scripts {
            live.scripts = Scripts::BesideThePoll;
        }
        live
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
        let release = controller::client_release(&self.tools)?;
        // The test for JSON can cost a listing of the whole queue, so it is made once for each release.
        let form = match &self.knowledge {
            Some(known) if known.release == release => known.fetcher.form,
            _ => {
                let form = match self.details {
                    Details::Text => Form::Text,
                    Details::Auto => Form::detect(&self.tools, release)?,
                };
                log::info!(
                    "polling cluster {}, with details as {}",
                    controller.cluster,
                    if form == Form::Text { "text" } else { "JSON" }
                );
                form
            }
        };
        self.knowledge = Some(Knowledge {
            controller,
            release,
            fetcher: Fetcher::new(form),
            nodes: NodeFacts::default(),
            since: Instant::now(),
        });
        Ok(())
    }

    /// Also returns the ids of the waiting jobs that it leaves out.
    fn list(&mut self, release: Release) -> Result<(Vec<Job>, Vec<u32>)> {
        if release < mirror::FIRST_RELEASE {
            let began = Instant::now();
            let jobs = self.lister.list(&self.tools)?;
            self.unavoidable_cost = began.elapsed();
            let left_out = if self.lister.has_left_some_out() {
                Vec::from_iter(self.notes.jobs())
            } else {
                Vec::new()
            };
            return Ok((jobs, left_out));
        }
        // If only this form fails, a whole listing still works.
        if let Some(mirror) = &mut self.mirror
            && let Ok(states) =
                listing::states(&self.tools).inspect_err(|cause| log::debug!("poll: {cause:#}"))
        {
            let ask = |scope| listing::ask(&self.tools, scope);
            if let Some(jobs) = mirror.follow(&states, |job| self.notes.shows_a_run_after(job), ask)
            {
                let waiting = states.iter().filter(|(_, state)| *state == State::Waiting);
                return Ok((jobs, waiting.map(|(id, _)| *id).collect()));
            }
        }
        let began = Instant::now();
        let jobs = listing::all_jobs(&self.tools)?;
        self.mirror = Mirror::of(&jobs, began.elapsed());
        Ok((jobs, Vec::new()))
    }

    fn look(&mut self) -> scheduler::Result<(Vec<Job>, i64)> {
        self.refresh()?;
        let known = self
            .knowledge
            .as_ref()
            .ok_or_else(|| anyhow!("Slurm has not answered"))?;
        let release = known.release;
        let has_accounting = known.controller.has_accounting;
        // Before the listing, so that a noted job that it lacks is really over.
        self.notes.read_new(&known.controller.cluster);
        let began = Instant::now();
        let now = time::now();
        self.poll_began = began;
        let (mut jobs, left_out) = self.list(release)?;
        self.resizes.date(&self.tools, &mut jobs);
        if self.mirror.is_some() || self.lister.has_left_some_out() {
            self.bulletin.publish(&jobs, began);
        } else {
            self.bulletin.withdraw();
        }
        self.missed
            .extend(self.notes.compare(&jobs, &left_out, has_accounting));
        if let Some(known) = &mut self.knowledge {
            known.fetcher.forget();
            known.fetcher.patience = self.mirror.as_ref().map(|mirror| mirror.patience);
            for job in &mut self.missed {
                known.nodes.add_to(&self.tools, job);
            }
        }
        Ok((jobs, now))
    }

    fn add_script(&self, job: &mut Job, of_arrays: &mut HashMap<u32, Option<String>>) {
        job.script = match &self.scripts {
            Scripts::NotSent => None,
            Scripts::BesideThePoll => Some(scripts::WANTED.into()),
            Scripts::AtOnce(fetcher) => {
                let of_array = of_arrays.entry(job.array_id.unwrap_or(job.id));
                of_array
                    .or_insert_with(|| fetcher.fetch(&job.id.to_string(), 1))
                    .clone()
            }
        };
    }
}

impl QueueView for Live {
    fn listing(&mut self) -> scheduler::Result<(Vec<Job>, i64)> {
        self.look().inspect_err(|_| self.bulletin.withdraw())
    }

    fn details(&mut self, jobs: &[&Job]) -> Fetched {
        let Some(known) = &mut self.knowledge else {
            return Fetched::new();
        };
        let mut fetched = known.fetcher.fetch(&self.tools, jobs);
        let mut found: Vec<&mut Job> = fetched.values_mut().flatten().flatten().collect();
        if !found.is_empty() {
            // A job may have started since the notes were read, and ended too.
            self.notes.read_new(&known.controller.cluster);
        }
        for job in &mut found {
            self.notes.complete(job);
            known.nodes.add_to(&self.tools, job);
        }
        let mut of_arrays = HashMap::new();
        for job in found.into_iter().filter(|job| job.is_batch) {
            self.add_script(job, &mut of_arrays);
        }
        fetched
    }

    fn outcomes(&mut self, jobs: &[&Job]) -> Vec<Job> {
        if self.poll_began.elapsed() > TIME_FOR_OUTCOMES {
            return Vec::new();
        }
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
                let job = fetched
                    .remove(&listed.id)?
                    .ok()?
                    .filter(|job| job.start == listed.start)?;
                Some(Job {
                    suspension: listed.suspension,
                    ..job
                })
            })
            .collect()
    }

    fn confirm_gone(&mut self, runs: &[RunKey]) -> scheduler::Result<()> {
        Controller::ask(&self.tools)?;
        let mut jobs = listing::all_jobs(&self.tools)?;
        self.resizes.date(&self.tools, &mut jobs);
        let listed: HashSet<RunKey> = jobs
            .iter()
            .filter(|job| job.has_run())
            .map(Job::key)
            .collect();
        if runs.iter().any(|run| listed.contains(run)) {
            return Err(anyhow!("two listings of the queue disagree").into());
        }
        Ok(())
    }

    fn accounted(&mut self, runs: &[RunKey]) -> Option<Result<HashMap<RunKey, Job>>> {
        let known = self
            .knowledge
            .as_mut()
            .filter(|known| known.controller.has_accounting)?;
        let ids = runs.iter().filter_map(|run| run.job.parse().ok()).collect();
        let complete = |mut job: Job| {
            self.notes.complete(&mut job);
            known.nodes.add_to(&self.tools, &mut job);
            (job.key(), job)
        };
        Some(
            accounting::runs_of(&self.tools, &ids)
                .map(|past| past.into_iter().map(complete).collect()),
        )
    }
}
