//! Adds to a run what the plugin cannot know: its arguments, and what a parallel job's slots hold.
//!
//! A start waits here for a little while if it must, and no other run waits with it. If the courier
//! dies meanwhile, reconciliation or the run's end states it again.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use super::{
    queue_log::QueueLog,
    record,
    record::JobId,
    tools::{history, parallel::Claims, wrapper_nodes::WrapperNodes},
};
use crate::{
    config::Settings,
    ledger,
    model::{Fact, Run, RunKey},
    scheduler::FactSink,
    sys::command::Tools,
};

const UNKNOWN: &str = "[its arguments are not known]";
const PATIENCE: Duration = Duration::from_secs(20);
/// The least time between two questions to the collector, and the most that any command gets.
const COMMAND_TIME: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Waiting {
    fact: Fact,
    since: Instant,
    lacks_arguments: bool,
}

impl Waiting {
    fn run(&mut self) -> Option<&mut Run> {
        match &mut self.fact {
            Fact::Ran { run, .. } => Some(run),
            Fact::Ended { .. } => None,
        }
    }

    fn lacks_slots(&self) -> bool {
        matches!(&self.fact, Fact::Ran { run, end: None, .. } if run.nodes.iter().any(|node| !node.slots.is_empty()))
    }
}

pub struct Supplement {
    /// `None` if the site sends no commands.
    queue_log: Option<QueueLog>,
    has_complained: bool,
    tools: Tools,
    asked_at: Option<Instant>,
    wrapper_nodes: WrapperNodes,
    waiting: Vec<Waiting>,
}

impl Supplement {
    pub fn new(settings: &Settings, mut tools: Tools) -> Self {
        tools.timeout = COMMAND_TIME;
        Self {
            queue_log: settings
                .sends_scripts
                .then(|| QueueLog::new(settings.htcondor.queue_log.clone())),
            has_complained: false,
            wrapper_nodes: WrapperNodes::new(tools.clone()),
            tools,
            asked_at: None,
            waiting: Vec::new(),
        }
    }

    /// Records what is complete. After a failure it is as it was, and `facts` must come again.
    pub fn pass_on(&mut self, facts: Vec<Fact>, record: &mut FactSink) -> ledger::Result<()> {
        let ended: HashSet<RunKey> = facts
            .iter()
            .filter(|fact| fact.end().is_some())
            .map(|fact| fact.key().clone())
            .collect();
        let mut all = self.waiting.clone();
        let since = Instant::now();
        all.extend(facts.into_iter().map(|fact| Waiting {
            fact,
            since,
            lacks_arguments: true,
        }));
        self.add_arguments(&mut all);
        self.add_claims(&mut all);
        let goes_on_waiting = |one: &Waiting| {
            (one.lacks_arguments || one.lacks_slots())
                && one.since.elapsed() < PATIENCE
                && !ended.contains(one.fact.key())
        };
        let (waiting, ready): (Vec<Waiting>, Vec<Waiting>) =
            all.into_iter().partition(goes_on_waiting);
        self.record(ready, record)?;
        self.waiting = waiting;
        Ok(())
    }

    pub fn give_up(&mut self, record: &mut FactSink) -> ledger::Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        self.record(waiting, record)
    }

    fn record(&mut self, mut ready: Vec<Waiting>, record: &mut FactSink) -> ledger::Result<()> {
        if ready.is_empty() {
            return Ok(());
        }
        self.add_arguments_from_history(&mut ready);
        for one in &mut ready {
            self.wrapper_nodes.drop_doubtful_ids(&mut one.fact);
        }
        record(&Vec::from_iter(ready.into_iter().map(|one| one.fact)))
    }

    /// For jobs that left the queue, and then its log, while no courier was running.
    fn add_arguments_from_history(&self, ready: &mut [Waiting]) {
        let mut runs: Vec<&mut Run> = ready
            .iter_mut()
            .filter(|one| one.lacks_arguments)
            .filter_map(Waiting::run)
            .collect();
        if runs.is_empty() {
            return;
        }
        let known =
            history::arguments_of(&self.tools, &Vec::from_iter(runs.iter().map(|run| &**run)))
                .unwrap_or_default();
        for run in &mut runs {
            let arguments = known.get(&(run.key.job.clone(), run.submitted));
            record::add_arguments(run, arguments.map_or(UNKNOWN, String::as_str));
        }
    }

    fn readable_log(&mut self) -> Option<&QueueLog> {
        let log = self.queue_log.as_mut()?;
        let Err(cause) = log.catch_up() else {
            return Some(log);
        };
        if !self.has_complained {
            log::warn!(
                "commands go without their arguments, because JOB_QUEUE_LOG cannot be read: {cause}"
            );
            self.has_complained = true;
        }
        None
    }

    fn add_arguments(&mut self, all: &mut [Waiting]) {
        let log = self.readable_log();
        for one in all.iter_mut().filter(|one| one.lacks_arguments) {
            one.lacks_arguments = false;
            let Some(run) = one.run() else { continue };
            let Some(log) = log else {
                record::add_arguments(run, UNKNOWN);
                continue;
            };
            match JobId::parse(&run.key.job).and_then(|id| log.arguments(id)) {
                Some(arguments) => record::add_arguments(run, &arguments),
                None => one.lacks_arguments = true,
            }
        }
    }

    fn add_claims(&mut self, all: &mut [Waiting]) {
        let is_too_soon = self
            .asked_at
            .is_some_and(|time| time.elapsed() < COMMAND_TIME);
        if is_too_soon || !all.iter().any(Waiting::lacks_slots) {
            return;
        }
        match Claims::ask(&self.tools) {
            Ok(claims) => all
                .iter_mut()
                .filter_map(Waiting::run)
                .for_each(|run| claims.fill_in(run)),
            Err(cause) => log::warn!("cannot ask for the slots of parallel jobs: {cause:#}"),
        }
        self.asked_at = Some(Instant::now());
    }
}
