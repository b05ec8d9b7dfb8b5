//! The Slurm cluster of this machine, asked through Slurm's own commands.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use anyhow::anyhow;

use super::{
    checks::ClusterChecks,
    enrich::{node_facts::NodeFacts, notes::Notes},
    intake::{Poller, Polling},
    job::{Job, State},
    prolog::Folder,
    queue::{Bulletin, Resizes},
    record::RecordRules,
    source::Live,
    tools::{
        accounting,
        controller::Controller,
        details::{self, Fetcher, Form},
        listing::{self, Scope},
        nodes, search,
        steps::{self, Steps},
    },
    unit::Unit,
};
use crate::{
    config::{HostNames, Settings},
    hardware::topology::Topology,
    ledger::{Entry, Ledger, Selection},
    model::{Binding, Fact, Machine, WrittenId, hostlist},
    scheduler::{
        Book, Checks, Error, Flaw, GpuIds, Intake, MOST_JOBS_SOUGHT, Queue, Result, Runs,
        Scheduler, ServiceState, Sighting,
    },
    sys::command::Tools,
};

pub struct Cluster {
    settings: Settings,
    rules: RecordRules,
    bulletin: Arc<Bulletin>,
}

impl Cluster {
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            rules: RecordRules::new(settings),
            bulletin: Arc::default(),
        }
    }

    fn tools(&self) -> &Tools {
        &self.settings.tools
    }

    fn has_accounting(&self) -> Result<bool> {
        Ok(Controller::ask(self.tools())?.has_accounting)
    }

    fn list(&self, scope: Scope) -> Result<Vec<Job>> {
        let mut jobs = listing::ask(self.tools(), scope)?;
        Resizes::default().date(&mut jobs, |job| {
            details::start_of_present_size(self.tools(), job)
        });
        Ok(jobs)
    }

    /// Those of the next poll, where the queue is long.
    fn jobs(&self) -> Result<Arc<Vec<Job>>> {
        match self.bulletin.next() {
            Some(jobs) => Ok(jobs),
            None => self.list(Scope::All).map(Arc::new),
        }
    }

    fn ended_runs(&self, binding: &Binding, jobs: Vec<Job>) -> Vec<Fact> {
        let mut notes = Notes::default();
        if !jobs.is_empty() {
            let mut folder = Folder::new(&self.settings.state_dir);
            notes.add(folder.read_new(binding.source().unwrap_or_default()), 0);
        }
        let mut nodes = NodeFacts::default();
        let mut facts = Vec::new();
        for mut job in jobs {
            let Some(end) = job.ending() else { continue };
            notes.complete(&mut job);
            nodes.add_to(self.tools(), &mut job);
            match job.run(&self.rules) {
                Ok(run) => facts.push(Fact::ran(run, Some(end), true).with(job.epilogue())),
                Err(cause) => log::error!("job {} cannot be recorded: {cause:#}", job.id),
            }
        }
        facts
    }

    fn run_in_the_queue(&self, id: u32) -> Result<Option<Fact>> {
        let jobs = self.list(Scope::One(id))?;
        let Some(listed) = jobs.into_iter().find(|job| job.id == id && job.has_run()) else {
            return Ok(None);
        };
        let job = Fetcher::new(Form::Text)
            .fetch(self.tools(), &[&listed], None)
            .remove(&id)
            .and_then(|details| details.ok()?)
            .unwrap_or(listed);
        Ok(Some(
            Fact::ran(job.run(&self.rules)?, job.ending(), true).with(job.epilogue()),
        ))
    }

    /// The name for a cluster that was given none.
    pub fn default_name(&self) -> Result<String> {
        match &self.settings.topology {
            Some(path) => Ok(Topology::read(path).map_err(Error::Misconfigured)?.cluster),
            None => Ok(Controller::ask(self.tools())?.cluster),
        }
    }
}

impl Runs for Cluster {
    fn source(&self) -> Result<String> {
        Ok(Controller::ask(self.tools())?.cluster)
    }

    fn queue(&self) -> Result<Queue> {
        Controller::ask(self.tools())?;
        let jobs = self.jobs()?;
        let on_nodes = jobs
            .iter()
            .filter(|job| !job.node_list.is_empty())
            .map(|job| (job.id.to_string(), Some(job.start)));
        Ok(Queue {
            on_nodes: on_nodes.collect(),
            created: 0,
            heals_itself: true,
        })
    }

    /// Takes the step that `slurm-sync` would take, on a copy of the ledger's latest runs.
    fn unrecorded(&self, ledger: &Ledger, service: ServiceState) -> Result<Vec<Fact>> {
        if service == ServiceState::Running {
            return Ok(Vec::new());
        }
        let mut copy = ledger.copy_of_the_latest(&self.settings)?;
        let slurm = Live::as_an_onlooker(&self.settings);
        Poller::once(slurm, &mut Book::new(&mut copy, &self.settings))?;
        Ok(copy
            .list(Selection::All)?
            .into_iter()
            .map(Entry::into_fact)
            .collect())
    }

    fn add_usage(&self, facts: &mut [Fact]) {
        let is_wanted = |fact: &&mut Fact| {
            fact.end().is_some_and(|end| !end.inferred)
                && fact.epilogue().cpu_milliseconds.is_none()
        };
        let mut ended = Vec::from_iter(facts.iter_mut().filter(is_wanted));
        if ended.is_empty()
            || !self.settings.slurm.asks_for_steps
            || !self.has_accounting().unwrap_or(false)
        {
            return;
        }
        for some in ended.chunks_mut(steps::JOBS_PER_CALL) {
            let jobs = Vec::from_iter(some.iter().map(|fact| fact.key().job.as_str()));
            let steps = match Steps::ask(self.tools(), &jobs) {
                Ok(steps) => steps,
                Err(cause) => return log::warn!("runs go without what they have used: {cause:#}"),
            };
            for fact in some {
                if let Some(usage) = fact
                    .end()
                    .and_then(|end| steps.usage_of(fact.key(), end.time))
                {
                    *fact.epilogue_mut() = fact.epilogue().clone().with_usage_of(&usage);
                }
            }
        }
    }

    fn ended_between(&self, binding: &Binding, from: i64, until: i64) -> Result<Vec<Fact>> {
        if !self.has_accounting()? {
            return Ok(Vec::new());
        }
        Ok(self.ended_runs(
            binding,
            accounting::ended_between(self.tools(), from, until)?,
        ))
    }

    fn runs_of(&self, binding: &Binding, jobs: &BTreeSet<String>, since: i64) -> Result<Vec<Fact>> {
        if !self.has_accounting()? {
            return Ok(Vec::new());
        }
        let ids = jobs.iter().filter_map(|job| job.parse().ok()).collect();
        let mut runs = accounting::runs_of(self.tools(), &ids)?;
        runs.retain(|run| run.start >= since);
        Ok(self.ended_runs(binding, runs))
    }
}

impl Scheduler for Cluster {
    fn intake(&self, ledger: &Ledger) -> Result<Box<dyn Intake>> {
        let poller = Poller::new(Live::new(&self.settings), &self.settings, ledger)?;
        let polling = Polling::new(poller, &self.settings);
        Ok(Box::new(polling.posting_to(Arc::clone(&self.bulletin))))
    }

    fn flaw_of_history(&self) -> Option<Flaw> {
        let controller = Controller::ask(self.tools()).ok()?;
        (controller.has_accounting && controller.leaves_gpus_unaccounted).then_some(Flaw {
            message: "Slurm's accounting counts no GPUs, so a run that comes from there has none",
            remedy: "set AccountingStorageTRES=gres/gpu in slurm.conf, which helps the jobs from then on",
        })
    }

    fn check_history(&self) -> Result<()> {
        if !self.has_accounting()? {
            return Err(
                anyhow!("Slurm has no slurmdbd here, and forgets a job after MinJobAge").into(),
            );
        }
        Ok(())
    }

    fn look_for(&self, binding: &Binding, id: WrittenId) -> Result<Vec<Sighting>> {
        let has_accounting = self.has_accounting()?;
        let id = id.in_slurm();
        if matches!(id, WrittenId::Number(0 | 0x1_0000_0000..)) {
            return Ok(Vec::new());
        }
        let id = id.to_string();
        let mut sightings = Vec::new();
        let mut listed = BTreeSet::new();
        for found in search::in_the_queue(self.tools(), &id)
            .into_iter()
            .take(MOST_JOBS_SOUGHT)
        {
            listed.insert(found.id);
            sightings.push(match self.run_in_the_queue(found.id)? {
                Some(fact) => Sighting::Ran(fact),
                None if found.state == State::Waiting => Sighting::NotOnNodes {
                    job: found.written_id,
                    why: format!("is pending, for the reason {}", found.reason),
                },
                None => Sighting::NotOnNodes {
                    job: found.written_id,
                    why: "has ended while it was pending".into(),
                },
            });
        }
        if !has_accounting {
            return Ok(sightings);
        }

        let accounted: BTreeMap<u32, String> = accounting::jobs_named(self.tools(), &id)?
            .into_iter()
            .collect();
        let jobs: BTreeSet<u32> = accounted.keys().copied().take(MOST_JOBS_SOUGHT).collect();
        let runs = accounting::runs_of(self.tools(), &jobs)?;
        for job in jobs
            .difference(&listed)
            .filter(|job| runs.iter().all(|run| run.id != **job))
        {
            sightings.push(Sighting::NotOnNodes {
                job: job.to_string(),
                why: format!("has not run, and accounting has it as {}", accounted[job]),
            });
        }
        sightings.extend(
            self.ended_runs(binding, runs)
                .into_iter()
                .map(Sighting::Ran),
        );
        Ok(sightings)
    }

    fn machines(&self) -> Result<Vec<Machine>> {
        let mut machines = nodes::ask(self.tools(), &self.rules.gpu_gres)?;
        let mut jobs_on: HashMap<String, u32> = HashMap::new();
        for job in self.jobs()?.iter() {
            if job.state == State::Running {
                for host in hostlist::expand(&job.node_list)? {
                    *jobs_on.entry(host).or_default() += 1;
                }
            }
        }
        for machine in &mut machines {
            machine.jobs = jobs_on.get(&machine.host).copied().unwrap_or(0);
            if self.settings.host_names == HostNames::OfTheOs
                && let Some(hostname) = &mut machine.other_name
            {
                mem::swap(&mut machine.host, hostname);
            }
        }
        Ok(machines)
    }

    fn gpu_addresses(&self) -> Result<Option<GpuIds>> {
        Ok(None)
    }

    fn has_server(&self) -> bool {
        self.settings.url.is_some()
    }

    fn cluster_on_server(&self) -> Result<Option<String>> {
        if !self.has_server() {
            return Ok(None);
        }
        if self.settings.token().is_none() {
            return Err(Error::Misconfigured(anyhow!(
                "a URL is set but no token: set token_file, or give --token-file"
            )));
        }
        match &self.settings.cluster {
            Some(name) => Ok(Some(name.clone())),
            None => self.default_name().map(Some),
        }
    }

    /// No setting goes into a Slurm run's id.
    fn check_numbering(&self) -> Result<()> {
        Ok(())
    }

    fn advice_if_stopped(&self) -> &'static str {
        "start slurm-sync"
    }

    fn checks(&self, is_installed_service: bool) -> Box<dyn Checks + '_> {
        // Without D-Bus, systemd answers only root.
        let unit = if is_installed_service {
            Unit::find()
        } else {
            None
        };
        Box::new(ClusterChecks {
            cluster: self,
            settings: &self.settings,
            unit,
        })
    }
}
