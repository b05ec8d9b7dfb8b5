//! Turns listings of the queue into facts about runs. It does no I/O and reads no clock.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use base::model::{Ending, Fact, Field, Lack, Outcome, RunKey};

use crate::{Job, RecordRules, Setup, State, job};

#[derive(Clone, Copy)]
struct Running {
    last_seen: i64,
    /// When its time is up, if it has a limit.
    deadline: Option<i64>,
    asked_for_outcome: bool,
}

#[derive(Clone, Copy)]
enum Known {
    Running(Running),
    /// Gone from the listing without an end. The guess stands unless accounting knows better.
    Lost(Ending),
    /// Kept while Slurm still lists it, so that it is not taken for new.
    Ended,
}

#[derive(Default)]
pub struct Changes<'a> {
    pub facts: Vec<Fact>,
    /// Runs that are still to be learned.
    pub new: Vec<&'a Job>,
    /// Jobs whose outcome the listing hides, and their details might show.
    pub completing: Vec<&'a Job>,
    /// With the best guess at their ending.
    pub lost: Vec<(RunKey, Ending)>,
}

#[derive(Default)]
pub struct Tracker {
    rules: RecordRules,
    /// By job id and start time.
    runs: BTreeMap<(u32, i64), Known>,
    /// Slurm erases a dependency when it is met, so it is kept from the time of waiting.
    dependencies: HashMap<u32, String>,
    /// The listed jobs that are known to be from a scrontab.
    cron_jobs: HashSet<u32>,
    /// Runs that began before this may be known to the server already.
    first_listing: Option<i64>,
}

fn id_and_start(key: &RunKey) -> Option<(u32, i64)> {
    Some((key.job.parse().ok()?, key.start))
}

impl Tracker {
    /// `running` has the time limits of the runs that were open at the last good poll, at `last_seen`.
    pub fn new(rules: RecordRules, running: &HashMap<RunKey, i64>, last_seen: i64) -> Self {
        let known = |(key, &limit): (&RunKey, &i64)| {
            let running = Running {
                last_seen: last_seen.max(key.start),
                deadline: (limit > 0).then_some(key.start + limit),
                asked_for_outcome: false,
            };
            Some((id_and_start(key)?, Known::Running(running)))
        };
        Self {
            rules,
            runs: running.iter().filter_map(known).collect(),
            ..Self::default()
        }
    }

    pub fn knows(&self, job: &Job) -> bool {
        self.runs.contains_key(&(job.id, job.start))
    }

    pub fn compare<'a>(&mut self, listing: &'a [Job], setup: Setup) -> Changes<'a> {
        let now = setup.time;
        self.first_listing.get_or_insert(now);
        let by_id: HashMap<u32, &Job> = listing.iter().map(|job| (job.id, job)).collect();
        self.remember_dependencies(listing, &by_id);
        self.cron_jobs.retain(|id| by_id.contains_key(id));
        let mut changes = Changes::default();
        self.runs.retain(|&(id, start), known| {
            let listed = by_id.get(&id).copied();
            let same_run = listed.filter(|job| job.start == start && job.state != State::Waiting);
            match (*known, same_run) {
                (Known::Ended, _) => return same_run.is_some(),
                (_, Some(job)) => *known = follow(*known, job, now, &mut changes),
                (Known::Running(run), None) => {
                    let is_cron = self.cron_jobs.contains(&id);
                    let mut end = guess(start, listed, is_cron, run.last_seen, now);
                    if let (Some(deadline), true) = (run.deadline, end.inferred) {
                        end.time = end.time.min(deadline + setup.grace);
                    }
                    *known = Known::Lost(end);
                }
                (Known::Lost(_), None) => {}
            }
            if let Known::Lost(guess) = *known {
                changes.lost.push((RunKey::of_slurm(id, start), guess));
            }
            true
        });
        let is_new = |job: &&Job| job.has_run() && !self.knows(job);
        changes.new.extend(listing.iter().filter(is_new));
        changes
    }

    fn remember_dependencies(&mut self, listing: &[Job], by_id: &HashMap<u32, &Job>) {
        self.dependencies.retain(|id, _| by_id.contains_key(id));
        for job in listing {
            if let Some(dependency) = job.field(Field::Dependency) {
                let kept = self.dependencies.entry(job.id);
                kept.or_insert_with(|| dependency.replace("(unfulfilled)", ""));
            }
        }
    }

    pub fn learn(&mut self, listed: &Job, now: i64) -> Result<Fact> {
        let known = running(listed, now);
        self.runs.insert((listed.id, listed.start), known);
        let late = self.first_listing.is_none_or(|first| listed.start <= first);
        Ok(self.state(listed.clone(), late)?.seen_now())
    }

    /// The fact for a job as any output shows it.
    pub fn state(&mut self, mut job: Job, late: bool) -> Result<Fact> {
        let mut ids = [Some(job.id), job.array_id].into_iter().flatten();
        if let Some(dependency) = ids.find_map(|id| self.dependencies.get(&id)) {
            job.set_field(Field::Dependency, dependency);
        }
        if job.is_cron {
            self.cron_jobs.insert(job.id);
        }
        if job.ending().is_some() {
            self.runs.insert((job.id, job.start), Known::Ended);
        }
        let lack = job.lacks_details.then_some(Lack::Details);
        Ok(job.fact(&self.rules, late)?.lacking(lack))
    }

    pub fn is_cron(&self, id: u32) -> bool {
        self.cron_jobs.contains(&id)
    }

    pub fn end(&mut self, key: RunKey, end: Ending) -> Fact {
        if end.inferred {
            self.forget(&key);
        } else if let Some(id_and_start) = id_and_start(&key) {
            self.runs.insert(id_and_start, Known::Ended);
        }
        Fact::ended(key, end)
    }

    /// For a run whose ending is a guess. If Slurm lists it after all, it is news again.
    pub fn forget(&mut self, key: &RunKey) {
        if let Some(id_and_start) = id_and_start(key) {
            self.runs.remove(&id_and_start);
        }
    }
}

fn follow<'a>(known: Known, job: &'a Job, now: i64, changes: &mut Changes<'a>) -> Known {
    if let Some(end) = job.ending() {
        let fact = Fact::ended(job.key(), end).with(job.epilogue());
        changes.facts.push(fact);
        return Known::Ended;
    }
    if job.completing && !matches!(known, Known::Running(run) if run.asked_for_outcome) {
        changes.completing.push(job);
    }
    running(job, now)
}

fn running(job: &Job, now: i64) -> Known {
    let last_seen = if job.completing && job.end >= job.start {
        now.min(job.end)
    } else {
        now
    };
    Known::Running(Running {
        last_seen: last_seen.max(job.start),
        // Slurm moves the end on by the time of a suspension.
        deadline: (job.time_limit > 0).then_some(job.end.max(job.start + job.time_limit)),
        asked_for_outcome: job.completing,
    })
}

/// How the run from `start` has ended, to judge by what is now listed under its job's id.
pub fn guess(start: i64, listed: Option<&Job>, is_cron: bool, last_seen: i64, now: i64) -> Ending {
    match listed {
        None => Ending::vanished(last_seen),
        Some(job) if job.was_resized_since(start) => Ending::known(job.start, Outcome::Completed),
        // A requeue erases the run, its cause and its end. Only the new submit time hints at when it was.
        Some(job) => Ending {
            time: job.submit.min(now).max(last_seen),
            // Once the job runs again, the exit code is the new run's.
            outcome: job::outcome_before_requeue(job.exit.filter(|_| !job.has_run()), is_cron),
            inferred: true,
        },
    }
}
