//! The sender makes ClusterCockpit agree with the ledger. It reads no clock.

mod replacement;
mod steps;
#[cfg(test)]
mod tests;
mod wave;

use std::{
    collections::{HashSet, VecDeque},
    time::Duration,
};

pub use self::replacement::{Comparison, Loss};
use self::wave::{Parcel, Stage, Wave};
use super::{Api, Failure, Lookup, Transport, Way, placer::Placer, request::Envelope};
use crate::{
    config::Settings,
    hardware::Hardware,
    ledger::{self, Entry, LONGEST_DELAY, Ledger, Progress},
    model::{Binding, JobName, Origin},
};

const BATCH: u32 = 256;
/// Seconds for which a listing of the server is believed.
const LISTING_LIFE: i64 = 60;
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
    /// When the listings in `lookup` were last dropped.
    lookup_since: i64,
}

/// The pause after `failures` outages in a row. Jitter keeps a site's schedds out of step.
pub fn backoff(failures: u32) -> Duration {
    let longest = Duration::from_millis(250 << failures.min(6));
    longest.mul_f64(0.5 + fastrand::f64() / 2.0)
}

fn note_failure(entry: &mut Entry, failure: &Failure, now: i64) {
    let job = entry.run.written_id();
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

/// The oldest runs that are due. If there are more than a batch, the live ones go before them.
fn most_urgent(ledger: &Ledger, now: i64) -> ledger::Result<VecDeque<Entry>> {
    let oldest = ledger.due(now, BATCH)?;
    if oldest.len() < BATCH as usize {
        return Ok(oldest.into());
    }
    let mut due = VecDeque::from(ledger.live(now, BATCH)?);
    let live: HashSet<i64> = due.iter().map(|entry| entry.row).collect();
    due.extend(
        oldest
            .into_iter()
            .filter(|entry| !live.contains(&entry.row)),
    );
    Ok(due)
}

/// It ends before an id comes again, because the server takes the runs of one id only in their order.
fn next_wave(due: &mut VecDeque<Entry>, length: usize) -> Vec<Parcel> {
    let mut ids = HashSet::new();
    let length = due
        .iter()
        .take(length)
        .take_while(|entry| ids.insert(entry.id))
        .count();
    due.drain(..length).map(Parcel::new).collect()
}

/// What the waves of one pass have come to.
#[derive(Default)]
struct Tally {
    changes: Vec<(i64, Progress)>,
    delivered: usize,
    setbacks_in_a_row: u32,
    outage: Option<Failure>,
}

impl Tally {
    fn add(
        &mut self,
        Parcel {
            mut entry,
            sent_before,
            stage,
        }: Parcel,
        now: i64,
    ) {
        match stage {
            Stage::ToPrepare => return,
            Stage::ToStart(_) | Stage::ToStop(..) => {}
            Stage::Done => {
                self.delivered += 1;
                self.setbacks_in_a_row = 0;
                entry.progress.forget_failures();
            }
            Stage::Failed(failure) => {
                let is_outage = matches!(failure, Failure::Outage(..));
                if is_outage && entry.progress.sent > sent_before {
                    entry.progress.tries = 0;
                }
                note_failure(&mut entry, &failure, now);
                self.setbacks_in_a_row = match failure {
                    Failure::Later(..) => self.setbacks_in_a_row + 1,
                    _ => 0,
                };
                if is_outage || self.setbacks_in_a_row == FAILURES_IN_AN_OUTAGE {
                    self.outage = Some(failure);
                }
            }
        }
        self.changes.push((entry.row, entry.progress));
    }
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
            lookup_since: 0,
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
        let mut due = most_urgent(ledger, now)?;
        // No record goes out without its owner, so a ledger of format 1 waits for the scheduler's name.
        let (Some(source), false) = (binding.source(), due.is_empty()) else {
            self.lookup.forget();
            return Ok(Pass::Idle);
        };
        // The probe shows that the server answers at all, before any run is blamed for a failure.
        let way = match self.api.probe() {
            Ok(way) => way,
            Err(failure) => {
                self.lookup.forget();
                return Ok(Pass::Unreachable(failure.to_string()));
            }
        };
        self.drop_stale_listings(&due, now);

        let cluster = self.api.cluster().to_owned();
        let envelope = Envelope {
            cluster: &cluster,
            source,
            job_name: &self.job_name,
            // No listing shows a start without a tag.
            tag_runs: self.tag_runs || way == Way::Nats,
        };
        let mut amendments = Vec::new();
        let mut tally = Tally::default();
        while !due.is_empty() {
            let mut parcels = next_wave(&mut due, self.api.wave_length(way));
            Wave {
                api: &mut self.api,
                placer: &mut self.placer,
                lookup: &mut self.lookup,
                ledger,
                binding: &binding,
                envelope,
                amendments: &mut amendments,
                now,
            }
            .deliver(&mut parcels)?;
            for parcel in parcels {
                tally.add(parcel, now);
            }
            if tally.outage.is_some() || !go_on() {
                break;
            }
        }
        ledger.queue_amendments(&amendments, now)?;
        ledger.save_progress(&tally.changes)?;
        Ok(match tally.outage {
            None => Pass::Delivered(tally.delivered),
            Some(failure) => Pass::Interrupted {
                delivered: tally.delivered,
                message: failure.to_string(),
            },
        })
    }

    fn drop_stale_listings(&mut self, due: &VecDeque<Entry>, now: i64) {
        if !(0..LISTING_LIFE).contains(&(now - self.lookup_since)) {
            self.lookup.forget();
            self.lookup_since = now;
        }
        // Nothing is deleted on old evidence.
        for entry in due.iter().filter(|entry| entry.replacing) {
            self.lookup.forget_start(entry.run.key.start);
        }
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
