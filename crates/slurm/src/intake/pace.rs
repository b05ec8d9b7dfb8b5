//! The intake as the service drives it: a step, and a pause.

use std::{
    thread,
    time::{Duration, Instant},
};

use base::config::Settings;
use ledger::scheduler::{Intake, Result, RunRecorder};

use super::Poller;
use crate::source::Live;

/// How soon a wait notices that the service is to stop.
const TICK: Duration = Duration::from_millis(250);

pub struct Polling {
    poller: Poller<Live>,
    shortest_interval: Duration,
    adapts_interval: bool,
    next_poll: Instant,
}

impl Polling {
    pub fn new(poller: Poller<Live>, settings: &Settings) -> Self {
        Self {
            poller,
            shortest_interval: settings.slurm.poll_interval(),
            adapts_interval: settings.slurm.chosen_poll_interval.is_none(),
            next_poll: Instant::now(),
        }
    }

    fn interval(&self) -> Duration {
        if self.adapts_interval {
            self.shortest_interval.max(self.poller.queue.pause())
        } else {
            self.shortest_interval
        }
    }
}

impl Intake for Polling {
    fn take_in(&mut self, recorder: &mut RunRecorder) -> Result<()> {
        let began = Instant::now();
        let polled = self.poller.step(recorder, self.interval() / 4);
        // However slow a poll was, the controller gets a rest.
        self.next_poll = (began + self.interval()).max(Instant::now() + self.interval() / 4);
        polled.map(drop)
    }

    fn wait(&mut self, is_stopping: &dyn Fn() -> bool) {
        while !is_stopping() && Instant::now() < self.next_poll {
            thread::sleep(TICK.min(self.next_poll - Instant::now()));
        }
        // The service may skip a poll, and must still not hurry.
        self.next_poll = Instant::now() + self.interval();
    }

    /// Slurm still shows at the next start what a last poll would find.
    fn finish(&mut self, recorder: &mut RunRecorder) -> Result<()> {
        Ok(self.poller.flush(recorder)?)
    }
}
