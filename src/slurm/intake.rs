//! Feeds the service by polling Slurm.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;

use super::{
    bulletin::Bulletin, live::Live, poll::Poller, record::RecordRules, scripts,
    scripts::ScriptQueue,
};
use crate::{
    config::Settings,
    ledger,
    model::{Ending, Fact},
    scheduler::{FactSink, Intake, Result},
};

/// How soon a wait notices that the service is to stop.
const TICK: Duration = Duration::from_millis(250);
/// Where each poll needs a whole listing, the pause is this many times what that takes.
const PAUSE_FOR_A_LISTING: u32 = 30;
/// Well below the usual MinJobAge.
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

pub struct PollIntake {
    poller: Poller,
    slurm: Live,
    rules: RecordRules,
    scripts: Option<ScriptQueue>,
    shortest_interval: Duration,
    adapts_interval: bool,
    next_poll: Instant,
}

impl PollIntake {
    pub fn new(poller: Poller, settings: &Settings, bulletin: Arc<Bulletin>) -> Result<Self> {
        let scripts = scripts::Fetcher::new(settings)
            .map(ScriptQueue::start)
            .transpose();
        Ok(Self {
            poller,
            slurm: Live::for_the_service(settings, bulletin),
            rules: RecordRules::new(settings),
            scripts: scripts.context("cannot start a thread")?,
            shortest_interval: settings.slurm.poll_interval(),
            adapts_interval: settings.slurm.chosen_poll_interval.is_none(),
            next_poll: Instant::now(),
        })
    }

    fn interval(&self) -> Duration {
        if !self.adapts_interval {
            return self.shortest_interval;
        }
        (self.slurm.unavoidable_cost * PAUSE_FOR_A_LISTING)
            .clamp(self.shortest_interval, LONGEST_INTERVAL)
    }

    fn poll(&mut self, record: &mut FactSink) -> Result<()> {
        let Some(scripts) = &mut self.scripts else {
            return self.poller.poll(&mut self.slurm, record).map(drop);
        };
        // If the ledger fails, the poller keeps the facts, and knows how many it can.
        let polled = self.poller.poll(&mut self.slurm, &mut |facts| {
            scripts.collect(Duration::ZERO);
            scripts.release(record)?;
            scripts.add(facts);
            Ok(())
        });
        polled.map(drop)
    }

    fn record_those_with_scripts(&mut self, record: &mut FactSink) -> ledger::Result<()> {
        let Some(scripts) = &mut self.scripts else {
            return Ok(());
        };
        scripts.collect(self.shortest_interval / 4);
        scripts.release(record)
    }

    fn record_missed_runs(&mut self, record: &mut FactSink) -> ledger::Result<()> {
        let mut facts = Vec::new();
        for job in &self.slurm.missed {
            if let (Ok(run), Some(end)) = (job.run(&self.rules), job.ending()) {
                facts.push(Fact::ran(
                    run,
                    Some(Ending {
                        inferred: true,
                        ..end
                    }),
                    true,
                ));
            }
        }
        if !facts.is_empty() {
            record(&facts)?;
        }
        self.slurm.missed.clear();
        Ok(())
    }
}

impl Intake for PollIntake {
    fn take_in(&mut self, record: &mut FactSink) -> Result<()> {
        let began = Instant::now();
        let polled = self.poll(record);
        // However slow a poll was, the controller gets a rest.
        self.next_poll = (began + self.interval()).max(Instant::now() + self.interval() / 2);
        self.record_those_with_scripts(record)?;
        polled?;
        if self.scripts.as_ref().is_none_or(ScriptQueue::is_empty) {
            self.record_missed_runs(record)?;
            self.slurm.notes.delete_used();
        }
        Ok(())
    }

    fn wait(&mut self, is_stopping: &dyn Fn() -> bool) {
        while !is_stopping() && Instant::now() < self.next_poll {
            thread::sleep(
                self.next_poll
                    .saturating_duration_since(Instant::now())
                    .min(TICK),
            );
        }
        // The service may skip a poll, and must still not hurry.
        self.next_poll = Instant::now() + self.interval();
    }

    /// Slurm still shows at the next start what a last poll would find.
    fn finish(&mut self, record: &mut FactSink) -> Result<()> {
        if let Some(scripts) = &mut self.scripts {
            scripts.collect(Duration::from_secs(1));
            scripts.give_up();
            scripts.release(record)?;
        }
        Ok(())
    }
}
