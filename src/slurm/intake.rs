//! Feeds the service by polling Slurm.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::{live::Live, poll::Poller};
use crate::{
    config::Settings,
    scheduler::{FactSink, Intake, Result},
};

/// How soon a wait notices that the service is to stop.
const TICK: Duration = Duration::from_millis(250);

pub struct PollIntake {
    poller: Poller,
    slurm: Live,
    interval: Duration,
    next_poll: Instant,
}

impl PollIntake {
    pub fn new(poller: Poller, settings: &Settings) -> Self {
        Self {
            poller,
            slurm: Live::new(settings),
            interval: settings.slurm.poll_interval,
            next_poll: Instant::now(),
        }
    }
}

impl Intake for PollIntake {
    fn take_in(&mut self, record: &mut FactSink) -> Result<()> {
        let began = Instant::now();
        let polled = self.poller.poll(&mut self.slurm, record);
        // However slow a poll was, the controller gets a rest.
        self.next_poll = (began + self.interval).max(Instant::now() + self.interval / 2);
        polled.map(drop)
    }

    fn wait(&mut self, is_stopping: &dyn Fn() -> bool) {
        while !is_stopping() && Instant::now() < self.next_poll {
            thread::sleep((self.next_poll - Instant::now()).min(TICK));
        }
        // The service may skip a poll, and must still not hurry.
        self.next_poll = Instant::now() + self.interval;
    }

    /// Slurm still shows at the next start what a last poll would find.
    fn finish(&mut self, _: &mut FactSink) -> Result<()> {
        Ok(())
    }
}
