//! Compares delivered runs with what the server has now.

use std::collections::HashMap;

use super::{
    Api, Claim, Failure, ServerJob, Setback, Transport,
    api::Span,
    archive::{self, Coverage},
    comparison::{self, Verdict},
};
use crate::{
    hardware::topology::Metric,
    ledger::{Outline, StoppedBy},
    model::{Binding, Gap, Origin},
    sys::{text::counted, time},
};

/// Starts that are at most this many seconds apart share a listing.
const NEAR: i64 = 60;
/// Seconds for which any metric store keeps its data.
const SURELY_IN_THE_STORE: i64 = 3600;
const RUNS_IN_A_LISTING: usize = 500;

/// What the archive has of a run.
pub struct Archived {
    /// The server's archiver has yet to come to it.
    pub is_pending: bool,
    pub gpu_load: Option<u32>,
    pub gap: Option<Gap>,
}

pub enum Finding {
    Listed(Verdict, Archived),
    Missing,
    /// One unreadable archive entry fails its listing for good.
    Unknown,
}

pub struct Audit<'a, T> {
    pub api: &'a mut Api<T>,
    pub binding: &'a Binding,
    pub origin: Origin,
    pub now: i64,
    /// The cluster's, once they were needed.
    pub metrics: Option<Vec<Metric>>,
}

impl<T: Transport> Audit<'_, T> {
    /// For runs whose stop is stored. It lists no metadata, which would be most of the answer.
    pub fn examine(&mut self, mut runs: Vec<Outline>) -> Result<Vec<(Outline, Finding)>, Failure> {
        runs.retain(|run| run.delivery.stored.stopped_by != StoppedBy::OneRecordForAll);
        runs.sort_by_cached_key(|run| (run.delivery.stored.cluster.clone(), run.key.start));
        let are_near = |a: &Outline, b: &Outline| {
            a.delivery.stored.cluster == b.delivery.stored.cluster
                && b.key.start - a.key.start <= NEAR
        };
        let mut findings = Vec::new();
        for neighbours in runs.chunk_by(are_near) {
            for some in neighbours.chunks(RUNS_IN_A_LISTING) {
                findings.extend(self.examine_neighbours(some)?);
            }
        }
        Ok(runs.into_iter().zip(findings).collect())
    }

    fn examine_neighbours(&mut self, runs: &[Outline]) -> Result<Vec<Finding>, Failure> {
        let cluster = runs[0].delivery.stored.cluster.clone();
        let span = Span {
            cluster: &cluster.unwrap_or(self.api.cluster().into()),
            first: runs[0].key.start,
            last: runs[runs.len() - 1].key.start,
        };
        let listed = match self.api.jobs_in(span) {
            Err(Failure::Later(Setback::Unexplained, cause)) => {
                let since = time::local(span.first);
                let count = counted(runs.len(), "run");
                log::warn!("{count} from {since} cannot be verified: {cause}");
                return Ok(runs.iter().map(|_| Finding::Unknown).collect());
            }
            listed => listed?,
        };
        let by_id = listed.iter().map(|job| ((job.job_id, job.start_time), job));
        let by_id: HashMap<(i64, i64), &ServerJob> = by_id.collect();
        let examine = |run: &Outline| match by_id.get(&(run.delivery.id, run.key.start)) {
            None => Ok(Finding::Missing),
            Some(job) => self.examine_job(run, job),
        };
        runs.iter().map(examine).collect()
    }

    fn examine_job(&mut self, run: &Outline, job: &ServerJob) -> Result<Finding, Failure> {
        let verdict = comparison::of_record(job, run.end, &run.delivery);
        // Another source may have taken the id after the server lost our job.
        if matches!(verdict, Verdict::StillRunning | Verdict::Differs(_))
            && self.api.job(job.row)?.claim(self.binding, self.origin) == Claim::Foreign
        {
            return Ok(Finding::Missing);
        }
        if self.metrics.is_none() && job.has_been_archived() {
            self.metrics = Some(self.api.own_cluster()?.metric_config);
        }
        let metrics = self.metrics.as_deref().unwrap_or_default();
        let coverage = match archive::ask_coverage(self.api, job, metrics, self.now) {
            Err(outage @ Failure::Outage(..)) => return Err(outage),
            answer => answer.unwrap_or(None),
        };
        let gap = match coverage {
            // Its data may have been too old for the metric store.
            _ if run.delivery.is_late && self.now - run.key.start > SURELY_IN_THE_STORE => None,
            Some(Coverage::Nothing) => Some(Gap::NoMetrics),
            Some(Coverage::NoGpus) => Some(Gap::NoGpuMetrics),
            Some(Coverage::Whole | Coverage::NoCpus) | None => None,
        };
        let archived = Archived {
            is_pending: !job.has_been_archived(),
            gap,
            gpu_load: archive::gpu_load(job, metrics, coverage),
        };
        Ok(Finding::Listed(verdict, archived))
    }
}
