//! The sender makes ClusterCockpit agree with the ledger. It reads no clock and never sleeps.

mod placer;
mod replacement;
mod steps;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::replacement::{Comparison, Loss};
use self::{
    placer::Placer,
    steps::{Errand, Halt},
};
use super::{Api, Failure, Lookup, Transport, request::Envelope};
use crate::{
    config::Settings,
    hardware::Hardware,
    ledger,
    ledger::{Entry, LONGEST_DELAY, Ledger},
    model::{Binding, JobName, Origin},
};

const BATCH: u32 = 256;
/// This many failures in a row are the server's, not those of single runs.
const FAILURES_IN_AN_OUTAGE: u32 = 5;

/// What one pass over the due runs came to.
#[derive(Debug, PartialEq, Eq)]
pub enum Pass {
    Idle,
    /// The number of runs that are now up to date on the server.
    Delivered(usize),
    /// The server does not answer at all, or not to this token.
    Unreachable(String),
    /// It does, but a request has failed in a way that the next may too.
    Interrupted {
        delivered: usize,
        message: String,
    },
}

pub struct Sender<T> {
    pub api: Api<T>,
    placer: Placer,
    origin: Origin,
    job_name: JobName,
    tag_runs: bool,
    lookup: Lookup,
}

/// The pause after `failures` outages in a row. Jitter keeps a site's schedds out of step.
pub fn backoff(failures: u32) -> Duration {
    let longest = Duration::from_millis(250 << failures.min(6));
    longest.mul_f64(0.5 + fastrand::f64() / 2.0)
}

fn note_failure(entry: &mut Entry, failure: &Failure, now: i64) {
    let job = &entry.run.key.job;
    let progress = &mut entry.progress;
    progress.message = Some(failure.to_string());
    let delay = match failure {
        Failure::Refused(_) => {
            log::warn!("the server refuses job {job}, which is set aside: {failure}");
            progress.refused = true;
            return;
        }
        Failure::Later(..) => {
            if progress.tries == 0 {
                log::warn!("job {job} is sent again later: {failure}");
            }
            LONGEST_DELAY.min(1 << progress.tries.min(20))
        }
        Failure::Outage(..) if progress.tries < FAILURES_IN_AN_OUTAGE => 0,
        // It may be this run that breaks the connection, so it must not take every turn.
        Failure::Outage(..) => 1 << (progress.tries - FAILURES_IN_AN_OUTAGE).min(4),
    };
    progress.tries = progress.tries.saturating_add(1);
    progress.not_before = now + delay;
}

impl<T: Transport> Sender<T> {
    pub fn new(api: Api<T>, hardware: Hardware, settings: &Settings) -> Self {
        Self {
            api,
            placer: Placer::new(hardware, settings),
            origin: settings.origin,
            job_name: settings.job_name.clone(),
            tag_runs: settings.tag_runs,
            lookup: Lookup::default(),
        }
    }

    /// For a dry run, whose server knows nothing.
    pub fn without_the_servers_topology(mut self) -> Self {
        self.placer.never_ask_the_server();
        self
    }

    pub fn hardware(&self) -> &Hardware {
        &self.placer.hardware
    }

    /// Sends a batch, for as long as `go_on` allows. A crash at any point only repeats requests.
    pub fn pass(
        &mut self,
        ledger: &mut Ledger,
        now: i64,
        go_on: impl Fn() -> bool,
    ) -> ledger::Result<Pass> {
        self.placer.hardware.reload_map();
        let binding = self.bind(ledger, now)?;
        let due = ledger.due(now, BATCH)?;
        // No record goes out without its owner, so a ledger of format 1 waits for the scheduler's name.
        let (Some(source), false) = (binding.source(), due.is_empty()) else {
            self.lookup.forget();
            return Ok(Pass::Idle);
        };
        // The probe shows that the server answers at all, before any run is blamed for a failure.
        if let Err(failure) = self.api.dialect() {
            return Ok(Pass::Unreachable(failure.to_string()));
        }
        let cluster = self.api.cluster().to_owned();
        let envelope = Envelope {
            cluster: &cluster,
            source,
            job_name: &self.job_name,
            tag_runs: self.tag_runs,
        };
        let mut amendments = Vec::new();
        let mut changes = Vec::new();
        let mut delivered = 0;
        let mut setbacks_in_a_row = 0;
        let mut outage = None;
        for mut entry in due {
            let sent_before = entry.progress.sent;
            let errand = Errand {
                api: &mut self.api,
                placer: &mut self.placer,
                lookup: &mut self.lookup,
                ledger,
                entry: &mut entry,
                binding: &binding,
                envelope,
                amendments: &mut amendments,
                now,
            };
            match errand.run() {
                Ok(()) => {
                    delivered += 1;
                    setbacks_in_a_row = 0;
                    entry.progress.forget_failures();
                }
                Err(Halt::Ledger(error)) => return Err(error),
                Err(Halt::Server(failure)) => {
                    let is_outage = matches!(failure, Failure::Outage(..));
                    if is_outage && entry.progress.sent > sent_before {
                        entry.progress.tries = 0;
                    }
                    note_failure(&mut entry, &failure, now);
                    setbacks_in_a_row = match failure {
                        Failure::Later(..) => setbacks_in_a_row + 1,
                        _ => 0,
                    };
                    if is_outage || setbacks_in_a_row == FAILURES_IN_AN_OUTAGE {
                        outage = Some(failure);
                    }
                }
            }
            changes.push((entry.row, entry.progress));
            if outage.is_some() || !go_on() {
                break;
            }
        }
        ledger.queue_amendments(&amendments, now)?;
        ledger.save_progress(&changes)?;
        Ok(match outage {
            None => Pass::Delivered(delivered),
            Some(failure) => Pass::Interrupted {
                delivered,
                message: failure.to_string(),
            },
        })
    }

    /// The ledger learns of a new cluster name or submit id before anything is sent under it.
    fn bind(&self, ledger: &mut Ledger, now: i64) -> ledger::Result<Binding> {
        let follow =
            |binding: &mut Binding| binding.follow(self.origin, Some(self.api.cluster()), now);
        let known = ledger.binding()?;
        let mut wanted = known.clone();
        follow(&mut wanted);
        if wanted != known {
            ledger.edit_binding(follow)?;
        }
        Ok(wanted)
    }
}
