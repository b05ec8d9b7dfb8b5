//! Turns listings of the queue into facts about runs. It does no I/O and reads no clock.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    field::Field,
    job::{self, Job, State},
    record::RecordRules,
};
use crate::model::{Ending, Epilogue, Fact, Outcome, RunKey};

#[derive(Clone, Copy)]
enum Known {
    Running {
        last_seen: i64,
        asked_for_outcome: bool,
    },
    /// Gone from the listing without an end. The guess stands unless accounting knows better.
    Lost(Ending),
    /// Kept while Slurm still lists it, so that it is not taken for new.
    Ended,
}

#[derive(Default)]
pub struct Changes<'a> {
    pub facts: Vec<Fact>,
    /// Jobs whose details are needed.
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
    /// `running` are the runs that were open at the last good poll, at `last_seen`.
    pub fn new(rules: RecordRules, running: &[RunKey], last_seen: i64) -> Self {
        let known = |(id, start): (u32, i64)| {
            (
                (id, start),
                Known::Running {
                    last_seen: last_seen.max(start),
                    asked_for_outcome: false,
                },
            )
        };
        Self {
            rules,
            runs: running.iter().filter_map(id_and_start).map(known).collect(),
            ..Self::default()
        }
    }

    /// `listing` is the whole queue at `now`.
    pub fn compare<'a>(&mut self, listing: &'a [Job], now: i64) -> Changes<'a> {
        self.first_listing.get_or_insert(now);
        let by_id: HashMap<u32, &Job> = listing.iter().map(|job| (job.id, job)).collect();
        self.remember_dependencies(listing, &by_id);
        self.cron_jobs.retain(|id| by_id.contains_key(id));
        let mut changes = Changes::default();
        self.runs.retain(|&(id, start), known| {
            let listed = by_id.get(&id).copied();
            let same_run = listed.filter(|job| job.start == start && job.state != State::Waiting);
            let key = || RunKey {
                job: id.to_string(),
                start,
                attempt: 0,
            };
            match (*known, same_run) {
                (Known::Ended, _) => return same_run.is_some(),
                (_, Some(job)) => *known = follow(*known, job, now, &mut changes),
                (Known::Running { last_seen, .. }, None) => {
                    *known = Known::Lost(match listed {
                        Some(job) if job.was_resized_since(start) => {
                            Ending::known(job.start, Outcome::Completed)
                        }
                        Some(job) => {
                            guess_requeue(job, self.cron_jobs.contains(&id), last_seen, now)
                        }
                        None => Ending::vanished(last_seen),
                    })
                }
                (Known::Lost(_), None) => {}
            }
            if let Known::Lost(guess) = *known {
                changes.lost.push((key(), guess));
            }
            true
        });
        changes.new.extend(
            listing
                .iter()
                .filter(|job| job.has_run() && !self.runs.contains_key(&(job.id, job.start))),
        );
        changes
    }

    fn remember_dependencies(&mut self, listing: &[Job], by_id: &HashMap<u32, &Job>) {
        self.dependencies.retain(|id, _| by_id.contains_key(id));
        for (job, dependency) in listing
            .iter()
            .filter_map(|job| Some((job, job.field(Field::Dependency)?)))
        {
            self.dependencies
                .entry(job.id)
                .or_insert_with(|| dependency.replace("(unfulfilled)", ""));
        }
    }

    /// The fact for a listed job. Without details of the same run, the listing has to do.
    pub fn learn(&mut self, listed: &Job, details: Option<Job>, now: i64) -> anyhow::Result<Fact> {
        let mut job = details
            .filter(|job| job.start == listed.start && job.has_run())
            .unwrap_or_else(|| listed.clone());
        if let Some(dependency) = [Some(job.id), job.array_id]
            .iter()
            .flatten()
            .find_map(|id| self.dependencies.get(id))
        {
            job.set_field(Field::Dependency, dependency);
        }
        if job.is_cron {
            self.cron_jobs.insert(job.id);
        }
        let ended = if job.ending().is_some() { &job } else { listed };
        let end = ended.ending();
        let epilogue = Epilogue {
            suspension: listed.suspension.or(ended.suspension),
            ..ended.epilogue()
        };
        let running = Known::Running {
            last_seen: now.max(job.start),
            asked_for_outcome: job.completing,
        };
        self.runs.insert(
            (job.id, job.start),
            if end.is_some() { Known::Ended } else { running },
        );
        let late = self.first_listing.is_none_or(|first| job.start <= first);
        Ok(Fact::ran(job.run(&self.rules)?, end, late).with(epilogue))
    }

    pub fn end(&mut self, key: RunKey, end: Ending) -> Fact {
        if let Some(id_and_start) = id_and_start(&key) {
            self.runs.insert(id_and_start, Known::Ended);
        }
        Fact::ended(key, end)
    }
}

fn follow<'a>(known: Known, job: &'a Job, now: i64, changes: &mut Changes<'a>) -> Known {
    if let Some(end) = job.ending() {
        changes
            .facts
            .push(Fact::ended(job.key(), end).with(job.epilogue()));
        return Known::Ended;
    }
    if job.completing
        && !matches!(
            known,
            Known::Running {
                asked_for_outcome: true,
                ..
            }
        )
    {
        changes.completing.push(job);
    }
    let last_seen = if job.completing && job.end >= job.start {
        now.min(job.end)
    } else {
        now
    };
    Known::Running {
        last_seen: last_seen.max(job.start),
        asked_for_outcome: job.completing,
    }
}

/// A requeue erases the run, its cause and its end. Only the new submit time hints at when it was.
fn guess_requeue(job: &Job, is_cron: bool, last_seen: i64, now: i64) -> Ending {
    // Once the job runs again, the exit code is the new run's.
    let exit = job.exit.filter(|_| !job.has_run());
    Ending {
        time: job.submit.min(now).max(last_seen),
        outcome: job::outcome_before_requeue(exit, is_cron),
        inferred: true,
    }
}
