//! The sender makes ClusterCockpit agree with the ledger. It reads no clock.

mod commits;
mod parts;
mod preview;
#[cfg(test)]
mod tests;
mod wave;

use std::{
    collections::{HashSet, VecDeque},
    time::Duration,
};

use base::{model::Binding, sys::time};
use ledger::{Ledger, Switch};

pub use self::parts::Sender;
use self::wave::{Flight, Wave};
use crate::{
    Failure, Index, Tracked, Transport,
    delivery::{Conditions, FAILURES_IN_AN_OUTAGE},
    keys,
    record::Envelope,
};

const BATCH: u32 = 256;
/// Seconds for which a listing of the server is believed.
const LISTING_LIFE: i64 = 60;

/// What one pass over the due runs came to.
#[derive(Debug, PartialEq, Eq)]
pub enum Pass {
    Idle,
    /// The number of runs that have got a step further.
    Delivered(usize),
    /// The server does not answer at all, or not to this token.
    Unreachable(Failure),
    /// It does, but after so many runs a request has failed in a way that the next may too.
    Interrupted(usize, Failure),
}

/// The pause after `failures` outages in a row. Jitter keeps a site's schedds out of step.
pub fn backoff(failures: u32) -> Duration {
    let longest = Duration::from_millis(250 << failures.min(6));
    longest.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// The oldest runs that are due. If there are more than a batch, the live ones go before them.
fn most_urgent(ledger: &Ledger, now: i64) -> ledger::Result<VecDeque<Tracked>> {
    let mut oldest = ledger.due(now, BATCH)?;
    if oldest.len() < BATCH as usize {
        return Ok(oldest.into());
    }
    let mut due = VecDeque::from(ledger.live(now, BATCH)?);
    let live: HashSet<i64> = due.iter().map(|entry| entry.row).collect();
    oldest.retain(|entry| !live.contains(&entry.row));
    due.extend(oldest);
    Ok(due)
}

/// It ends before an id comes again, because the server takes the runs of one id only in their order.
fn next_wave(due: &mut VecDeque<Tracked>, length: usize) -> Vec<Tracked> {
    let mut ids = HashSet::new();
    let is_new = |entry: &&Tracked| ids.insert(entry.delivery.id());
    let length = due.iter().take(length).take_while(is_new).count();
    due.drain(..length).collect()
}

/// What the waves of one pass have come to.
#[derive(Default)]
struct Tally {
    delivered: usize,
    setbacks_in_a_row: u32,
    outage: Option<Failure>,
}

impl Tally {
    fn add(&mut self, flight: Flight) {
        let job = flight.entry.run.written_id();
        let delivery = &flight.entry.delivery;
        match &flight.failure {
            // An outage has kept it from its turn.
            None if flight.request.is_some() => {}
            None => {
                self.delivered += 1;
                self.setbacks_in_a_row = 0;
            }
            Some(failure @ Failure::Later(..)) => {
                if delivery.failures() == 1 {
                    log::warn!("job {job} will be sent again later: {failure}");
                }
                self.setbacks_in_a_row += 1;
                if self.setbacks_in_a_row == FAILURES_IN_AN_OUTAGE {
                    self.outage = Some(failure.clone());
                }
            }
            Some(failure @ Failure::Outage(..)) => self.outage = Some(failure.clone()),
            Some(Failure::Refused(_)) => self.setbacks_in_a_row = 0,
        }
        if let Some(cause) = delivery.complaint()
            && delivery.is_refused()
        {
            log::warn!("the server refuses job {job}, which waits for ccsync retry: {cause}");
        }
        if let Some(conflict) = &delivery.copy().conflict
            && delivery.is_idle()
        {
            log::warn!("job {job} is in conflict: {conflict}");
        }
    }
}

impl<T: Transport> Sender<T> {
    /// Sends a batch, for as long as `go_on` allows.
    pub fn pass(
        &mut self,
        ledger: &mut Ledger,
        now: i64,
        go_on: impl Fn() -> bool,
    ) -> ledger::Result<Pass> {
        self.placer.hardware.reload_map();
        self.bind(ledger, now)?;
        // No record goes out without its owner, so a ledger of format 1 waits for the scheduler's name.
        let Some(source) = self.index.binding.source().map(str::to_owned) else {
            return Ok(Pass::Idle);
        };
        if !(0..LISTING_LIFE).contains(&(now - self.index_since)) {
            self.index.forget();
            self.index_since = now;
        }
        let mut due = most_urgent(ledger, now)?;
        match self.look_for_a_commit(ledger, due.len() >= BATCH as usize, now)? {
            Ok(0) => {}
            Ok(_) => due = most_urgent(ledger, now)?,
            Err(failure) => return Ok(Pass::Unreachable(failure)),
        }
        ledger.set_damaged_runs_aside(now)?;
        if due.is_empty() {
            return Ok(Pass::Idle);
        }
        // The probe shows that the server answers at all, before any run is blamed for a failure.
        let (dialect, way) = match self.api.probe() {
            Ok(answer) => answer,
            Err(failure) => {
                self.index.forget();
                return Ok(Pass::Unreachable(failure));
            }
        };
        self.server_hears_events = self.api.hears_the_events(way);
        ledger.set_switch(Switch::ServerHearsEvents, self.server_hears_events)?;

        let start_delay = self.start_delay(ledger, now)?;
        let cluster = self.api.cluster().to_owned();
        let job_name = self.settings.job_name.clone();
        let mut wave = Wave {
            envelope: Envelope {
                cluster: &cluster,
                source: &source,
                job_name: &job_name,
                dialect,
            },
            conditions: Conditions {
                now,
                way,
                starts_are_overheard: self.server_hears_events,
                commit_wait: self.settings.commit_wait().as_secs() as i64,
                may_stop_unlisted: self.settings.chosen_commit_wait.is_some(),
                start_delay,
                committed_through: self.commits.committed_through,
                commit_time: self.commits.commit_time,
            },
            redaction: keys::redaction_for_sending(&self.settings),
            sender: self,
            ledger,
        };
        let mut tally = Tally::default();
        while !due.is_empty() {
            let entries = next_wave(&mut due, wave.sender.api.wave_length(way));
            for flight in wave.deliver(entries)? {
                tally.add(flight);
            }
            if tally.outage.is_some() || !go_on() {
                break;
            }
        }
        Ok(match tally.outage {
            None => Pass::Delivered(tally.delivered),
            Some(failure) => Pass::Interrupted(tally.delivered, failure),
        })
    }

    /// When many runs start, a start waits a little. A short run has ended by then, and needs no edits.
    /// The server lists no start before its next commit, so the wait is never longer than a commit has taken.
    fn start_delay(&self, ledger: &Ledger, now: i64) -> ledger::Result<i64> {
        const LONGEST_DELAY: i64 = 20;
        const MANY_RUNS: u32 = 100;
        const LATELY: i64 = 30;
        let is_busy = time::is_recent(ledger.start_of_earlier_run(MANY_RUNS)?, LATELY, now);
        if !is_busy || self.server_hears_events {
            return Ok(0);
        }
        Ok(self.commits.longest_unlisted.min(LONGEST_DELAY))
    }

    /// Returns the number of waiting runs that are due again. The inner error is an outage.
    fn look_for_a_commit(
        &mut self,
        ledger: &Ledger,
        is_busy: bool,
        now: i64,
    ) -> ledger::Result<Result<usize, Failure>> {
        let Some(oldest) = ledger.watched(0)? else {
            self.commits.rest();
            return Ok(Ok(0));
        };
        if !self.commits.is_time(&oldest, is_busy, now) {
            return Ok(Ok(0));
        }
        let mut runs = Vec::from_iter(
            [oldest]
                .into_iter()
                .chain(ledger.watched(self.commits.turn)?),
        );
        runs.dedup();
        let mut has_committed = false;
        for run in &runs {
            match self.commits.sees(run, &mut self.api, &mut self.index, now) {
                Err(outage @ Failure::Outage(..)) => return Ok(Err(outage)),
                Err(_) | Ok(false) => continue,
                Ok(true) => has_committed = true,
            }
            break;
        }
        let woken = ledger.wake_watched(has_committed, now)?;
        if woken > 0 && !has_committed {
            self.commits.drop_listings(&mut self.index);
        }
        Ok(Ok(woken))
    }

    /// The ledger learns of a new cluster name or submit id before anything is sent under it.
    fn bind(&mut self, ledger: &mut Ledger, now: i64) -> ledger::Result<()> {
        let origin = self.settings.origin;
        let follow = |binding: &mut Binding| binding.follow(origin, Some(self.api.cluster()), now);
        let known = ledger.binding()?;
        let mut wanted = known.clone();
        follow(&mut wanted);
        if wanted != known {
            ledger.edit_binding(follow)?;
        }
        if wanted != self.index.binding {
            self.index = Index::new(wanted, origin);
        }
        Ok(())
    }
}
