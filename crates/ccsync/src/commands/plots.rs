//! Whether jobs have data for their plots, and the likely cause where they do not. For `check` and `explain`.

use std::{cmp::Reverse, collections::BTreeMap};

use base::{model::pci, sys::time};
use cockpit::{
    Api, Connection, Failure, ServerJob,
    archive::{self, Coverage},
    hardware::topology::Metric,
    watch::{Unjudged, Verdict, Watcher},
};

const JOBS_LISTED: usize = 500;
/// Each costs the server a query of its metrics.
const JOBS_ASKED: usize = 20;

pub struct Sample {
    pub job: ServerJob,
    pub coverage: Coverage,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnosis {
    pub cause: &'static str,
    pub remedy: &'static str,
}

/// The server's latest jobs that are long enough to tell, the one that ends last first.
#[derive(Default)]
pub struct Survey(Vec<Sample>);

pub fn end_of(job: &ServerJob) -> i64 {
    job.ending().map_or(i64::MAX, |end| end.time)
}

/// Only the watch token shows the GPUs of a running job on one node.
pub fn coverage(
    api: &mut Api<Connection>,
    watcher: &mut Option<Watcher>,
    job: &ServerJob,
    metrics: &[Metric],
) -> Result<Option<Coverage>, Failure> {
    const STEPS_LOOKED_AT: i64 = 2;
    let now = time::now();
    let coverage = archive::ask_coverage(api, job, metrics, now)?;
    let hides_its_gpus = job.is_running() && job.content.hides_gpu_data_while_running();
    let Some(watcher) = watcher
        .as_mut()
        .filter(|_| hides_its_gpus && coverage == Some(Coverage::Whole))
    else {
        return Ok(coverage);
    };
    let seconds = STEPS_LOOKED_AT
        * metrics
            .iter()
            .map(|metric| metric.timestep)
            .max()
            .unwrap_or(0);
    let watched = watcher
        .look_at(job, seconds, &Unjudged::default(), now)
        .unwrap_or(None);
    let lacks_gpus = watched.is_some_and(|watched| watched.verdict == Verdict::NoGpuData);
    Ok(if lacks_gpus {
        Some(Coverage::NoGpus)
    } else {
        coverage
    })
}

impl Survey {
    pub fn take(
        api: &mut Api<Connection>,
        watcher: &mut Option<Watcher>,
        metrics: &[Metric],
    ) -> Result<Self, Failure> {
        let now = time::now();
        let mut jobs = api.latest_jobs(JOBS_LISTED, false)?;
        // Jobs with GPUs are the rarer ones, and tell more.
        jobs.sort_by_key(|job| (Reverse(end_of(job)), !archive::shows_gpu_data(job)));
        let mut samples: Vec<Sample> = Vec::new();
        let mut asked = 0;
        for job in jobs {
            if !archive::in_doubt(&job, metrics, now).is_empty() {
                let is_alike = |other: &ServerJob| {
                    other.content.first_host() == job.content.first_host()
                        && archive::shows_gpu_data(other) >= archive::shows_gpu_data(&job)
                };
                let is_watched = watcher.is_some() && job.is_running() && job.content.gpu_ids() > 0;
                if asked == JOBS_ASKED
                    || (!is_watched && samples.iter().any(|sample| is_alike(&sample.job)))
                {
                    continue;
                }
                asked += 1;
            }
            if let Some(coverage) = coverage(api, watcher, &job, metrics)? {
                samples.push(Sample { job, coverage });
            }
        }
        Ok(Self(samples))
    }

    /// What is true of each host now: its last job, and its last one with GPUs.
    pub fn last_of_each_host(&self, since: i64) -> impl Iterator<Item = &Sample> {
        let mut last = BTreeMap::new();
        for sample in self.0.iter().filter(|sample| end_of(&sample.job) >= since) {
            let host = sample.job.content.first_host();
            let of_host = last.entry((host, false)).or_insert(sample);
            if of_host.coverage != Coverage::Nothing
                && sample.coverage != Coverage::Nothing
                && (archive::shows_gpu_data(&sample.job) || sample.coverage == Coverage::NoGpus)
            {
                last.entry((host, true)).or_insert(sample);
            }
        }
        let mut samples = Vec::from_iter(last.into_values());
        samples.dedup_by_key(|sample| sample.job.row);
        samples.into_iter()
    }

    /// `None` if nothing is missing.
    pub fn diagnose(&self, job: &ServerJob, coverage: Coverage) -> Option<Diagnosis> {
        let has_had_data = self.0.iter().any(|other| {
            other.coverage != Coverage::Nothing
                && other.job.content.first_host() == job.content.first_host()
        });
        let mut gpus = job
            .content
            .resources
            .iter()
            .flat_map(|node| &node.accelerators);
        let has_addresses = gpus.any(|id| pci::canonical(id).is_some());
        let (cause, remedy) = match coverage {
            Coverage::Whole => return None,
            Coverage::Nothing if has_had_data => (
                "there are no metrics, though other jobs of the host have some, so its collector is or was down",
                "check that cc-metric-collector runs on the node, and that its log has no error",
            ),
            Coverage::Nothing => (
                "no job of the host has metrics, so its collector sends another host name, or has never run",
                "let cc-metric-collector send exactly this name as the tag hostname, and the cluster's name as the tag cluster",
            ),
            Coverage::NoGpus if has_addresses => (
                "the host has metrics and its GPUs have none, so the collector has other GPU ids than these PCI addresses",
                "set use_pci_info_as_type_id to true for the nvidia or rocm_smi collector",
            ),
            Coverage::NoGpus => (
                "the host has metrics and its GPUs have none, so the collector has other GPU ids than these indices",
                "set use_pci_info_as_type_id to false for the nvidia or rocm_smi collector, or map the GPUs to their addresses with ccsync gpu-map",
            ),
            Coverage::NoCpus => (
                "the host has metrics and its CPUs have none",
                "switch on the collector cpustat, and give its metrics the names that cluster.json has",
            ),
        };
        Some(Diagnosis { cause, remedy })
    }
}
