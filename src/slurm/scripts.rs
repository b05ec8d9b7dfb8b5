//! Jobs' scripts. Each takes a command, so the service fetches them beside its polls, and a new run
//! waits here for its own. If the service dies meanwhile, its next poll finds the run again.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        mpsc,
        mpsc::{Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use super::tools::accounting;
use crate::{
    config::Settings,
    ledger,
    model::{Fact, meta},
    scheduler::FactSink,
    sys::{command::Tools, text::cut},
};

const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(200);
/// By then Slurm has forgotten a job that has ended.
const PATIENCE: Duration = Duration::from_secs(300);

/// What a batch job has for its script until that is fetched.
pub const WANTED: &str = "";

#[derive(Clone)]
pub struct Fetcher {
    tools: Tools,
    limit: usize,
}

impl Fetcher {
    /// `None` if the site sends no scripts.
    pub fn new(settings: &Settings) -> Option<Self> {
        let limit = settings.slurm.script_limit;
        (settings.sends_scripts && limit > 0).then(|| Self {
            tools: settings.tools.clone(),
            limit,
        })
    }

    /// The command exits 0 and prints nothing if it fails, as it does if we may not read the script.
    fn ask_the_controller(&self, job: &str) -> Option<String> {
        let script = self
            .tools
            .run("scontrol", &["write", "batch_script", job, "-"])
            .ok();
        script.filter(|script| !script.is_empty())
    }

    pub fn fetch(&self, job: &str, tries: u32) -> Option<String> {
        let again = || {
            thread::sleep(PAUSE);
            self.ask_the_controller(job)
        };
        let script = self
            .ask_the_controller(job)
            .or_else(|| (1..tries).find_map(|_| again()))
            .or_else(|| accounting::script(&self.tools, job))?;
        Some(cut(&script, self.limit).to_owned())
    }

    /// A user who may read no scripts must not pay for the pauses with each job.
    fn serve(&self, wishes: Receiver<Wish>, results: Sender<(Owner, Option<String>)>) {
        let mut tries = TRIES;
        for wish in wishes {
            let script = self.fetch(&wish.job, tries);
            tries = if script.is_some() { TRIES } else { 1 };
            if results.send((wish.owner, script)).is_err() {
                return;
            }
        }
    }
}

/// A job, or an array for all of its tasks.
type Owner = String;

struct Wish {
    owner: Owner,
    job: String,
}

fn wish_of(fact: &Fact) -> Option<Wish> {
    let Fact::Ran { run, .. } = fact else {
        return None;
    };
    let job = &run.key.job;
    (run.meta(meta::JOB_SCRIPT) == Some(WANTED)).then(|| Wish {
        owner: run.array_id.map_or(job.clone(), |id| id.to_string()),
        job: job.clone(),
    })
}

fn with_script(mut fact: Fact, script: Option<&String>) -> Fact {
    if let Fact::Ran { run, .. } = &mut fact {
        run.meta.retain(|(key, _)| key != meta::JOB_SCRIPT);
        run.meta
            .extend(script.map(|script| (meta::JOB_SCRIPT.into(), script.clone())));
    }
    fact
}

pub struct ScriptQueue {
    wishes: Sender<Wish>,
    results: Receiver<(Owner, Option<String>)>,
    asked_at: HashMap<Owner, Instant>,
    fetched: HashMap<Owner, Option<String>>,
    /// In the order in which they came.
    waiting: Vec<Fact>,
}

impl ScriptQueue {
    pub fn start(fetcher: Fetcher) -> std::io::Result<Self> {
        let (wishes, wished) = mpsc::channel();
        let (done, results) = mpsc::channel();
        thread::Builder::new()
            .name("scripts".into())
            .spawn(move || fetcher.serve(wished, done))?;
        Ok(Self {
            wishes,
            results,
            asked_at: HashMap::new(),
            fetched: HashMap::new(),
            waiting: Vec::new(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn add(&mut self, facts: &[Fact]) {
        for wish in facts.iter().filter_map(wish_of) {
            if !self.asked_at.contains_key(&wish.owner) {
                self.asked_at.insert(wish.owner.clone(), Instant::now());
                let _ = self.wishes.send(wish);
            }
        }
        self.waiting.extend_from_slice(facts);
    }

    /// Returns when all scripts are there, and after `time` at the latest.
    pub fn collect(&mut self, time: Duration) {
        let deadline = Instant::now() + time;
        while self
            .asked_at
            .keys()
            .any(|owner| !self.fetched.contains_key(owner))
        {
            match self
                .results
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            {
                Ok((owner, script)) => _ = self.fetched.insert(owner, script),
                Err(_) => return,
            }
        }
    }

    /// Records the facts that need wait no longer. Those of one job keep their order.
    pub fn release(&mut self, record: &mut FactSink) -> ledger::Result<()> {
        let mut ready = Vec::new();
        let mut still_waiting = Vec::new();
        let mut held_jobs = HashSet::new();
        for fact in &self.waiting {
            let owner = wish_of(fact).map(|wish| wish.owner);
            let is_coming = |owner: &Owner| {
                !self.fetched.contains_key(owner)
                    && self
                        .asked_at
                        .get(owner)
                        .is_some_and(|time| time.elapsed() < PATIENCE)
            };
            if owner.as_ref().is_some_and(is_coming) || held_jobs.contains(&fact.key().job) {
                held_jobs.insert(&fact.key().job);
                still_waiting.push(fact.clone());
            } else if let Some(owner) = owner {
                ready.push(with_script(
                    fact.clone(),
                    self.fetched.get(&owner).and_then(Option::as_ref),
                ));
            } else {
                ready.push(fact.clone());
            }
        }
        if !ready.is_empty() {
            record(&ready)?;
        }
        self.waiting = still_waiting;
        let owners: HashSet<Owner> = self
            .waiting
            .iter()
            .filter_map(wish_of)
            .map(|wish| wish.owner)
            .collect();
        self.asked_at.retain(|owner, _| owners.contains(owner));
        self.fetched.retain(|owner, _| owners.contains(owner));
        Ok(())
    }

    /// For the end of the service.
    pub fn give_up(&mut self) {
        self.asked_at.clear();
    }
}
