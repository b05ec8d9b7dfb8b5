//! The metrics that need no LIKWID: in `cluster.json`, and on the pages.

use serde_json::{Value, json};

use super::{
    document::{add_missing, extend_list},
    kinds::{Capacity, Kinds},
    neighbours::Neighbours,
};

pub struct Metric {
    pub name: &'static str,
    /// The collector's names for it, where they differ.
    pub sources: &'static [&'static str],
    /// All but its name and its timestep.
    config: Value,
}

pub fn cpu_load(cpus: u64) -> Value {
    json!({"scope": "node", "unit": {"base": ""}, "aggregation": "avg", "peak": cpus, "normal": cpus, "caution": 0, "alert": 0})
}

pub fn mem_used(gigabytes: u64) -> Value {
    json!({"scope": "node", "unit": {"base": "B", "prefix": "G"}, "aggregation": "sum", "lowerIsBetter": true, "peak": gigabytes, "normal": gigabytes / 2, "caution": gigabytes.saturating_mul(9) / 10, "alert": gigabytes})
}

fn percentage(scope: &str) -> Value {
    json!({"scope": scope, "unit": {"base": ""}, "aggregation": "avg", "footprint": "avg", "peak": 100, "normal": 80, "caution": 40, "alert": 10})
}

pub fn find<'a>(list: &'a [Value], name: &str) -> Option<&'a Value> {
    list.iter().find(|metric| metric["name"] == name)
}

/// `own` are the metrics of the site's `cluster.json`.
pub fn for_kinds(kinds: &Kinds, own: &[Value]) -> Vec<Metric> {
    let capacities = kinds.values().flat_map(|members| members.hosts.values());
    let largest = capacities.copied().fold(Capacity::default(), Capacity::max);
    let metric = |name, sources, config| Metric {
        name,
        sources,
        config,
    };
    let mut all = vec![
        metric("cpu_user", &[], percentage("hwthread")),
        metric("cpu_load", &["load_one"], cpu_load(largest.cpus)),
        metric("mem_used", &[], mem_used(largest.gigabytes())),
    ];
    let has_gpus = kinds.keys().any(|kind| !kind.gpus.is_empty());
    if has_gpus || find(own, "acc_utilization").is_some() {
        all.push(metric(
            "acc_utilization",
            &["nv_util", "rocm_gfx_util"],
            percentage("accelerator"),
        ));
    }
    all.retain(|metric| {
        // Renaming it would empty the site's plots.
        let taken = metric
            .sources
            .iter()
            .find(|source| find(own, source).is_some());
        if let Some(source) = taken.filter(|_| find(own, metric.name).is_none()) {
            log::warn!(
                "{} is not added, because cluster.json has it under the name {source}",
                metric.name
            );
        }
        taken.is_none()
    });
    all
}

impl Metric {
    /// The metric store has one aggregation for each name, so that of another cluster holds for ours too.
    pub fn entry(&self, timestep: u32, neighbours: &Neighbours) -> Value {
        let mut entry = self.config.clone();
        entry["name"] = self.name.into();
        entry["timestep"] = timestep.into();
        if let Some(aggregation) = neighbours.aggregation_of(self.name) {
            entry["aggregation"] = aggregation.into();
        }
        entry
    }
}

/// A list that the site has gains only the `added` metrics, since it may have left the others out on purpose.
pub fn add_to_pages(pages: &mut Value, all: &[Metric], added: &[&Metric], has_likwid: bool) {
    let names = Vec::from_iter(all.iter().map(|metric| metric.name));
    for list in [
        "job-list-metrics",
        "job-view-plot-metrics",
        "job-view-table-metrics",
    ] {
        add_missing(pages, json!({"metric-config": {list: names}}));
        let added = added.iter().map(|metric| metric.name.into());
        extend_list(pages, &format!("/metric-config/{list}"), added);
    }
    // These two plots would be empty without LIKWID's metrics.
    if !has_likwid {
        let plots =
            json!({"show-roofline": false, "show-polar-plot": false, "show-footprint": true});
        add_missing(pages, json!({"job-view": plots}));
    }
}
