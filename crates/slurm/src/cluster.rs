//! The Slurm cluster of this machine, asked through Slurm's own commands.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context, anyhow};
use base::{
    config::{HostNames, Settings},
    model::{Binding, Fact, Machine, WrittenId, hostlist},
    sys::{command::Tools, files, text, time},
};
use ledger::{
    Entry, Ledger, Selection,
    scheduler::{
        Checks, Error, Flaw, GpuIds, HistoryState, Intake, MOST_JOBS_SOUGHT, Queue, Result,
        RunRecorder, Runs, Scheduler, ServiceState, Sighting,
    },
};
use serde::Deserialize;

use crate::{
    Controller, Job, Notes, RecordRules, Scope, State,
    checks::ClusterChecks,
    enrich::node_facts::NodeFacts,
    intake::{Poller, Polling},
    prolog::Folder,
    queue::{Bulletin, Resizes},
    source::Live,
    tools::{
        accounting, agent_queue, controller, database, details, listing, nodes, search, steps,
    },
    unit::Unit,
};

const MOST_JOBS_IN_DETAIL: usize = 20;

/// How much is asked about a job that an id names.
#[derive(Clone, Copy)]
enum Depth {
    Listing,
    Details,
}

pub struct Cluster {
    settings: Settings,
    rules: RecordRules,
    bulletin: Arc<Bulletin>,
    /// Counts the rows of accounting that give no run.
    skipped: AtomicUsize,
}

fn name_in_topology(path: &Path) -> anyhow::Result<String> {
    const LARGEST_FILE: u64 = 64 << 20;
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }
    let parsed = text::parse_json::<Named>(&files::read_text(path, LARGEST_FILE)?);
    Ok(parsed
        .with_context(|| format!("{} is not a cluster.json", path.display()))?
        .name)
}

impl Cluster {
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            rules: RecordRules::new(settings),
            bulletin: Arc::default(),
            skipped: AtomicUsize::new(0),
        }
    }

    fn tools(&self) -> &Tools {
        &self.settings.tools
    }

    fn controller(&self) -> Result<Controller> {
        Controller::ask(self.tools())
    }

    fn has_accounting(&self) -> Result<bool> {
        Ok(self.controller()?.has_accounting)
    }

    fn list(&self, scope: Scope) -> Result<Vec<Job>> {
        let mut jobs = listing::ask(self.tools(), scope)?;
        let ask = |job: &Job| details::start_of_present_size(self.tools(), job);
        Resizes::default().date(&mut jobs, ask);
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
        for mut job in jobs.into_iter().filter(|job| job.ending().is_some()) {
            notes.complete(&mut job);
            nodes.add_to(self.tools(), &mut job);
            match job.fact(&self.rules, true) {
                Ok(fact) => facts.push(fact),
                Err(cause) => {
                    log::error!("{cause:#}");
                    self.skipped.fetch_add(1, Ordering::Relaxed);
                }
            }
        }
        facts
    }

    fn add_steps(&self, facts: &mut [&mut Fact]) -> anyhow::Result<()> {
        let release = controller::client_release(self.tools())?;
        for some in facts.chunks_mut(steps::JOBS_PER_CALL) {
            let runs = Vec::from_iter(some.iter().filter_map(|fact| fact.run()));
            let steps = steps::Steps::ask(self.tools(), &runs, release)?;
            for fact in some {
                let end = fact.end().map_or(0, |end| end.time);
                match fact.run().and_then(|run| steps.usage_of(run, end)) {
                    Some(usage) => {
                        *fact.epilogue_mut() = fact.epilogue().clone().with_usage_of(&usage)
                    }
                    // Accounting has answered, and is not that far behind.
                    None => fact.epilogue_mut().awaits_usage = time::now() - end < time::DAY,
                }
            }
        }
        Ok(())
    }

    /// Each of the first jobs costs two questions. One listing serves all others, without their details.
    fn sight_all(&self, found: Vec<search::Found>) -> Result<Vec<Sighting>> {
        let listing = if found.len() > MOST_JOBS_IN_DETAIL {
            self.list(Scope::All)?
        } else {
            Vec::new()
        };
        let mut sightings = Vec::new();
        for (position, found) in found.into_iter().enumerate() {
            sightings.push(if position < MOST_JOBS_IN_DETAIL {
                let own_listing = self.list(Scope::One(found.id))?;
                self.sight(found, &own_listing, Depth::Details)?
            } else {
                self.sight(found, &listing, Depth::Listing)?
            });
        }
        Ok(sightings)
    }

    fn sight(&self, found: search::Found, jobs: &[Job], depth: Depth) -> Result<Sighting> {
        let Some(listed) = jobs.iter().find(|job| job.id == found.id && job.has_run()) else {
            let why = match found.state {
                State::Waiting => format!("is pending, for the reason {}", found.reason),
                _ => "has ended while it was pending".into(),
            };
            let job = found.written_id;
            return Ok(Sighting::NotOnNodes { job, why });
        };
        let whole = match depth {
            Depth::Details => details::one_as_text(self.tools(), listed).unwrap_or(None),
            Depth::Listing => None,
        };
        let job = whole.as_ref().unwrap_or(listed);
        Ok(Sighting::Ran(job.fact(&self.rules, true)?))
    }

    /// The name for a cluster that was given none.
    pub fn default_name(&self) -> Result<String> {
        match &self.settings.topology {
            Some(path) => name_in_topology(path).map_err(Error::Misconfigured),
            None => self.source(),
        }
    }
}

impl Runs for Cluster {
    fn source(&self) -> Result<String> {
        Ok(self.controller()?.cluster)
    }

    fn queue(&self) -> Result<Queue> {
        self.controller()?;
        let jobs = self.jobs()?;
        let on_nodes = jobs.iter().filter(|job| !job.node_list.is_empty());
        let starts = on_nodes.map(|job| (job.id.to_string(), Some(job.start)));
        Ok(Queue {
            on_nodes: starts.collect(),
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
        Poller::once(slurm, &mut RunRecorder::new(&mut copy, &self.settings))?;
        let entries = copy.list(Selection::All)?;
        Ok(entries
            .into_iter()
            .map(Entry::into_fact)
            .map(Fact::seen_now)
            .collect())
    }

    fn add_usage(&self, facts: &mut [Fact]) {
        let mut ended = Vec::from_iter(facts);
        ended.retain(|fact| {
            fact.run().is_some()
                && fact.true_end().is_some()
                && fact.epilogue().cpu_milliseconds.is_none()
        });
        if ended.is_empty() {
            return;
        }
        let is_to_be_had =
            self.settings.slurm.asks_for_steps && self.has_accounting().unwrap_or(true);
        ended
            .iter_mut()
            .for_each(|fact| fact.epilogue_mut().awaits_usage = is_to_be_had);
        if is_to_be_had && let Err(cause) = self.add_steps(&mut ended) {
            log::warn!("what runs have used is fetched later: {cause:#}");
        }
    }

    fn history_state(&self) -> Result<HistoryState> {
        if !self.has_accounting()? {
            return Ok(HistoryState::Missing);
        }
        if let Some(hidden) = database::hidden_history(self.tools()) {
            return Ok(HistoryState::Behind(hidden.reason));
        }
        Ok(agent_queue::state_of_accounting(self.tools()))
    }

    fn take_skipped(&self) -> usize {
        self.skipped.swap(0, Ordering::Relaxed)
    }

    fn ended_between(&self, binding: &Binding, from: i64, until: i64) -> Result<Vec<Fact>> {
        if !self.has_accounting()? {
            return Ok(Vec::new());
        }
        let runs = accounting::ended_between(self.tools(), from, until)?;
        Ok(self.ended_runs(binding, runs))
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
        let mut poller = Poller::new(Live::new(&self.settings), &self.settings, ledger)?;
        self.bulletin.announce();
        poller.queue.bulletin = Arc::clone(&self.bulletin);
        Ok(Box::new(Polling::new(poller, &self.settings)))
    }

    fn flaw_of_history(&self) -> Option<Flaw> {
        let controller = self.controller().ok()?;
        (controller.has_accounting && controller.leaves_gpus_unaccounted).then_some(Flaw {
            message: "Slurm's accounting counts no GPUs, so a run that comes from there has none",
            remedy: "set AccountingStorageTRES=gres/gpu in slurm.conf, which helps the jobs from then on",
        })
    }

    fn check_history(&self) -> Result<()> {
        if !self.has_accounting()? {
            let cause = anyhow!("Slurm has no slurmdbd here, and forgets a job after MinJobAge");
            return Err(cause.into());
        }
        Ok(())
    }

    fn look_for(&self, binding: &Binding, id: WrittenId) -> Result<Vec<Sighting>> {
        let has_accounting = self.has_accounting()?;
        let id = match id.in_slurm() {
            WrittenId::Number(0 | 0x1_0000_0000..) => return Ok(Vec::new()),
            id => id.to_string(),
        };
        let mut found = search::in_the_queue(self.tools(), &id);
        found.truncate(MOST_JOBS_SOUGHT);
        let listed = BTreeSet::from_iter(found.iter().map(|found| found.id));
        let mut sightings = self.sight_all(found)?;
        if !has_accounting {
            return Ok(sightings);
        }

        let states = BTreeMap::from_iter(accounting::jobs_named(self.tools(), &id)?);
        let jobs: BTreeSet<u32> = states.keys().copied().take(MOST_JOBS_SOUGHT).collect();
        let runs = accounting::runs_of(self.tools(), &jobs)?;
        let has_not_run = |job: &&u32| runs.iter().all(|run| run.id != **job);
        for job in jobs.difference(&listed).filter(has_not_run) {
            sightings.push(Sighting::NotOnNodes {
                job: job.to_string(),
                why: format!("has not run, and accounting has it as {}", states[job]),
            });
        }
        let facts = self.ended_runs(binding, runs);
        sightings.extend(facts.into_iter().map(Sighting::Ran));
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

    fn suspended_jobs(&self) -> Result<HashSet<String>> {
        Ok(listing::suspended(self.tools())?)
    }

    fn mail_domain(&self) -> Result<Option<String>> {
        Ok(self.controller()?.mail_domain)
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
        Box::new(ClusterChecks {
            cluster: self,
            settings: &self.settings,
            // Without D-Bus, systemd answers only root.
            unit: is_installed_service.then(Unit::find).flatten(),
        })
    }
}
