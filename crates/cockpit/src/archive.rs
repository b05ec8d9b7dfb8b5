//! What the server's metrics of a job tell: its GPU load, and for what it has no data.

use std::collections::HashMap;

use crate::{Api, Failure, ServerJob, Transport, hardware::topology::Metric};

/// The names that sites and cc-metric-collector give to a GPU's load in percent.
const GPU_LOADS: [&str; 3] = ["acc_utilization", "nv_util", "rocm_gfx_util"];

/// The statistics are 0 for what was idle, and also for what the metric store has only from other times.
fn is_above_zero(job: &ServerJob, metric: &Metric) -> bool {
    let figures = job.statistics.get(&metric.name);
    figures.is_some_and(|figures| figures["max"].as_f64().is_some_and(|max| max != 0.0))
}

/// In thousandths of a busy GPU. The statistics are means over the job's nodes, so each must have as many GPUs.
pub fn gpu_load(job: &ServerJob, metrics: &[Metric], coverage: Option<Coverage>) -> Option<u32> {
    let nodes = &job.content.resources;
    let on_each = nodes.first()?.accelerators.len();
    if on_each == 0 || nodes.iter().any(|node| node.accelerators.len() != on_each) {
        return None;
    }
    let has_gpu_data = matches!(coverage, Some(Coverage::Whole | Coverage::NoCpus));
    let is_usable = |metric: &&Metric| {
        GPU_LOADS.contains(&metric.name.as_str()) && (has_gpu_data || is_above_zero(job, metric))
    };
    let mean = |metric: &Metric| job.statistics.get(&metric.name)?["avg"].as_f64();
    let mut loads = metrics.iter().filter(is_usable);
    let (metric, percent) = loads.find_map(|metric| Some((metric, mean(metric)?)))?;
    let is_a_sum = metric.aggregation == "sum";
    let gpus_in_the_figure = if is_a_sum { 1 } else { on_each };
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

fn is_of_gpus(metric: &Metric) -> bool {
    metric.scope == "accelerator"
}

pub fn shows_gpu_data(job: &ServerJob) -> bool {
    job.content.gpu_ids() > 0 && !(job.is_running() && job.content.hides_gpu_data_while_running())
}

/// It is long enough, and is running or has been archived.
fn can_tell(job: &ServerJob, metrics: &[Metric], now: i64) -> bool {
    let age = now - job.start_time;
    let seconds = if job.is_running() { age } else { job.duration };
    let longest_step = metrics.iter().map(|metric| metric.timestep).max();
    (job.is_running() || job.has_been_archived())
        && longest_step.is_some_and(|step| seconds >= FEWEST_STEPS * step)
}

/// The metrics of which a listing does not tell whether the job has data.
pub fn in_doubt(job: &ServerJob, metrics: &[Metric], now: i64) -> Vec<String> {
    if !can_tell(job, metrics, now) {
        return Vec::new();
    }
    let mut of_gpus = metrics.iter().filter(|metric| is_of_gpus(metric));
    let has_gpu_load = of_gpus.any(|metric| is_above_zero(job, metric));
    let doubtful = metrics.iter().filter(|metric| {
        job.is_running()
            || (is_of_gpus(metric) && !has_gpu_load && job.statistics.contains_key(&metric.name))
    });
    doubtful.map(|metric| metric.name.clone()).collect()
}

/// For a job from a listing. It takes a request if any metric is in doubt. `None` if it cannot be told.
pub fn ask_coverage<T: Transport>(
    api: &mut Api<T>,
    job: &ServerJob,
    metrics: &[Metric],
    now: i64,
) -> Result<Option<Coverage>, Failure> {
    if !can_tell(job, metrics, now) {
        return Ok(None);
    }
    let series = match &in_doubt(job, metrics, now)[..] {
        [] => HashMap::new(),
        names => api.series(job.row, names)?,
    };
    let has_data = |metric: &Metric| {
        is_above_zero(job, metric) || matches!(series.get(&metric.name), Some((1.., _)))
    };
    let is_listed = |metric: &Metric| has_data(metric) || job.statistics.contains_key(&metric.name);
    let gpus = Vec::from_iter(metrics.iter().filter(|metric| is_of_gpus(metric)));
    let cpus = Vec::from_iter(metrics.iter().filter(|metric| metric.scope == "hwthread"));
    Ok(Some(if !metrics.iter().any(has_data) {
        Coverage::Nothing
    } else if shows_gpu_data(job) && !gpus.is_empty() && !gpus.into_iter().any(has_data) {
        Coverage::NoGpus
    } else if !cpus.is_empty() && !cpus.into_iter().any(is_listed) {
        Coverage::NoCpus
    } else {
        Coverage::Whole
    }))
}
