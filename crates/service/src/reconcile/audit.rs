//! Compares delivered runs with what the server has now, and plans what follows.
//!
//! Each run is verified once. A server that is restored from a backup loses all that it took after
//! some moment. So if it still has the last verified run that our own request ended, it has all
//! before that too, and if it does not, the audit goes on backwards until it finds one.

use std::collections::HashMap;

use base::{
    config::schema::MOST_PARALLEL_REQUESTS,
    model::{Gap, Origin},
    sys::{text::counted, time},
};
use cockpit::{
    Api, Claim, Failure, Outline, ServerJob, Setback, Span, Transport,
    archive::{self, Coverage, Reading},
    comparison::{self, Verdict},
    delivery::StoppedBy,
};
use ledger::{Counter, Cursor, LateFigure, Ledger};

use super::{Plan, Repair};
use crate::Result;

/// The rest waits for the next reconciliation.
const MOST_NEW_RUNS: u32 = 50_000;
const BATCH: u32 = 500;
/// Starts that are at most this many seconds apart share a listing.
const NEAR: i64 = 60;
/// Seconds after its end in which a run is seen again, if its archive cannot be read yet.
const TIME_TO_ARCHIVE: i64 = 3600;
/// Seconds for which any metric store keeps its data.
const SURELY_IN_THE_STORE: i64 = 3600;

pub struct Audit<'a, T> {
    pub api: &'a mut Api<T>,
    pub plan: &'a mut Plan,
    pub ledger: &'a Ledger,
    /// In seconds. The series of a shorter run are not read.
    pub shortest_run: i64,
    pub origin: Origin,
    pub now: i64,
    /// The places in the order of delivery of the runs that are to be seen again.
    pub unarchived: Vec<i64>,
}

fn can_bear_witness(run: &Outline) -> bool {
    let stored = run.delivery.copy();
    stored.stopped_by == StoppedBy::OurRequest && stored.conflict.is_none()
}

impl<T: Transport> Audit<'_, T> {
    pub fn of_the_latest(mut self) -> Result<()> {
        let ledger = self.ledger;
        let verified = ledger.cursor(Cursor::Verified)?.unwrap_or(0);
        let new: Vec<Outline> = ledger.delivered_after(verified, MOST_NEW_RUNS)?;
        let latest = new.last().and_then(|run| run.sequence);
        self.verify(new)?;
        let before_unarchived = self.unarchived.iter().min().map(|first| first - 1);

        let mut runs = ledger.delivered_up_to(verified, BATCH)?;
        if let Some(witness) = runs.iter().position(can_bear_witness) {
            // The server may have taken the runs that were under way together in another order.
            runs.truncate(witness + MOST_PARALLEL_REQUESTS as usize);
        }
        while let Some(earliest) = runs.last().and_then(|run| run.sequence) {
            runs.retain(|run| run.delivery.copy().conflict.is_none());
            if self.verify(runs)? {
                break;
            }
            runs = ledger.delivered_up_to(earliest - 1, BATCH)?;
        }
        if let Some(sequence) = before_unarchived.or(latest) {
            self.plan.verified = Some(sequence);
        }
        Ok(())
    }

    pub fn since(mut self, time: i64) -> Result<()> {
        let ledger = self.ledger;
        self.plan.counters.insert(Counter::Unverified, 0);
        let mut runs: Vec<Outline> = ledger.delivered_since(time, 0, 10 * BATCH)?;
        while let Some(last_row) = runs.last().map(|run| run.row) {
            self.verify(runs)?;
            runs = ledger.delivered_since(time, last_row, 10 * BATCH)?;
        }
        Ok(())
    }

    /// Returns whether the server has some of them as it should, and none otherwise.
    fn verify(&mut self, mut runs: Vec<Outline>) -> Result<bool> {
        runs.retain(|run| run.delivery.copy().stopped_by != StoppedBy::OneRecordForAll);
        // A run that is due again is the sender's.
        runs.retain(|run| !run.delivery.is_erased() && run.delivery.is_idle());
        runs.sort_by_cached_key(|run| (run.delivery.copy().cluster.clone(), run.key.start));
        let are_near = |a: &Outline, b: &Outline| {
            a.delivery.copy().cluster == b.delivery.copy().cluster
                && b.key.start - a.key.start <= NEAR
        };
        let mut are_sound = Vec::new();
        for neighbours in runs.chunk_by(are_near) {
            for some in neighbours.chunks(BATCH as usize) {
                are_sound.extend(self.verify_neighbours(some)?);
            }
        }
        Ok(are_sound.contains(&true) && !are_sound.contains(&false))
    }

    /// It lists no metadata, which would be most of the answer.
    fn verify_neighbours(&mut self, runs: &[Outline]) -> Result<Vec<bool>> {
        let cluster = runs[0].delivery.copy().cluster.as_deref();
        let (first, last) = (runs[0].key.start, runs[runs.len() - 1].key.start);
        let span = Span::new(cluster.unwrap_or(self.api.cluster()), first, last);
        let listed = match self.api.jobs_in(span) {
            // One unreadable archive entry fails its listing for good.
            Err(Failure::Later(Setback::Unexplained, cause)) => {
                let (count, since) = (counted(runs.len(), "run"), time::local(first));
                log::warn!("{count} from {since} cannot be verified: {cause}");
                *self.plan.counters.entry(Counter::Unverified).or_default() += runs.len();
                return Ok(Vec::new());
            }
            listed => listed?,
        };
        let by_id = listed.iter().map(|job| ((job.job_id, job.start_time), job));
        let by_id: HashMap<(i64, i64), &ServerJob> = by_id.collect();
        let job_of = |run: &Outline| by_id.get(&(run.delivery.id(), run.key.start)).copied();
        runs.iter()
            .map(|run| self.judge(run, job_of(run)))
            .collect()
    }

    /// Returns whether the server has the run as it should.
    fn judge(&mut self, run: &Outline, job: Option<&ServerJob>) -> Result<bool> {
        let verdict = |job: &ServerJob| comparison::of_record(job, run.end, &run.delivery);
        match job.zip(job.map(verdict)) {
            None => self.plan.send_again(run, Repair::Missing),
            Some((job, Verdict::Agrees | Verdict::KnowsBetter)) => {
                self.plan.note_conflict(run, None);
                return self.read_archive(run, job).map(|()| true);
            }
            Some((job, _)) => {
                // Only its metadata show whose it is, and whether its ending is our guess.
                let whole = self.api.job(job.row)?;
                let has_a_conflict = run.delivery.copy().conflict.is_some();
                match verdict(&whole) {
                    // Another source may have taken the id after the server lost our job.
                    _ if whole.claim(&self.plan.binding, self.origin) == Claim::Foreign => {
                        self.plan.send_again(run, Repair::Missing)
                    }
                    Verdict::StillRunning => self.plan.send_again(run, Repair::StopAgain),
                    Verdict::OurGuess(_) if !has_a_conflict => {
                        self.plan.send_again(run, Repair::Corrected)
                    }
                    Verdict::OurGuess(_) => self
                        .plan
                        .note_conflict(run, run.delivery.copy().conflict.clone()),
                    Verdict::Differs(how) => self.plan.note_conflict(run, Some(how)),
                    Verdict::Agrees | Verdict::KnowsBetter => self.plan.note_conflict(run, None),
                }
            }
        }
        Ok(false)
    }

    fn see_again_if_recent(&mut self, run: &Outline) {
        let is_recent = matches!(run.end, Some(end) if self.now - end.time < TIME_TO_ARCHIVE);
        self.unarchived.extend(run.sequence.filter(|_| is_recent));
    }

    fn read_archive(&mut self, run: &Outline, job: &ServerJob) -> Result<()> {
        if !job.has_been_archived() {
            self.see_again_if_recent(run);
            return Ok(());
        }
        let topology = match self.api.topology(self.now) {
            Err(Failure::Later(Setback::UnusableTopology, _)) => return Ok(()),
            topology => topology?,
        };
        let entry = self.ledger.entry(run.row)?;
        let Some(entry) = entry.filter(|entry| entry.epilogue.series.is_none()) else {
            return Ok(());
        };
        let Reading { coverage, loads } = match archive::read(
            self.api,
            job,
            &entry,
            &topology,
            self.shortest_run,
            self.now,
        ) {
            Err(outage @ Failure::Outage(..)) => return Err(outage.into()),
            Err(_) => {
                self.see_again_if_recent(run);
                return Ok(());
            }
            Ok(reading) => reading,
        };
        if loads.is_some() {
            self.plan.figures.push((run.row, LateFigure::Series(loads)));
        }
        match coverage {
            // Its data may have been too old for the metric store.
            _ if run.delivery.is_late() && self.now - run.key.start > SURELY_IN_THE_STORE => {}
            Some(Coverage::Nothing) => self.plan.note_gap(run, Gap::NoMetrics),
            Some(Coverage::NoGpus) => self.plan.note_gap(run, Gap::NoGpuMetrics),
            Some(Coverage::Whole | Coverage::NoCpus) | None => {}
        }
        Ok(())
    }
}
