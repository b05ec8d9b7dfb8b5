//! The threads beside the service's loop. Each has a connection to the ledger of its own.

use std::{
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use ledger::{Ledger, Topic};

use crate::{Error, Result, reporter::Reporter};

/// How long a request in flight may delay the end. Cutting it off loses nothing.
const GRACE: Duration = Duration::from_secs(2);
/// The last seconds of an outage are not yet in the history when it ends.
const SECOND_RECONCILIATION: Duration = Duration::from_secs(15);

pub trait Chore: FnMut(&mut Ledger) -> Result<()> + Send + 'static {}
impl<T: FnMut(&mut Ledger) -> Result<()> + Send + 'static> Chore for T {}

/// After a failure a chore comes back sooner. It was no routine the first time, when it was called for, and after a failure.
pub fn pause(topic: Topic, interval: Duration, was_routine: bool, failures: u32) -> Duration {
    interval.min(match failures {
        0 if topic == Topic::Reconciliation && !was_routine => SECOND_RECONCILIATION,
        0 => interval,
        in_a_row => Duration::from_secs(1 << in_a_row.min(7)),
    })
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
        let ledger = Ledger::open(&self.state_dir)?.context("the ledger has gone");
        let ledger = ledger.map_err(Error::System)?;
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

    /// Does a chore now, at its interval, and when woken. An interval of zero switches it off.
    pub fn repeat(
        &mut self,
        topic: Topic,
        interval: Duration,
        mut chore: impl Chore,
    ) -> Result<()> {
        if interval.is_zero() {
            return Ok(());
        }
        self.spawn(topic, move |mut ledger, wake_ups| {
            let mut reporter = Reporter::new(topic);
            let mut failures = 0;
            let mut is_routine = false;
            loop {
                let result = chore(&mut ledger);
                failures = if result.is_ok() { 0 } else { failures + 1 };
                reporter.report(&ledger, &result)?;
                is_routine =
                    match wake_ups.recv_timeout(pause(topic, interval, is_routine, failures)) {
                        Err(RecvTimeoutError::Disconnected) => return Ok(()),
                        Err(RecvTimeoutError::Timeout) => failures == 0,
                        Ok(()) => false,
                    };
            }
        })
    }

    pub fn wake(&self, topics: &[Topic]) {
        for helper in self.all.iter().filter(|one| topics.contains(&one.topic)) {
            // If the channel is full, it is about to wake anyway.
            let _ = helper.wake_up.try_send(());
        }
    }

    /// Fails with the reason if a helper has ended.
    pub fn check(&mut self) -> Result<()> {
        let Some(ended) = self.all.iter().position(|one| one.thread.is_finished()) else {
            return Ok(());
        };
        let Helper { topic, thread, .. } = self.all.remove(ended);
        let panic = anyhow!("internal error in {}", topic.into_str());
        thread.join().unwrap_or(Err(Error::System(panic)))
    }

    pub fn stop(self) {
        let threads: Vec<_> = self.all.into_iter().map(|helper| helper.thread).collect();
        let began = Instant::now();
        while began.elapsed() < GRACE && !threads.iter().all(JoinHandle::is_finished) {
            thread::sleep(Duration::from_millis(10));
        }
    }
}
