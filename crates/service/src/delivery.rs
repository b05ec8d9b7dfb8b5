//! Drives the sender with the real clock: for the service, and for a command that ends afterwards.

use std::{
    fmt::Display,
    mem,
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::Receiver,
    },
    thread,
    time::{Duration, Instant},
};

use base::{
    config::Settings,
    sys::{state_dir, text::counted, time},
};
use cockpit::{
    Api, Connection,
    hardware::Hardware,
    sender::{Pass, Sender, backoff},
};
use ledger::{Backlog, Ledger, Switch, Topic};

use crate::{Error, Result, chores, helpers::Chore, reporter::Reporter, status};

/// How soon we notice what another process has put into the ledger.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// Failures in a row, which take some seconds. Fewer are not worth a question to the scheduler.
const LONG_OUTAGE: u32 = 5;
/// A problem from before may be over, and the service tries again within 16 s.
const GRACE_FOR_THE_SERVICE: Duration = Duration::from_secs(20);
/// Long enough for a starting service to take the lock.
const PAUSE: Duration = Duration::from_millis(40);
const FIRST_WORD: Duration = Duration::from_secs(3);
const BETWEEN_WORDS: Duration = Duration::from_secs(15);

/// `None` if no server is configured.
pub fn sender(settings: &Settings) -> Result<Option<Sender<Connection>>> {
    let Some(server) = &settings.server() else {
        return Ok(None);
    };
    let hardware = Hardware::with_lasting_map(settings).map_err(Error::Misconfigured)?;
    Ok(Some(Sender::new(Api::connect(server), hardware, settings)))
}

/// A slow server must not keep the ledger from showing progress.
fn pass_for_a_second(sender: &mut Sender<Connection>, ledger: &mut Ledger) -> Result<Pass> {
    let began = Instant::now();
    Ok(sender.pass(ledger, time::now(), || began.elapsed() < LOOK_AGAIN)?)
}

pub fn run(
    mut sender: Sender<Connection>,
    ledger: Ledger,
    wake_ups: &Receiver<()>,
    stopping: &AtomicBool,
    server_is_back: &AtomicBool,
) -> Result<()> {
    let mut ledger = ledger.without_waiting_for_the_disk()?;
    let mut delivery = Reporter::new(Topic::Delivery);
    let mut gpu_map = Reporter::new(Topic::GpuMap);
    let mut outages = 0;
    let mut was_long = false;
    while !stopping.load(Ordering::Relaxed) {
        let pass = pass_for_a_second(&mut sender, &mut ledger);
        let map_health = sender
            .placer
            .hardware
            .map_health()
            .map_err(Error::Misconfigured);
        if map_health.is_err() || gpu_map.is_failing() {
            gpu_map.report(&ledger, &map_health)?;
        }
        let failure = match pass {
            Ok(Pass::Idle) => {
                let _ = wake_ups.recv_timeout(LOOK_AGAIN);
                continue;
            }
            Ok(Pass::Delivered(count)) => {
                if count > 0 || delivery.is_failing() {
                    delivery.report(&ledger, &Ok(()))?;
                }
                server_is_back.fetch_or(mem::take(&mut was_long), Ordering::Relaxed);
                outages = 0;
                continue;
            }
            Ok(Pass::Unreachable(failure)) => failure.into(),
            // The runs that keep failing have pauses of their own.
            Ok(Pass::Interrupted(delivered, failure)) => {
                outages = if delivered > 0 { 0 } else { outages.min(1) };
                failure.into()
            }
            Err(error) => error,
        };
        delivery.report(&ledger, &Err(failure))?;
        thread::sleep(backoff(outages));
        outages += 1;
        was_long |= outages >= LONG_OUTAGE;
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    /// The command has the state directory to itself.
    Held,
    /// It takes the lock for a second at a time, and leaves the work to a service that has it.
    Shared,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// Some runs may still wait for the server's commit.
    Sent,
    Finished,
}

/// How a command gets its changes to the server. It cannot wait for an outage to pass.
pub struct Handover<'a> {
    settings: &'a Settings,
    lock: Lock,
    restart_command: &'a str,
    /// Made when it is first needed.
    sender: Option<Sender<Connection>>,
    announce: Option<Box<dyn Chore>>,
    failures: u32,
}

fn waiting(problem: impl Display) -> Error {
    Error::Server(format!("{problem}; the runs wait in the ledger"))
}

fn progress_in_words(due: usize, unlisted: usize) -> String {
    if due > 0 {
        return format!("sending {}", counted(due, "more run"));
    }
    format!(
        "waiting for ClusterCockpit to list {} (by default up to 2 minutes)",
        counted(unlisted, "run")
    )
}

impl<'a> Handover<'a> {
    pub fn new(settings: &'a Settings, lock: Lock, restart_command: &'a str) -> Result<Self> {
        let announce = chores::announce(settings)?;
        Ok(Self {
            settings,
            lock,
            restart_command,
            sender: None,
            announce: announce.map(|chore| Box::new(chore) as Box<dyn Chore>),
            failures: 0,
        })
    }

    pub fn deliver(&mut self, ledger: &mut Ledger, until: Until) -> Result<()> {
        if self.settings.is_read_only {
            return Ok(());
        }
        // Runs that come later are not ours to wait for, or a busy site would keep us for ever.
        let last_row = ledger.last_in_backlog()?.unwrap_or(0);
        let began = Instant::now();
        let mut next_word = began + FIRST_WORD;
        let mut last_progress = String::new();
        let mut unchanged_since = (began, Backlog::default());
        loop {
            let directory = &self.settings.state_dir;
            let own_lock = match self.lock {
                Lock::Held => None,
                Lock::Shared => state_dir::lock(directory).map_err(Error::System)?,
            };
            let is_own_work = self.lock == Lock::Held || own_lock.is_some();
            let announced = is_own_work.then(|| self.work(ledger)).transpose()?;
            drop(own_lock);

            let backlog = ledger.backlog_up_to(last_row, time::now())?;
            let (due, uncommitted) = (backlog.due_now, backlog.waiting);
            let is_done = due == 0 && (until == Until::Sent || uncommitted == 0);
            if is_done || self.settings.server().is_none() {
                return match status::first_complaint(ledger)?.filter(|_| is_own_work) {
                    Some(problem) => Err(waiting(problem)),
                    None => announced.unwrap_or(Ok(())),
                };
            }
            if !is_own_work {
                self.check_on_the_service(ledger, began)?;
            }
            if backlog != unchanged_since.1 {
                unchanged_since = (Instant::now(), backlog);
            }
            let patience = self.settings.commit_wait().max(Duration::from_secs(120));
            if unchanged_since.0.elapsed() > patience + GRACE_FOR_THE_SERVICE {
                return Err(waiting("the server does not list what it was sent"));
            }
            let progress = progress_in_words(due as usize, uncommitted as usize);
            if Instant::now() > next_word && progress != last_progress {
                log::info!("{progress}");
                last_progress = progress;
                next_word = Instant::now() + BETWEEN_WORDS;
            }
            if due == 0 {
                thread::sleep(5 * PAUSE);
            } else if self.lock == Lock::Shared {
                thread::sleep(PAUSE);
            }
        }
    }

    /// For about a second. The inner error is the broker's, which holds up no delivery.
    fn work(&mut self, ledger: &mut Ledger) -> Result<Result<()>> {
        if self.sender.is_none() {
            self.sender = sender(self.settings)?;
        }
        let pass = (self.sender.as_mut()).map(|sender| pass_for_a_second(sender, ledger));
        let announced = self.announce.as_mut().map_or(Ok(()), |chore| chore(ledger));
        match pass.transpose()?.unwrap_or(Pass::Idle) {
            Pass::Idle | Pass::Delivered(0) => {}
            Pass::Delivered(_) => ledger.note(Topic::Delivery, time::now(), None)?,
            // A connection may have gone stale, or an answer been lost.
            Pass::Interrupted(1.., _) => self.failures = 0,
            Pass::Interrupted(..) if self.failures < 5 => self.failures += 1,
            Pass::Unreachable(_) if self.failures == 0 => self.failures += 1,
            Pass::Interrupted(_, why) | Pass::Unreachable(why) => return Err(waiting(why)),
        }
        Ok(announced)
    }

    /// The service delivers under the settings that it was started with.
    pub fn check_service_has_these_settings(&self) -> Result<()> {
        let Self { settings, .. } = self;
        let changed = state_dir::changed_settings(&settings.state_dir, &settings.fingerprint);
        if changed.is_empty() {
            return Ok(());
        }
        let (names, restart) = (changed.join(", "), self.restart_command);
        let words =
            format!("the service still has the old settings ({names}); first run: {restart}");
        Err(Error::NeedsRestart(words))
    }

    fn check_on_the_service(&self, ledger: &Ledger, began: Instant) -> Result<()> {
        if ledger.switch(Switch::ServiceDelivers)? == Some(false) {
            self.check_service_has_these_settings()?;
        }
        if began.elapsed() < GRACE_FOR_THE_SERVICE {
            return Ok(());
        }
        let stalled = status::why_stalled(self.settings, None, time::now());
        let Some(problem) = stalled.or(ledger.problem(Topic::Delivery)?) else {
            return Ok(());
        };
        self.check_service_has_these_settings()?;
        Err(waiting(problem))
    }
}
