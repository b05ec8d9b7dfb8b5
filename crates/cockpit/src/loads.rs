//! The load of a run's own cards and cores, from its series in the archive.

use base::model::{Load, Run, SeriesLoads, Sharing};

use crate::{
    ServerJob,
    hardware::{
        Resource,
        topology::{Metric, Topology},
    },
    series::{self, Plot, Tally},
};

/// Beyond this many, the loads are kept as two sums: of the idle ones and of the others.
const MOST_LOADS_KEPT: usize = 16;

/// The threads of a node whose series show this job alone.
fn own_threads(job: &ServerJob, node: &Resource, topology: &Topology) -> Option<u32> {
    let kind = topology.of_host(&node.hostname)?;
    if node.hwthreads.is_empty() {
        return (job.sharing() == Some(Sharing::Exclusive)).then_some(kind.processors() as u32);
    }
    // For one node the server gives cores, and for several the sum over the job's own threads.
    let shows_neighbours = job.content.resources.len() == 1 && kind.splits_a_core(&node.hwthreads);
    (!shows_neighbours).then_some(node.hwthreads.len() as u32)
}

/// The metrics that could tell more of the run than the scheduler has.
pub fn wanted_metrics(
    job: &ServerJob,
    run: &Run,
    needs_cpus: bool,
    topology: &Topology,
) -> Vec<String> {
    let mut metrics = Vec::new();
    if job.content.gpu_ids() > 0 && !run.has_parts_of_gpus() {
        metrics.extend(series::gpu_load_metrics(&topology.metrics));
    }
    let mut nodes = job.content.resources.iter();
    if needs_cpus && nodes.any(|node| own_threads(job, node, topology).is_some()) {
        metrics.extend(series::cpu_load_metric(&topology.metrics));
    }
    metrics
        .into_iter()
        .map(|metric| metric.name.clone())
        .collect()
}

fn load_of(tally: Tally, metric: &Metric, units: u32, step: i64, seconds: i64) -> Load {
    let seen = (tally.own * step).min(seconds).max(0) as u64 * u64::from(units);
    let mean = tally.own_sum / tally.own.max(1) as f64;
    let busy = (series::busy_share(metric, mean, units) * seen as f64).ceil() as u64;
    Load { units, seen, busy }
}

/// That of the finest scope that the server has given.
fn plot_of<'a>(
    plots: &'a [Plot<Tally>],
    metric: &Metric,
    fine_scope: &str,
) -> Option<&'a Plot<Tally>> {
    let in_scope = |scope| {
        plots
            .iter()
            .find(|plot| plot.name == metric.name && plot.scope == scope)
    };
    in_scope(fine_scope).or_else(|| in_scope("node"))
}

fn node_named<'a>(job: &'a ServerJob, host: &str) -> Option<&'a Resource> {
    job.content
        .resources
        .iter()
        .find(|node| node.hostname == host)
}

fn gpu_loads(job: &ServerJob, plots: &[Plot<Tally>], metric: &Metric) -> Vec<Load> {
    let Some(plot) = plot_of(plots, metric, "accelerator") else {
        return Vec::new();
    };
    let mut loads = Vec::new();
    for series in &plot.metric.series {
        let cards = match node_named(job, &series.hostname) {
            Some(_) if plot.scope == "accelerator" => 1,
            Some(node) => node.accelerators.len() as u32,
            None => 0,
        };
        loads.push(load_of(
            series.data,
            metric,
            cards,
            plot.metric.timestep,
            job.duration,
        ));
    }
    loads.retain(|load| load.seen > 0);
    loads
}

fn cpu_load(job: &ServerJob, plots: &[Plot<Tally>], topology: &Topology) -> Option<Load> {
    let metric = series::cpu_load_metric(&topology.metrics)?;
    let plot = plot_of(plots, metric, "core")?;
    let mut sum = Load::default();
    for series in &plot.metric.series {
        let Some(node) = node_named(job, &series.hostname) else {
            continue;
        };
        let threads = match own_threads(job, node, topology) {
            Some(_) if plot.scope == "core" => topology.of_host(&node.hostname)?.threads_per_core(),
            Some(threads) => threads,
            None => continue,
        };
        sum += load_of(
            series.data,
            metric,
            threads,
            plot.metric.timestep,
            job.duration,
        );
    }
    (sum.seen > 0).then_some(sum)
}

fn in_two_sums(loads: Vec<Load>) -> Vec<Load> {
    let mut sums = vec![Load::default(); 2];
    for load in loads {
        sums[usize::from(load.is_idle())] += load;
    }
    sums.retain(|sum| sum.units > 0);
    sums
}

pub fn read(job: &ServerJob, plots: &[Plot<Tally>], topology: &Topology) -> SeriesLoads {
    let mut by_metric =
        series::gpu_load_metrics(&topology.metrics).map(|metric| gpu_loads(job, plots, metric));
    let mut gpus = by_metric
        .find(|loads| !loads.is_empty())
        .unwrap_or_default();
    if gpus.len() > MOST_LOADS_KEPT {
        gpus = in_two_sums(gpus);
    }
    SeriesLoads {
        gpus,
        cpus: cpu_load(job, plots, topology),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::model::CLUSTER_JSON;

    /// Of a job of ten minutes.
    fn loads(resources: Value, name: &str, scope: &str, series: Value) -> SeriesLoads {
        let job = json!({"id": 1, "jobId": 1, "cluster": "lab", "startTime": 1, "jobState": "completed", "duration": 600, "resources": resources});
        let plots =
            json!([{"name": name, "scope": scope, "metric": {"timestep": 60, "series": series}}]);
        let plots: Vec<Plot<Tally>> = serde_json::from_value(plots).unwrap();
        let topology = Topology::new(serde_json::from_str(CLUSTER_JSON).unwrap()).unwrap();
        read(&serde_json::from_value(job).unwrap(), &plots, &topology)
    }

    #[test]
    fn neither_a_gap_nor_a_sample_from_before_the_start_counts() {
        let nodes = json!([{"hostname": "g01", "accelerators": ["a", "b"]}, {"hostname": "g02", "accelerators": ["a", "b"]}]);
        let series = json!([{"hostname": "g01", "data": [0, 0, 75, 75, null, 75]}, {"hostname": "g02", "data": [null, null, null, null]}]);
        assert_eq!(
            loads(nodes, "acc_utilization", "node", series).gpus,
            [Load {
                units: 2,
                seen: 360,
                busy: 270
            }]
        );
    }

    #[test]
    fn a_core_counts_only_if_the_job_has_it_whole() {
        let on = |threads: &[u32]| {
            let series = json!([{"hostname": "n01", "data": [0, 0, 50, 50]}]);
            loads(
                json!([{"hostname": "n01", "hwthreads": threads}]),
                "cpu_user",
                "core",
                series,
            )
            .cpus
        };
        assert_eq!(
            on(&[0, 8]),
            Some(Load {
                units: 2,
                seen: 240,
                busy: 120
            })
        );
        assert_eq!(on(&[0]), None);
    }
}
