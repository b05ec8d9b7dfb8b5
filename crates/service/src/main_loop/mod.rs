//! The service's one loop, which takes facts in, and the helper threads that it starts.

#[cfg(test)]
mod tests;

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use base::{
    config::Settings,
    model::Source,
    sys::{state_dir, time},
};
use ledger::{
    Ledger, Switch, Topic,
    scheduler::{self, RunRecorder, Scheduler},
};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::{
    Error, Result,
    chores::{self, prune},
    delivery,
    helpers::Helpers,
    reporter::Reporter,
    watch,
};

const EVENT_INTERVAL: Duration = Duration::from_secs(2);
pub const METRICS_INTERVAL: Duration = Duration::from_secs(15);
const WATCH_INTERVAL: Duration = Duration::from_secs(300);
const PRUNING_INTERVAL: Duration = Duration::from_secs(3600);

pub struct Service {
    pub settings: Arc<Settings>,
    pub ledger: Ledger,
    ledger_inode: Option<u64>,
    /// The scheduler that answers is known to be the ledger's.
    is_source_proven: bool,
    helpers: Helpers,
    stopping: Arc<AtomicBool>,
    server_is_back: Arc<AtomicBool>,
    _lock: File,
}

impl Service {
    pub fn open(settings: Settings) -> Result<Self> {
        let directory = &settings.state_dir;
        let Some(lock) = state_dir::lock_for_service(directory).map_err(Error::System)? else {
            return Err(Error::Busy(directory.clone()));
        };
        // On a full disk we still take in, and keep the facts in memory.
        let _ = state_dir::sign(&lock, &settings.fingerprint);
        let ledger = Ledger::open_or_create(directory, time::now())?;
        let _ = ledger.forget_problems();
        ledger.note_trial(settings.is_read_only, time::now())?;
        Ok(Self {
            helpers: Helpers::new(directory),
            ledger_inode: ledger_inode(directory),
            settings: Arc::new(settings),
            ledger,
            is_source_proven: false,
            stopping: Arc::default(),
            server_is_back: Arc::default(),
            _lock: lock,
        })
    }

    /// From here on, SIGTERM and SIGINT end `run` in good order.
    pub fn stop_on_signals(&self) -> Result<()> {
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register(signal, Arc::clone(&self.stopping))
                .map_err(|cause| Error::System(cause.into()))?;
        }
        Ok(())
    }

    /// Returns after a signal, when it is no longer wanted, or if it cannot go on.
    pub fn run(mut self, scheduler: Arc<dyn Scheduler>, wanted: impl Fn() -> bool) -> Result<()> {
        let mut intake = scheduler.intake(&self.ledger)?;
        let mut reporter = Reporter::new(Topic::Intake);

        // Another scheduler's service must not even deliver from here.
        if let Err(other @ Error::OtherSource(_)) = self.prove_source(&*scheduler) {
            return self.note_intake(&mut reporter, Err(other));
        }
        self.start_delivery()?;
        self.start_chores(&scheduler)?;
        // `systemctl start` waits for this, and so fails if a setting is wrong.
        sd_notify::notify(&[NotifyState::Ready])
            .context("cannot tell systemd of the start")
            .map_err(Error::System)?;
        while wanted() && !self.is_stopping() {
            self.check_ledger_is_there()?;
            let proven = self.prove_source(&*scheduler);
            let taken =
                proven.and_then(|()| Ok(self.with_recorder(|recorder| intake.take_in(recorder))?));
            // The signal may have ended the scheduler's command too.
            if self.is_stopping() {
                break;
            }
            // It may be another that answers after an outage.
            self.is_source_proven = taken.is_ok();
            self.note_intake(&mut reporter, taken)?;
            if self.server_is_back.swap(false, Ordering::Relaxed) {
                // It may have lost starts or stops, and these two need not wait out their pause.
                self.helpers
                    .wake(&[Topic::Reconciliation, Topic::NodeStates]);
            }
            self.helpers.check()?;
            intake.wait(&|| self.is_stopping());
        }
        if self.is_source_proven
            && let Err(cause) = self.with_recorder(|recorder| intake.finish(recorder))
        {
            log::error!("intake: {cause}");
        }
        self.stopping.store(true, Ordering::Relaxed);
        self.helpers.stop();
        log::info!("stopped");
        Ok(())
    }

    fn prove_source(&mut self, scheduler: &dyn Scheduler) -> Result<()> {
        if !self.is_source_proven {
            admit(&mut self.ledger, Source::Told(scheduler.source()?))?;
            self.is_source_proven = true;
        }
        Ok(())
    }

    /// SQLite would go on writing to a file that was deleted.
    fn check_ledger_is_there(&self) -> Result<()> {
        if ledger_inode(&self.settings.state_dir) == self.ledger_inode {
            return Ok(());
        }
        let words = "the ledger was deleted or replaced; the next start goes on from what is there";
        Err(ledger::Error::Unusable(words.into()).into())
    }

    fn with_recorder<T>(&mut self, work: impl FnOnce(&mut RunRecorder) -> T) -> T {
        let wake_the_helpers = || self.helpers.wake(&[Topic::Events, Topic::Delivery]);
        work(&mut RunRecorder {
            on_news: &wake_the_helpers,
            ..RunRecorder::new(&mut self.ledger, &self.settings)
        })
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    fn start_delivery(&mut self) -> Result<()> {
        let (settings, ledger) = (&self.settings, &self.ledger);
        let delivers = settings.server().is_some() && !settings.is_read_only;
        // On a full disk a command that waits for us has only its patience.
        let _ = ledger.set_switch(Switch::ServiceDelivers, delivers);
        if settings.is_read_only {
            log::info!("read_only is on, so runs are recorded but not sent");
            return Ok(());
        }
        let Some((server, sender)) = settings.server().zip(delivery::sender(settings)?) else {
            log::warn!("no server is configured, so runs are recorded but not sent");
            return Ok(());
        };
        log::info!("delivering to cluster {} at {}", server.cluster, server.url);
        // Only links need it, so a full disk must not stop the service here.
        let _ = ledger.note_server_url(&server.url);
        let stopping = Arc::clone(&self.stopping);
        let server_is_back = Arc::clone(&self.server_is_back);
        self.helpers.spawn(Topic::Delivery, move |ledger, wake| {
            delivery::run(sender, ledger, &wake, &stopping, &server_is_back)
        })
    }

    fn start_chores(&mut self, scheduler: &Arc<dyn Scheduler>) -> Result<()> {
        let (settings, helpers) = (&self.settings, &mut self.helpers);
        let site = chores::Shared(settings.clone(), scheduler.clone());
        let chore = chores::reconcile(site.clone());
        helpers.repeat(Topic::Reconciliation, settings.reconcile_interval, chore)?;
        if let Some(server) = settings.server().filter(|_| !settings.is_read_only) {
            let chore = chores::report_nodes(site.clone(), server);
            helpers.repeat(Topic::NodeStates, settings.node_state_interval(), chore)?;
        }
        match chores::announce(settings)? {
            Some(chore) => helpers.repeat(Topic::Events, EVENT_INTERVAL, chore)?,
            None if settings.nats.is_on() => {}
            // Those of a broker that was given up would keep their runs from being pruned. A full disk can wait.
            None => _ = self.ledger.drop_all_events(),
        }
        if let Some(chore) = watch::chore(site.clone()) {
            // Looks that overlap tell since when a job is idle.
            let half_a_window = Duration::from_secs(settings.notices.idle_window as u64 / 2);
            helpers.repeat(Topic::Watch, WATCH_INTERVAL.min(half_a_window), chore)?;
        }
        if let Some(file) = settings.metrics_file.clone() {
            let chore = chores::write_metrics(site, file);
            helpers.repeat(Topic::Metrics, METRICS_INTERVAL, chore)?;
        }
        let settings = settings.clone();
        let chore = move |ledger: &mut Ledger| {
            chores::look_for_damage(ledger)?;
            prune(ledger, &settings)
        };
        helpers.repeat(Topic::Housekeeping, PRUNING_INTERVAL, chore)
    }

    /// Fails if the service cannot go on.
    fn note_intake(&mut self, reporter: &mut Reporter, taken: Result<()>) -> Result<()> {
        if reporter.is_failing() && taken.is_ok() {
            self.helpers.wake(&[Topic::Reconciliation]);
        }
        reporter.report(&self.ledger, &taken)?;
        match taken {
            Err(Error::Scheduler(scheduler::Error::HiddenJobs(_)) | Error::OtherSource(_)) => taken,
            _ => Ok(()),
        }
    }
}

/// Binds the ledger to its first source, and fails for any other.
pub fn admit(ledger: &mut Ledger, source: Source) -> Result<()> {
    Ok(ledger.edit_binding(|binding| binding.admit(source, time::now()))??)
}

fn ledger_inode(state_dir: &Path) -> Option<u64> {
    Some(fs::metadata(state_dir.join(state_dir::LEDGER)).ok()?.ino())
}
