//! What the server's metrics of a job tell: its GPU load, and for what it has no data.

use super::{Api, Failure, ServerJob, Transport};
use crate::hardware::topology::Metric;

/// The names that sites and cc-metric-collector give to a GPU's load in percent.
const GPU_LOADS: [&str; 3] = ["acc_utilization", "nv_util", "rocm_gfx_util"];

/// In thousandths of a busy GPU. The statistics are means over the job's nodes, so each must have as many GPUs.
pub fn gpu_load(job: &ServerJob, metrics: &[Metric]) -> Option<u32> {
    let nodes = &job.content.resources;
    let on_each = nodes.first()?.accelerators.len();
    if on_each == 0 || nodes.iter().any(|node| node.accelerators.len() != on_each) {
        return None;
    }
    let mut loads = metrics
        .iter()
        .filter(|metric| GPU_LOADS.contains(&metric.name.as_str()));
    let (metric, percent) = loads
        .find_map(|metric| Some((metric, job.statistics.get(&metric.name)?["avg"].as_f64()?)))?;
    let gpus_in_the_figure = if metric.aggregation == "sum" {
        1
    } else {
        on_each
    };
    Some((10.0 * percent * (gpus_in_the_figure * nodes.len()) as f64).round() as u32)
}

/// For how many of a job's measurements there must have been time, before their absence means something.
const FEWEST_STEPS: i64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    Whole,
    NoGpus,
    NoCpus,
    Nothing,
}

fn is_long_enough(seconds: i64, metrics: &[Metric]) -> bool {
    let longest_step = metrics.iter().map(|metric| metric.timestep).max();
    longest_step.is_some_and(|step| seconds >= FEWEST_STEPS * step)
}

fn coverage(job: &ServerJob, metrics: &[Metric], has_data: impl Fn(&str) -> bool) -> Coverage {
    let lacks = |scope: &str| {
        let mut of_scope = metrics
            .iter()
            .filter(|metric| metric.scope == scope)
            .peekable();
        of_scope.peek().is_some() && !of_scope.any(|metric| has_data(&metric.name))
    };
    if !metrics.iter().any(|metric| has_data(&metric.name)) {
        Coverage::Nothing
    } else if job.content.gpu_ids() > 0 && lacks("accelerator") {
        Coverage::NoGpus
    } else if lacks("hwthread") {
        Coverage::NoCpus
    } else {
        Coverage::Whole
    }
}

/// For a job from a listing. `None` if it is too short to tell, or has not been archived.
pub fn coverage_of_archive(job: &ServerJob, metrics: &[Metric]) -> Option<Coverage> {
    (job.has_been_archived() && is_long_enough(job.duration, metrics))
        .then(|| coverage(job, metrics, |name| job.statistics.contains_key(name)))
}

pub fn runs_long_enough(job: &ServerJob, metrics: &[Metric], now: i64) -> bool {
    job.is_running() && is_long_enough(now - job.start_time, metrics)
}

/// The same for any job. It takes a request for one that runs.
pub fn ask_coverage<T: Transport>(
    api: &mut Api<T>,
    job: &ServerJob,
    metrics: &[Metric],
    now: i64,
) -> Result<Option<Coverage>, Failure> {
    if !runs_long_enough(job, metrics, now) {
        return Ok(coverage_of_archive(job, metrics));
    }
    let names = Vec::from_iter(metrics.iter().map(|metric| metric.name.clone()));
    let series = api.series(job.row, &names)?;
    let has_data = |name: &str| series.get(name).is_some_and(|(points, _)| *points > 0);
    Ok(Some(coverage(job, metrics, has_data)))
}
