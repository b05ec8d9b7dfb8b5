//! What the server's metrics of a job tell: its GPU load, and for what it has no data.

use base::model::SeriesLoads;
use ledger::Entry;

use crate::{
    Api, Failure, ServerJob, Transport,
    hardware::topology::{Metric, Topology},
    loads,
    series::{Plot, Tally},
};

/// The statistics are 0 for what was idle, and also for what the metric store has only from other times.
fn is_above_zero(job: &ServerJob, metric: &Metric) -> bool {
    let figures = job.statistics.get(&metric.name);
    figures.is_some_and(|figures| figures["max"].as_f64().is_some_and(|max| max != 0.0))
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

fn coverage(job: &ServerJob, metrics: &[Metric], plots: &[Plot<Tally>]) -> Coverage {
    let has_samples = |plot: &Plot<Tally>| {
        plot.metric
            .series
            .iter()
            .any(|series| series.data.measured > 0)
    };
    let has_data = |metric: &Metric| {
        is_above_zero(job, metric)
            || plots
                .iter()
                .any(|plot| plot.name == metric.name && has_samples(plot))
    };
    let is_listed = |metric: &Metric| has_data(metric) || job.statistics.contains_key(&metric.name);
    let gpus = Vec::from_iter(metrics.iter().filter(|metric| is_of_gpus(metric)));
    let cpus = Vec::from_iter(metrics.iter().filter(|metric| metric.scope == "hwthread"));
    if !metrics.iter().any(has_data) {
        Coverage::Nothing
    } else if shows_gpu_data(job) && !gpus.is_empty() && !gpus.into_iter().any(has_data) {
        Coverage::NoGpus
    } else if !cpus.is_empty() && !cpus.into_iter().any(is_listed) {
        Coverage::NoCpus
    } else {
        Coverage::Whole
    }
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
    let plots = api.series(job.row, &in_doubt(job, metrics, now))?;
    Ok(Some(coverage(job, metrics, &plots)))
}

/// What the archive has of a delivered run.
#[derive(Default)]
pub struct Reading {
    pub coverage: Option<Coverage>,
    /// `None` if no series was worth asking for.
    pub loads: Option<SeriesLoads>,
}

/// For an archived job from a listing. It takes one request at the most, and none for a short run.
pub fn read<T: Transport>(
    api: &mut Api<T>,
    job: &ServerJob,
    entry: &Entry,
    topology: &Topology,
    shortest: i64,
    now: i64,
) -> Result<Reading, Failure> {
    let metrics = &topology.metrics;
    let mut names = in_doubt(job, metrics, now);
    let is_short = job.duration < shortest;
    if is_short && !names.is_empty() {
        return Ok(Reading::default());
    }
    if !is_short && job.has_archive_files() {
        let needs_cpus = entry.run.is_of_htcondor() || entry.epilogue.cpu_milliseconds.is_none();
        names.extend(loads::wanted_metrics(job, &entry.run, needs_cpus, topology));
        names.sort();
        names.dedup();
    }
    let plots = api.series(job.row, &names)?;
    Ok(Reading {
        coverage: can_tell(job, metrics, now).then(|| coverage(job, metrics, &plots)),
        loads: (!names.is_empty()).then(|| loads::read(job, &plots, topology)),
    })
}
