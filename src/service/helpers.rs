//! The threads beside the service's loop. Each has a connection to the ledger of its own.

use std::{
    path::{Path, PathBuf},
    sync::{
        mpsc,
        mpsc::{Receiver, RecvTimeoutError, SyncSender},
    },
    thread,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};

use super::{Error, Result, reporter::Reporter};
use crate::ledger::{Ledger, Topic};

/// How long a request in flight may delay the end. Cutting it off loses nothing.
const GRACE: Duration = Duration::from_secs(2);

pub trait Chore: FnMut(&mut Ledger) -> Result<()> + Send + 'static {}
impl<T: FnMut(&mut Ledger) -> Result<()> + Send + 'static> Chore for T {}

#[derive(Clone, Copy)]
pub struct Schedule {
    /// Zero switches the chore off.
    pub interval: Duration,
    /// A shorter pause after the first success, one that was called for, or one that ends a failure.
    pub repeat_after_news: Option<Duration>,
}

/// Why a chore was done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    Routine,
    News,
}

impl Schedule {
    pub fn every(interval: Duration) -> Self {
        Self {
            interval,
            repeat_after_news: None,
        }
    }

    /// After a failure the chore comes back sooner.
    pub(super) fn pause(self, occasion: Occasion, failures_in_a_row: u32) -> Duration {
        let wanted = match (failures_in_a_row, occasion) {
            (0, Occasion::Routine) => self.interval,
            (0, Occasion::News) => self.repeat_after_news.unwrap_or(self.interval),
            (failures, _) => Duration::from_secs(1 << failures.min(7)),
        };
        wanted.min(self.interval)
    }
}

struct Helper {
    topic: Topic,
    /// The thread ends when this is dropped.
    wake_up: SyncSender<()>,
    thread: JoinHandle<Result<()>>,
}

pub struct Helpers {
    state_dir: PathBuf,
    all: Vec<Helper>,
}

impl Helpers {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            state_dir: state_dir.into(),
            all: Vec::new(),
        }
    }

    pub fn spawn(
        &mut self,
        topic: Topic,
        work: impl FnOnce(Ledger, Receiver<()>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let ledger = Ledger::open(&self.state_dir)?
            .context("the ledger has gone")
            .map_err(Error::System)?;
        let (wake_up, wake_ups) = mpsc::sync_channel(1);
        let thread = thread::Builder::new()
            .name(topic.into_str().into())
            .spawn(move || work(ledger, wake_ups))
            .map_err(|cause| Error::System(cause.into()))?;
        self.all.push(Helper {
            topic,
            wake_up,
            thread,
        });
        Ok(())
    }

    /// Does a chore now, on its schedule, and when woken.
    pub fn repeat(
        &mut self,
        topic: Topic,
        schedule: Schedule,
        mut chore: impl Chore,
    ) -> Result<()> {
        if schedule.interval.is_zero() {
            return Ok(());
        }
        self.spawn(topic, move |mut ledger, wake_ups| {
            let mut reporter = Reporter::new(topic);
            let mut failures = 0;
            let mut occasion = Occasion::News;
            loop {
                let result = chore(&mut ledger);
                failures = if result.is_ok() { 0 } else { failures + 1 };
                reporter.report(&ledger, &result)?;
                occasion = match wake_ups.recv_timeout(schedule.pause(occasion, failures)) {
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                    Err(RecvTimeoutError::Timeout) if failures == 0 => Occasion::Routine,
                    Err(RecvTimeoutError::Timeout) | Ok(()) => Occasion::News,
                };
            }
        })
    }

    pub fn wake(&self, topic: Topic) {
        for helper in self.all.iter().filter(|helper| helper.topic == topic) {
            // If the channel is full, it is about to wake anyway.
            let _ = helper.wake_up.try_send(());
        }
    }

    /// Fails with the reason if a helper has ended.
    pub fn check(&mut self) -> Result<()> {
        let Some(ended) = self
            .all
            .iter()
            .position(|helper| helper.thread.is_finished())
        else {
            return Ok(());
        };
        let helper = self.all.remove(ended);
        match helper.thread.join() {
            Ok(result) => result,
            Err(_) => Err(Error::System(anyhow!(
                "internal error in {}",
                helper.topic.into_str()
            ))),
        }
    }

    pub fn stop(self) {
        let threads: Vec<_> = self.all.into_iter().map(|helper| helper.thread).collect();
        let began = Instant::now();
        while began.elapsed() < GRACE && !threads.iter().all(JoinHandle::is_finished) {
            thread::sleep(Duration::from_millis(10));
        }
    }
}
