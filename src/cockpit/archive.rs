//! What the statistics of an archived job tell.

use super::ServerJob;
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
