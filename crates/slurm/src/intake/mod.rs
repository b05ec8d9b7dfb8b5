//! The one intake. Each step lists the queue and records what is new. Only then does it ask for more.

mod endings;
mod missed;
mod pace;
mod tracker;
mod wait;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    thread,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use base::{
    config::Settings,
    model::{Fact, Lack, RunKey},
    sys::text::counted,
};
use ledger::{
    Held, Ledger, Topic,
    scheduler::{Result, RunRecorder},
};

pub use self::pace::Polling;
use self::{tracker::Tracker, wait::Wait};
use crate::{
    Job, Notes, RecordRules, Setup, Slurm,
    enrich::{
        details::{self, Wanted},
        scripts,
        usage::UsageInquiry,
    },
    queue::Queue,
};

type JobsById<'a> = HashMap<u32, &'a Job>;

/// Runs are recorded in portions, which bounds the memory.
const PORTION: usize = 500;
const MAX_UNRECORDED: usize = 100_000;
/// slurmdbd hears of an end a few seconds late.
const TRIES_FOR_USAGE: u32 = 10;

pub struct Poller<S> {
    pub slurm: S,
    pub(super) queue: Queue,
    notes: Notes,
    tracker: Tracker,
    wants_scripts: bool,
    wants_usage: bool,
    usage: UsageInquiry,
    /// Facts wait here only while the ledger takes none, because Slurm will not show them again.
    unrecorded: Vec<Fact>,
    /// The runs whose details have failed come last, so that they block no other.
    failures: HashMap<RunKey, u32>,
    wait: Option<Wait>,
    /// The time of a listing that the ledger has yet to note, and for how many seconds back it shows ended jobs.
    seen: Option<(i64, i64)>,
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
            wait: None,
            seen: None,
        })
    }

    /// One step for a process that ends afterwards. It waits for scripts and usage, and not for accounting to find lost runs.
    pub fn once(slurm: S, recorder: &mut RunRecorder) -> Result<i64> {
        let mut poller = Self::new(slurm, recorder.settings, recorder.ledger)?;
        poller.wait = Some(Wait::OVER);
        let polled = poller.step(
            recorder,
            Duration::from_secs(Lack::Script.patience() as u64),
        );
        for tries_left in (0..TRIES_FOR_USAGE).rev() {
            let Self { usage, slurm, .. } = &mut poller;
            if !usage.add_to_held_runs(slurm, recorder, tries_left == 0)? {
                break;
            }
            thread::sleep(Duration::from_secs(1));
        }
        polled
    }

    /// Returns the time of the listing. A failure concludes nothing about any job.
    pub fn step(&mut self, recorder: &mut RunRecorder, time_for_scripts: Duration) -> Result<i64> {
        if self.unrecorded.len() > MAX_UNRECORDED {
            self.flush(recorder)?;
        }
        let polled = self.poll(recorder);
        self.flush(recorder)?;
        if let Some((time, memory)) = self.seen.take() {
            recorder.ledger.note_feed(time, memory)?;
        }
        scripts::add_to_held_runs(&mut self.slurm, recorder, time_for_scripts)?;
        self.usage
            .add_to_held_runs(&mut self.slurm, recorder, false)?;
        let held = recorder.held(Lack::Details)?;
        let jobs = HashSet::<&String>::from_iter(held.iter().map(|held| &held.entry.run.key.job));
        let lacks_details = |id: u32| jobs.contains(&id.to_string());
        for note in self.notes.take_spent((recorder.clock)(), lacks_details) {
            self.slurm.delete_note(&note);
        }
        if polled.is_ok() && !held.is_empty() {
            let jobs = counted(held.len(), "new job");
            let cause = anyhow!("cannot fetch the details of {jobs}; the next poll tries again");
            return Err(cause.into());
        }
        polled
    }

    fn look(&mut self) -> Result<(Vec<Job>, Setup)> {
        let setup = self.slurm.begin_poll()?;
        // Before the listing, so that a noted job that it lacks is really over.
        self.notes.add(self.slurm.new_notes(), setup.time);
        Ok((self.queue.list(&mut self.slurm, setup, &self.notes)?, setup))
    }

    fn poll(&mut self, recorder: &mut RunRecorder) -> Result<i64> {
        let began = Instant::now();
        let looked = self.look();
        let (listing, setup) = looked.inspect_err(|_| self.queue.bulletin.withdraw())?;
        self.wants_usage = setup.tells_usage;
        // Slurm keeps ended jobs for ever with a MinJobAge of 0, and a saved output tells nothing of it.
        self.seen = (setup.min_job_age > 0).then_some((setup.time, setup.min_job_age as i64));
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
                self.keep(fact);
            }
            let _ = self.flush(recorder);
        }
        let _ = self.flush(recorder);

        let by_id: JobsById = listing.iter().map(|job| (job.id, job)).collect();
        let missed = self.take_missed_runs(&by_id, setup);
        self.add_details(&by_id, setup, recorder)?;
        self.ask_for_outcomes(&changes.completing, setup, began);
        self.settle(changes.lost, &by_id, setup)?;
        missed.map(|()| setup.time)
    }

    fn keep(&mut self, fact: anyhow::Result<Fact>) {
        let fact = fact.inspect_err(|cause| log::error!("{cause:#}"));
        self.unrecorded.extend(fact);
    }

    fn flush(&mut self, recorder: &mut RunRecorder) -> ledger::Result<()> {
        for fact in &mut self.unrecorded {
            let has_a_true_end = fact.true_end().is_some();
            if self.wants_usage && has_a_true_end && !fact.lacks().contains(&Lack::Usage) {
                fact.lacks_mut().push(Lack::Usage);
            }
        }
        recorder.record(&self.unrecorded)?;
        self.unrecorded.clear();
        Ok(())
    }

    fn add_details(
        &mut self,
        listing: &JobsById,
        setup: Setup,
        recorder: &mut RunRecorder,
    ) -> ledger::Result<()> {
        let held = recorder.held(Lack::Details)?;
        let lateness = |held: &Held| (held.entry.run.key.clone(), held.is_overdue);
        let mut overdue = BTreeMap::from_iter(held.iter().map(lateness));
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
            let job = listing.get(&key.job.parse().unwrap_or(0)).copied();
            let listed = job.filter(|job| job.shows_the_run_from(key.start));
            Wanted {
                key,
                listed,
                is_overdue,
            }
        }));
        wanted.sort_by_key(|run| self.failures.get(&run.key).copied());

        let mut hopeless = HashSet::new();
        for some in wanted.chunks(PORTION) {
            let patience = self.queue.patience();
            let finds = details::find(some, &mut self.slurm, &mut self.notes, setup, patience);
            for job in finds.jobs {
                let script = (job.is_batch && self.wants_scripts).then_some(Lack::Script);
                let fact = self.tracker.state(job, true);
                self.keep(fact.map(|fact| fact.lacking(script)));
            }
            for key in finds.failed {
                *self.failures.entry(key).or_default() += 1;
            }
            hopeless.extend(finds.hopeless);
            let _ = self.flush(recorder);
        }
        let is_given_up = |held: &Held| held.is_overdue || hopeless.contains(&held.entry.run.key);
        let mut entries =
            Vec::from_iter(held.into_iter().filter(is_given_up).map(|held| held.entry));
        let unrecorded = HashSet::<&RunKey>::from_iter(self.unrecorded.iter().map(Fact::key));
        entries.retain(|entry| !unrecorded.contains(&entry.run.key));
        for key in hopeless {
            log::warn!("job {} is recorded without its details", key.job);
        }
        recorder.release(Lack::Details, &entries)
    }
}
