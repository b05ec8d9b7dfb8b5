//! Drives the sender with the real clock.

use std::{
    ops::ControlFlow,
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::Receiver,
    },
    thread,
    time::{Duration, Instant},
};

use super::{Error, Result, reporter::Reporter};
use crate::{
    cockpit::{
        Api, Connection,
        sender::{Pass, Sender, backoff},
    },
    config::Settings,
    hardware::Hardware,
    ledger::{Ledger, Topic},
    sys::time,
};

/// How soon we notice what another process has put into the ledger.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// Failures in a row, which take some seconds. Fewer are not worth a question to the scheduler.
const LONG_OUTAGE: u32 = 5;

/// `None` if no server is configured.
pub fn sender(settings: &Settings) -> Result<Option<Sender<Connection>>> {
    let Some(server) = &settings.server() else {
        return Ok(None);
    };
    let hardware = Hardware::with_lasting_map(settings).map_err(Error::Misconfigured)?;
    Ok(Some(Sender::new(Api::connect(server), hardware, settings)))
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
        // A slow server must not keep the ledger from showing progress.
        let began = Instant::now();
        let pass = sender.pass(&mut ledger, time::now(), || began.elapsed() < LOOK_AGAIN);
        let map_health = sender.hardware().map_health().map_err(Error::Misconfigured);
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
                if was_long {
                    server_is_back.store(true, Ordering::Relaxed);
                }
                was_long = false;
                outages = 0;
                continue;
            }
            Ok(Pass::Unreachable(message)) => Error::Server(message),
            // The runs that keep failing have pauses of their own.
            Ok(Pass::Interrupted { delivered, message }) => {
                outages = if delivered > 0 { 0 } else { outages.min(1) };
                Error::Server(message)
            }
            Err(error) => Error::Ledger(error),
        };
        delivery.report(&ledger, &Err(failure))?;
        thread::sleep(backoff(outages));
        outages += 1;
        was_long |= outages >= LONG_OUTAGE;
    }
    Ok(())
}

/// Delivery for a command that ends afterwards, and so cannot wait for an outage to pass.
#[derive(Default)]
pub struct OneOff {
    failures: u32,
}

impl OneOff {
    /// Sends for about a second, and breaks when nothing is due.
    pub fn step(
        &mut self,
        sender: &mut Sender<Connection>,
        ledger: &mut Ledger,
    ) -> Result<ControlFlow<()>> {
        let began = Instant::now();
        match sender.pass(ledger, time::now(), || began.elapsed() < LOOK_AGAIN)? {
            Pass::Idle => {
                return match ledger.first_complaint()? {
                    Some(problem) => Err(waiting(&problem)),
                    None => Ok(ControlFlow::Break(())),
                };
            }
            Pass::Delivered(0) => {}
            Pass::Delivered(_) => ledger.note(Topic::Delivery, time::now(), None)?,
            // A connection may have gone stale, or an answer been lost.
            Pass::Interrupted { delivered: 1.., .. } => self.failures = 0,
            Pass::Interrupted { .. } if self.failures < 5 => self.failures += 1,
            Pass::Unreachable(_) if self.failures == 0 => self.failures += 1,
            Pass::Interrupted { message, .. } | Pass::Unreachable(message) => {
                return Err(waiting(&message));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

pub fn waiting(problem: &str) -> Error {
    Error::Server(format!("{problem}; the runs wait in the ledger"))
}
