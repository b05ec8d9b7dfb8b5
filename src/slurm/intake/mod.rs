//! The one intake. Each step lists the queue and records what is new. Only then does it ask for more.

mod endings;
mod missed;
mod pace;
mod tracker;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    thread,
    time::{Duration, Instant},
};

use anyhow::anyhow;

pub use self::pace::Polling;
use self::{endings::Wait, tracker::Tracker};
use super::{
    enrich::{
        details::{self, Wanted},
        notes::Notes,
        scripts,
        usage::UsageInquiry,
    },
    job::Job,
    queue::Queue,
    record::RecordRules,
    source::{Setup, Slurm},
};
use crate::{
    config::Settings,
    ledger::{self, Ledger, Topic},
    model::{Fact, Lack, RunKey},
    scheduler::{Book, Result},
    sys::text::counted,
};

/// Runs are recorded in portions, which bounds the memory.
const PORTION: usize = 500;
const MAX_UNRECORDED: usize = 100_000;
/// slurmdbd hears of an end a few seconds late.
const TRIES_FOR_USAGE: u32 = 10;

pub struct Poller<S> {
    pub slurm: S,
    queue: Queue,
    notes: Notes,
    tracker: Tracker,
    wants_scripts: bool,
    wants_usage: bool,
    usage: UsageInquiry,
    /// Facts wait here only while the ledger takes none, because Slurm will not show them again.
    unrecorded: Vec<Fact>,
    /// The runs whose details have failed come last, so that they block no other.
    failures: HashMap<RunKey, u32>,
    wait: Wait,
}

impl<S: Slurm> Poller<S> {
    pub fn new(slurm: S, settings: &Settings, ledger: &Ledger) -> ledger::Result<Self> {
        let rules = RecordRules::new(settings);
        let last_poll = ledger.last_success(Topic::Intake)?.unwrap_or(0);
        Ok(Self {
            slurm,
            queue: Queue::default(),
            notes: Notes::default(),
            wants_scripts: rules.has_scripts,
            wants_usage: false,
            usage: UsageInquiry::default(),
            tracker: Tracker::new(rules, &ledger.time_limits_of_the_running()?, last_poll),
            unrecorded: Vec::new(),
            failures: HashMap::new(),
            wait: Wait::NoRunIsLost,
        })
    }

    /// One step for a process that ends afterwards. It waits for scripts and usage, and not for accounting to find lost runs.
    pub fn once(slurm: S, book: &mut Book) -> Result<i64> {
        let mut poller = Self::new(slurm, book.settings, book.ledger)?;
        poller.wait = Wait::OVER;
        let polled = poller.step(book, Duration::from_secs(Lack::Script.patience() as u64));
        for tries_left in (0..TRIES_FOR_USAGE).rev() {
            if !poller
                .usage
                .add_to_held_runs(&mut poller.slurm, book, tries_left == 0)?
            {
                break;
            }
            thread::sleep(Duration::from_secs(1));
        }
        polled
    }

    /// Returns the time of the listing. A failure concludes nothing about any job.
    pub fn step(&mut self, book: &mut Book, time_for_scripts: Duration) -> Result<i64> {
        if self.unrecorded.len() > MAX_UNRECORDED {
            self.flush(book)?;
        }
        let polled = self.poll(book);
        self.flush(book)?;
        scripts::add_to_held_runs(&mut self.slurm, book, time_for_scripts)?;
        self.usage.add_to_held_runs(&mut self.slurm, book, false)?;
        let held = book.held(Lack::Details)?;
        let jobs = HashSet::<&String>::from_iter(held.iter().map(|held| &held.entry.run.key.job));
        for note in self
            .notes
            .take_spent((book.clock)(), |id| jobs.contains(&id.to_string()))
        {
            self.slurm.delete_note(&note);
        }
        if polled.is_ok() && !held.is_empty() {
            let jobs = counted(held.len(), "new job");
            return Err(
                anyhow!("cannot fetch the details of {jobs}; the next poll tries again").into(),
            );
        }
        polled
    }

    fn look(&mut self) -> Result<(Vec<Job>, Setup)> {
        let setup = self.slurm.begin_poll()?;
        // Before the listing, so that a noted job that it lacks is really over.
        self.notes.add(self.slurm.new_notes(), setup.time);
        Ok((self.queue.list(&mut self.slurm, setup, &self.notes)?, setup))
    }

    fn poll(&mut self, book: &mut Book) -> Result<i64> {
        let began = Instant::now();
        let (listing, setup) = self
            .look()
            .inspect_err(|_| self.queue.bulletin.withdraw())?;
        self.wants_usage = setup.tells_usage;
        let mut changes = self.tracker.compare(&listing, setup);
        log::debug!(
            "poll: {} listed, {} new, {} ended, {} gone",
            listing.len(),
            changes.new.len(),
            changes.facts.len(),
            changes.lost.len()
        );
        // A failure of the ledger shows at the end of the step.
        self.unrecorded.append(&mut changes.facts);
        for jobs in changes.new.chunks(PORTION) {
            for job in jobs {
                let fact = self.tracker.learn(job, setup.time);
                self.keep(job.id, fact);
            }
            let _ = self.flush(book);
        }
        let _ = self.flush(book);

        let by_id: HashMap<u32, &Job> = listing.iter().map(|job| (job.id, job)).collect();
        let missed = self.take_missed_runs(&by_id, setup);
        self.add_details(&by_id, setup, book)?;
        self.ask_for_outcomes(&changes.completing, setup, began);
        self.settle(changes.lost, &by_id, setup)?;
        missed.map(|()| setup.time)
    }

    fn keep(&mut self, id: u32, fact: anyhow::Result<Fact>) {
        match fact {
            Ok(fact) => self.unrecorded.push(fact),
            Err(cause) => log::error!("job {id} cannot be recorded: {cause:#}"),
        }
    }

    fn flush(&mut self, book: &mut Book) -> ledger::Result<()> {
        for fact in &mut self.unrecorded {
            let has_a_true_end = fact.end().is_some_and(|end| !end.inferred);
            if self.wants_usage && has_a_true_end && !fact.lacks().contains(&Lack::Usage) {
                fact.lacks_mut().push(Lack::Usage);
            }
        }
        book.record(&self.unrecorded)?;
        self.unrecorded.clear();
        Ok(())
    }

    fn add_details(
        &mut self,
        listing: &HashMap<u32, &Job>,
        setup: Setup,
        book: &mut Book,
    ) -> ledger::Result<()> {
        let held = book.held(Lack::Details)?;
        let mut overdue = BTreeMap::from_iter(
            held.iter()
                .map(|held| (held.entry.run.key.clone(), held.is_overdue)),
        );
        for fact in &self.unrecorded {
            match fact {
                Fact::Ran { run, .. } if run.lacks_details => {
                    overdue.insert(run.key.clone(), false)
                }
                Fact::Ran { run, .. } => overdue.remove(&run.key),
                Fact::Ended { .. } => None,
            };
        }
        self.failures.retain(|key, _| overdue.contains_key(key));
        let mut wanted = Vec::from_iter(overdue.into_iter().map(|(key, is_overdue)| {
            let job = key
                .job
                .parse()
                .ok()
                .and_then(|id| listing.get(&id).copied());
            let listed = job.filter(|job| job.has_run() && job.start == key.start);
            Wanted {
                key,
                listed,
                is_overdue,
            }
        }));
        wanted.sort_by_key(|run| self.failures.get(&run.key).copied());

        let mut hopeless = HashSet::new();
        for some in wanted.chunks(PORTION) {
            let finds = details::find(
                some,
                &mut self.slurm,
                &mut self.notes,
                setup,
                self.queue.patience(),
            );
            for job in finds.jobs {
                let script = (job.is_batch && self.wants_scripts).then_some(Lack::Script);
                let id = job.id;
                let fact = self.tracker.state(job, true);
                self.keep(id, fact.map(|fact| fact.lacking(script)));
            }
            for key in finds.failed {
                *self.failures.entry(key).or_default() += 1;
            }
            hopeless.extend(finds.hopeless);
            let _ = self.flush(book);
        }
        let held = held
            .into_iter()
            .filter(|held| held.is_overdue || hopeless.contains(&held.entry.run.key));
        let mut entries = Vec::from_iter(held.map(|held| held.entry));
        entries.retain(|entry| {
            self.unrecorded
                .iter()
                .all(|fact| *fact.key() != entry.run.key)
        });
        for key in hopeless {
            log::warn!("job {} is recorded without its details", key.job);
        }
        book.release(Lack::Details, &entries)
    }
}
