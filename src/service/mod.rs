//! What the HTCondor courier and `slurm-sync` have in common: the lock, the ledger, and the
//! threads that deliver and tidy up while the caller feeds in facts.

mod chores;
mod delivery;
pub mod reconcile;
mod reporter;
pub mod status;

use std::{
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{
            Receiver, RecvTimeoutError, SyncSender, {self},
        },
    },
    thread::{
        JoinHandle, {self},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use signal_hook::consts::{SIGINT, SIGTERM};

pub use crate::service::{
    chores::prune,
    delivery::{courier, deliver_now},
    reporter::Reporter,
};
use crate::{
    cli::exit::Exit,
    config::settings::Settings,
    ledger::{Ledger, Topic},
    model::Fact,
    scheduler::Scheduler,
    service::chores::Chore,
    sys::{state_dir, time},
};

/// How long a request in flight may delay the end. Cutting it off loses nothing.
const GRACE: Duration = Duration::from_secs(2);

/// The last seconds of an outage are not yet in the history when it ends.
const SECOND_LOOK: Duration = Duration::from_secs(15);

/// A thread, and the bell that wakes it. It ends when the bell is dropped.
struct Helper {
    bell: SyncSender<()>,
    thread: JoinHandle<Result<()>>,
}

pub struct Service {
    pub settings: Arc<Settings>,
    pub ledger: Ledger,
    stopping: Arc<AtomicBool>,
    server_is_back: Arc<AtomicBool>,
    helpers: Vec<(Topic, Helper)>,
    _lock: File,
}

impl Service {
    pub fn open(settings: Settings) -> Result<Self> {
        let directory = &settings.state_dir;
        let Some(lock) = state_dir::lock(directory)? else {
            bail!(Exit::TryLater.saying(format!(
                "another process is delivering from {}",
                directory.display()
            )));
        };
        let ledger = Ledger::open_or_create(directory, time::now())?;
        // On a full disk we still poll, and keep the facts in memory.
        let _ = (
            ledger.forget_problems(),
            state_dir::sign(&lock, settings.fingerprint),
        );
        Ok(Self {
            settings: Arc::new(settings),
            ledger,
            stopping: Arc::default(),
            server_is_back: Arc::default(),
            helpers: Vec::new(),
            _lock: lock,
        })
    }

    pub fn start(&mut self, scheduler: impl Fn() -> Box<dyn Scheduler>) -> Result<()> {
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register(signal, Arc::clone(&self.stopping))?;
        }
        match (&self.settings.server, courier(&self.settings)?) {
            (Some(server), Some(courier)) => {
                log::info!("delivering to cluster {} at {}", server.cluster, server.url);
                let [stopping, server_is_back] =
                    [&self.stopping, &self.server_is_back].map(Arc::clone);
                self.spawn(Topic::Delivery, move |ledger, bell| {
                    delivery::run(courier, ledger, &bell, &stopping, &server_is_back)
                })?;
            }
            _ => log::warn!("no server is configured, so runs are recorded but not sent"),
        }
        let settings = Arc::clone(&self.settings);
        self.every(
            Topic::Reconciliation,
            settings.reconcile_interval,
            chores::reconcile(&settings, scheduler()),
        )?;
        if let Some(server) = &settings.server {
            self.every(
                Topic::NodeStates,
                settings.node_state_interval,
                chores::report_nodes(&settings, server, scheduler()),
            )?;
        }
        if let Some(file) = &settings.metrics_file {
            self.every(
                Topic::Metrics,
                Duration::from_secs(15),
                chores::write_metrics(&settings, file),
            )?;
        }
        self.every(
            Topic::Housekeeping,
            Duration::from_secs(3600),
            move |ledger: &mut Ledger| prune(ledger, &settings),
        )
    }

    fn spawn(
        &mut self,
        topic: Topic,
        work: impl FnOnce(Ledger, Receiver<()>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let ledger = Ledger::open(&self.settings.state_dir)?.context("the ledger has gone")?;
        let (bell, rings) = mpsc::sync_channel(1);
        let thread = thread::Builder::new()
            .name(topic.name().into())
            .spawn(move || work(ledger, rings))?;
        self.helpers.push((topic, Helper { bell, thread }));
        Ok(())
    }

    /// Does a chore now, at every interval, and when woken. After a failure it comes back sooner.
    fn every(&mut self, topic: Topic, interval: Duration, mut chore: impl Chore) -> Result<()> {
        if interval.is_zero() {
            return Ok(());
        }
        self.spawn(topic, move |mut ledger, bell| {
            let (mut reporter, mut failures, mut was_called) = (Reporter::new(topic), 0, true);
            loop {
                let result = chore(&mut ledger);
                let is_news = was_called || failures > 0;
                failures = if result.is_ok() { 0 } else { failures + 1 };
                reporter.report(&ledger, &result)?;
                let pause = match failures {
                    0 if is_news && topic == Topic::Reconciliation => interval.min(SECOND_LOOK),
                    0 => interval,
                    _ => interval.min(Duration::from_secs(1 << failures.min(7))),
                };
                match bell.recv_timeout(pause) {
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                    rang => was_called = rang.is_ok(),
                }
            }
        })
    }

    fn wake(&self, topic: Topic) {
        for (_, helper) in self.helpers.iter().filter(|(other, _)| *other == topic) {
            let _ = helper.bell.try_send(());
        }
    }

    pub fn record(&mut self, facts: &[Fact]) -> Result<()> {
        if self.ledger.record(&self.settings, facts, time::now())? > 0 {
            self.wake(Topic::Delivery);
        }
        Ok(())
    }

    /// Notes how the caller's own work went. It fails if the service cannot go on.
    pub fn report(&mut self, reporter: &mut Reporter, result: &Result<()>) -> Result<()> {
        if reporter.is_failing() && result.is_ok() {
            self.wake(Topic::Reconciliation);
        }
        if self.server_is_back.swap(false, Ordering::Relaxed) {
            // It may have lost starts or stops, and these two need not wait out their pause.
            [Topic::Reconciliation, Topic::NodeStates]
                .into_iter()
                .for_each(|topic| self.wake(topic));
        }
        reporter.report(&self.ledger, result)?;
        match self
            .helpers
            .iter()
            .position(|(_, helper)| helper.thread.is_finished())
        {
            Some(ended) if !self.is_stopping() => {
                let (topic, helper) = self.helpers.remove(ended);
                helper
                    .thread
                    .join()
                    .ok()
                    .with_context(|| format!("internal error in {}", topic.name()))?
            }
            _ => Ok(()),
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    pub fn stop(self) -> Result<()> {
        self.stopping.store(true, Ordering::Relaxed);
        let threads: Vec<_> = self
            .helpers
            .into_iter()
            .map(|(_, helper)| helper.thread)
            .collect();
        let began = Instant::now();
        while began.elapsed() < GRACE && !threads.iter().all(JoinHandle::is_finished) {
            thread::sleep(Duration::from_millis(10));
        }
        log::info!("stopped");
        Ok(())
    }
}
