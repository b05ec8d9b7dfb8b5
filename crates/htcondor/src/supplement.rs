//! Adds to a run what the plugin cannot know: its arguments, and what a parallel job's slots hold.
//!
//! A run for which they are not to be had at once waits for them in the ledger.

use std::time::{Duration, Instant};

use base::{
    config::Settings,
    model::{Fact, Lack, Run},
    sys::command::Tools,
};
use jobads::record::{self, JobId};
use ledger::{Entry, Held, Result, scheduler::RunRecorder};

use crate::{
    queue_log::QueueLog,
    tools::{history, parallel::Claims},
};

const UNKNOWN: &str = "[its arguments are not known]";
/// The least time between two questions to the collector, and the most that any command gets.
const COMMAND_TIME: Duration = Duration::from_secs(3);

fn lacks_slots(run: &Run) -> bool {
    run.nodes.iter().any(|node| !node.slots.is_empty())
}

fn can_wait(held: &Held) -> bool {
    !held.is_overdue && held.entry.end.is_none()
}

/// False if the log does not have them yet. Without a log they never come.
fn add_arguments(run: &mut Run, log: Option<&QueueLog>) -> bool {
    let arguments = match log {
        Some(log) => JobId::parse(&run.key.job).and_then(|id| log.arguments(id)),
        None => Some(UNKNOWN.into()),
    };
    arguments.is_some_and(|arguments| {
        record::add_arguments(run, &arguments);
        true
    })
}

pub struct Supplement {
    /// `None` if the site sends no commands.
    queue_log: Option<QueueLog>,
    has_complained: bool,
    tools: Tools,
    asked_at: Option<Instant>,
}

impl Supplement {
    pub fn new(settings: &Settings, mut tools: Tools) -> Self {
        tools.timeout = COMMAND_TIME;
        Self {
            queue_log: settings
                .sends_scripts
                .then(|| QueueLog::new(settings.htcondor.queue_log.clone())),
            has_complained: false,
            tools,
            asked_at: None,
        }
    }

    pub fn record(&mut self, mut facts: Vec<Fact>, recorder: &mut RunRecorder) -> Result<()> {
        let is_readable = self.catch_up();
        let log = self.queue_log.as_ref().filter(|_| is_readable);
        for fact in &mut facts {
            let Fact::Ran { run, lacks, .. } = fact else {
                continue;
            };
            if !add_arguments(run, log) {
                lacks.push(Lack::Arguments);
            }
            if lacks_slots(run) {
                lacks.push(Lack::Slots);
            }
        }
        recorder.record(&facts)
    }

    pub fn complete_held_runs(&mut self, recorder: &mut RunRecorder) -> Result<()> {
        let entries = self.with_arguments(recorder.held(Lack::Arguments)?);
        recorder.release(Lack::Arguments, &entries)?;
        let entries = self.with_slots(recorder.held(Lack::Slots)?);
        recorder.release(Lack::Slots, &entries)
    }

    /// False if there is no log to be read.
    fn catch_up(&mut self) -> bool {
        let Some(log) = &mut self.queue_log else {
            return false;
        };
        let Err(cause) = log.catch_up() else {
            return true;
        };
        if !self.has_complained {
            log::warn!(
                "commands go without their arguments, because JOB_QUEUE_LOG cannot be read: {cause}"
            );
            self.has_complained = true;
        }
        false
    }

    /// Those that need wait no longer.
    fn with_arguments(&mut self, all: Vec<Held>) -> Vec<Entry> {
        let is_readable = self.catch_up();
        let log = self.queue_log.as_ref().filter(|_| is_readable);
        let mut ready = Vec::new();
        let mut gone = Vec::new();
        for mut held in all {
            if add_arguments(&mut held.entry.run, log) {
                ready.push(held.entry);
            } else if !can_wait(&held) {
                gone.push(held.entry);
            }
        }
        self.add_arguments_from_history(&mut gone);
        ready.append(&mut gone);
        ready
    }

    /// For jobs that left the queue, and then its log, while no courier was running.
    fn add_arguments_from_history(&self, entries: &mut [Entry]) {
        if entries.is_empty() {
            return;
        }
        let runs = Vec::from_iter(entries.iter().map(|entry| &entry.run));
        let known = history::arguments_of(&self.tools, &runs).unwrap_or_default();
        for Entry { run, .. } in entries {
            let arguments = known.get(&(run.key.job.clone(), run.submitted));
            record::add_arguments(run, arguments.map_or(UNKNOWN, String::as_str));
        }
    }

    /// Those that need wait no longer.
    fn with_slots(&mut self, mut all: Vec<Held>) -> Vec<Entry> {
        let is_too_soon = self
            .asked_at
            .is_some_and(|time| time.elapsed() < COMMAND_TIME);
        if all.is_empty() || is_too_soon {
            return Vec::new();
        }
        match Claims::ask(&self.tools) {
            Ok(claims) => {
                for held in &mut all {
                    claims.fill_in(&mut held.entry.run);
                }
            }
            Err(cause) => log::warn!("cannot ask for the slots of parallel jobs: {cause:#}"),
        }
        self.asked_at = Some(Instant::now());
        all.retain(|held| !lacks_slots(&held.entry.run) || !can_wait(held));
        all.into_iter().map(|held| held.entry).collect()
    }
}
