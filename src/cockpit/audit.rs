//! Compares delivered runs with what the server has now.

use std::collections::HashMap;

use super::{Api, Claim, Failure, ServerJob, Setback, Transport};
use crate::{
    ledger::{Delivery, StoppedBy},
    model::{Binding, Origin},
    sys::{text::counted, time},
};

/// Starts that are at most this many seconds apart share a listing.
const NEAR: i64 = 60;
const RUNS_IN_A_LISTING: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Agrees,
    Missing,
    StillRunning,
    Differs(String),
    /// One unreadable archive entry fails its listing for good.
    Unknown,
}

impl Verdict {
    pub fn is_a_fault(&self) -> bool {
        !matches!(self, Self::Agrees | Self::Unknown)
    }
}

pub struct Audit<'a, T> {
    pub api: &'a mut Api<T>,
    pub binding: &'a Binding,
    pub origin: Origin,
}

impl<T: Transport> Audit<'_, T> {
    /// For runs whose stop is stored.
    pub fn examine(
        &mut self,
        mut runs: Vec<Delivery>,
    ) -> Result<Vec<(Delivery, Verdict)>, Failure> {
        runs.retain(|run| run.progress.stored.stopped_by != StoppedBy::OneRecordForAll);
        runs.sort_by_cached_key(|run| (run.progress.stored.cluster.clone(), run.key.start));
        let are_near = |a: &Delivery, b: &Delivery| {
            a.progress.stored.cluster == b.progress.stored.cluster
                && b.key.start - a.key.start <= NEAR
        };
        let mut verdicts = Vec::new();
        for neighbours in runs
            .chunk_by(are_near)
            .flat_map(|runs| runs.chunks(RUNS_IN_A_LISTING))
        {
            verdicts.extend(self.examine_neighbours(neighbours)?);
        }
        Ok(runs.into_iter().zip(verdicts).collect())
    }

    fn examine_neighbours(&mut self, runs: &[Delivery]) -> Result<Vec<Verdict>, Failure> {
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else {
            return Ok(Vec::new());
        };
        let cluster = first
            .progress
            .stored
            .cluster
            .as_deref()
            .unwrap_or(self.api.cluster())
            .to_owned();
        let mut list = || {
            self.api
                .jobs_started_between(&cluster, first.key.start, last.key.start)
        };
        // Only a failure that comes again is taken for an unreadable archive entry.
        let listed = match list().or_else(|failure| {
            if matches!(failure, Failure::Later(..)) {
                list()
            } else {
                Err(failure)
            }
        }) {
            Err(Failure::Later(Setback::Unexplained, cause)) => {
                log::warn!(
                    "{} from {} cannot be verified: {cause}",
                    counted(runs.len(), "run"),
                    time::local(first.key.start)
                );
                return Ok(vec![Verdict::Unknown; runs.len()]);
            }
            listed => listed?,
        };
        let by_id: HashMap<(i64, i64), &ServerJob> = listed
            .iter()
            .map(|job| ((job.job_id, job.start_time), job))
            .collect();
        let mut verdicts = Vec::new();
        for run in runs {
            verdicts.push(match by_id.get(&(run.id, run.key.start)) {
                None => Verdict::Missing,
                Some(job) => self.examine_job(run, job)?,
            });
        }
        Ok(verdicts)
    }

    fn examine_job(&mut self, run: &Delivery, job: &ServerJob) -> Result<Verdict, Failure> {
        let verdict = verdict(run, job);
        // Another source may have taken the id after the server lost our job.
        if verdict.is_a_fault()
            && self.api.job(job.row)?.claim(self.binding, self.origin) == Claim::Foreign
        {
            return Ok(Verdict::Missing);
        }
        Ok(verdict)
    }
}

fn verdict(run: &Delivery, job: &ServerJob) -> Verdict {
    let stored = &run.progress.stored;
    if job.is_running() {
        Verdict::StillRunning
    } else if let Some(conflict) = run
        .end
        .and_then(|end| job.conflict_with(end, stored.stopped_by))
    {
        Verdict::Differs(conflict)
    } else if stored
        .digest
        .is_some_and(|digest| digest != job.content.digest())
    {
        Verdict::Differs("the server's record is not the one that it took from us".into())
    } else {
        Verdict::Agrees
    }
}
