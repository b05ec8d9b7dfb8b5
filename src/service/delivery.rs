//! Drives the courier with the real clock.

use std::{
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::Receiver,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

use crate::{
    cli::exit::{Exit, OrExit},
    cockpit::{
        Api, Http,
        sender::{Courier, Pass, backoff},
    },
    config::settings::Settings,
    hardware::Hardware,
    ledger::{Ledger, Topic},
    service::Reporter,
    sys::time,
};

/// How soon we notice what another process has put into the ledger.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// Failures in a row, which take some seconds. Fewer are not worth a question to the scheduler.
const LONG_OUTAGE: u32 = 5;

/// `None` if no server is configured.
pub fn courier(settings: &Settings) -> Result<Option<Courier<Http>>> {
    let Some(server) = &settings.server else {
        return Ok(None);
    };
    let hardware = Hardware::with_lasting_map(settings).or_exit(Exit::Config)?;
    Ok(Some(Courier::new(
        Api::connect(server),
        hardware,
        settings.tag_runs,
    )))
}

pub fn run(
    mut courier: Courier<Http>,
    ledger: Ledger,
    bell: &Receiver<()>,
    stopping: &AtomicBool,
    server_is_back: &AtomicBool,
) -> Result<()> {
    let mut ledger = ledger.without_waiting_for_the_disk()?;
    let (mut delivery, mut gpu_map) =
        (Reporter::new(Topic::Delivery), Reporter::new(Topic::GpuMap));
    let (mut outages, mut was_long) = (0, false);
    while !stopping.load(Ordering::Relaxed) {
        // A slow server must not keep the ledger from showing progress.
        let began = Instant::now();
        let pass = courier.pass(&mut ledger, time::now(), || began.elapsed() < LOOK_AGAIN);
        let map_health = courier.hardware.map_health();
        if map_health.is_err() || gpu_map.is_failing() {
            gpu_map.report(&ledger, &map_health)?;
        }
        let failure = match pass {
            Ok(Pass::Idle) => {
                let _ = bell.recv_timeout(LOOK_AGAIN);
                continue;
            }
            Ok(Pass::Delivered(count)) => {
                if count > 0 || delivery.is_failing() {
                    delivery.report(&ledger, &Ok(()))?;
                }
                server_is_back.fetch_or(std::mem::take(&mut was_long), Ordering::Relaxed);
                outages = 0;
                continue;
            }
            Ok(Pass::Unreachable(message)) => anyhow!(message),
            // The runs that keep failing have pauses of their own.
            Ok(Pass::Interrupted { delivered, message }) => {
                outages = if delivered > 0 { 0 } else { outages.min(1) };
                anyhow!(message)
            }
            Err(error) => error.context("cannot use the ledger"),
        };
        delivery.report(&ledger, &Err(failure))?;
        thread::sleep(backoff(outages));
        outages += 1;
        was_long |= outages >= LONG_OUTAGE;
    }
    Ok(())
}

/// Delivers all that is due, for a command that ends afterwards.
pub fn deliver_now(courier: &mut Courier<Http>, ledger: &mut Ledger) -> Result<()> {
    let mut failures = 0;
    let problem = loop {
        match courier.pass(ledger, time::now(), || true)? {
            Pass::Idle => break ledger.first_complaint()?,
            Pass::Delivered(0) => {}
            Pass::Delivered(_) => ledger.note(Topic::Delivery, time::now(), None)?,
            // A connection may have gone stale, or an answer been lost.
            Pass::Interrupted { delivered: 1.., .. } => failures = 0,
            Pass::Interrupted { .. } if failures < 5 => failures += 1,
            Pass::Unreachable(_) if failures == 0 => failures += 1,
            Pass::Interrupted { message, .. } | Pass::Unreachable(message) => break Some(message),
        }
    };
    problem.map_or(Ok(()), |problem| {
        Err(Exit::Unavailable.saying(format!("{problem}; the runs wait in the ledger")))
    })
}
