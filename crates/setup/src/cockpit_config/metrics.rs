//! The metrics that need no LIKWID: in `cluster.json`, in the collector's settings, and on the pages.

use base::config::Server;
use serde_json::{Value, json};

use super::{GpuNaming, kinds::Kinds, probe::Vendor};

pub struct Metric {
    pub name: &'static str,
    /// The collector's names for it, where they differ.
    sources: &'static [&'static str],
    /// All but its name and its timestep.
    config: Value,
}

fn has_vendor(kinds: &Kinds, vendor: Vendor) -> bool {
    kinds
        .keys()
        .flat_map(|kind| &kind.gpus)
        .any(|gpu| gpu.vendor == vendor)
}

pub fn for_kinds(kinds: &Kinds) -> Vec<Metric> {
    let processors = kinds
        .keys()
        .map(|kind| kind.processors().len())
        .max()
        .unwrap_or(1);
    let gigabytes = kinds
        .values()
        .map(|members| members.memory_kb)
        .max()
        .unwrap_or(0)
        .div_ceil(1_000_000);
    let metric = |name, sources, config| Metric {
        name,
        sources,
        config,
    };
    let load = |scope: &str| json!({"scope": scope, "unit": {"base": ""}, "aggregation": "avg", "footprint": "avg", "peak": 100, "normal": 80, "caution": 40, "alert": 10});
    let mut all = vec![
        metric("cpu_user", &[], load("hwthread")),
        metric(
            "cpu_load",
            &["load_one"],
            json!({"scope": "node", "unit": {"base": ""}, "aggregation": "avg", "peak": processors, "normal": processors, "caution": 0, "alert": 0}),
        ),
        metric(
            "mem_used",
            &[],
            json!({"scope": "node", "unit": {"base": "B", "prefix": "G"}, "aggregation": "sum", "lowerIsBetter": true, "peak": gigabytes, "normal": gigabytes / 2, "caution": gigabytes * 9 / 10, "alert": gigabytes}),
        ),
    ];
    if kinds.keys().any(|kind| !kind.gpus.is_empty()) {
        all.push(metric(
            "acc_utilization",
            &["nv_util", "rocm_gfx_util"],
            load("accelerator"),
        ));
    }
    all
}

/// Adds those that `list` lacks, and returns their names.
pub fn add_to_cluster(
    list: &mut Vec<Value>,
    metrics: &[Metric],
    timestep: u32,
) -> Vec<&'static str> {
    let mut added = Vec::new();
    for metric in metrics {
        if list.iter().all(|old| old["name"] != metric.name) {
            let mut config = metric.config.clone();
            config["name"] = metric.name.into();
            config["timestep"] = timestep.into();
            list.push(config);
            added.push(metric.name);
        }
    }
    added
}

pub struct Collector<'a> {
    pub server: &'a Server,
    pub timestep: u32,
    pub gpu_ids: GpuNaming,
}

impl Collector<'_> {
    /// One file serves all nodes: a collector that finds no GPU of its kind says so, and is left out.
    pub fn settings(&self, kinds: &Kinds, metrics: &[Metric]) -> Value {
        let Server { url, cluster, .. } = self.server;
        let mut collectors = json!({"cpustat": {}, "loadavg": {}, "memstat": {}});
        for (vendor, name) in [(Vendor::Nvidia, "nvidia"), (Vendor::Amd, "rocm_smi")] {
            if has_vendor(kinds, vendor) {
                collectors[name] =
                    json!({"use_pci_info_as_type_id": self.gpu_ids == GpuNaming::Addresses});
            }
        }
        let renamings = metrics
            .iter()
            .flat_map(|metric| metric.sources.iter().map(|source| (*source, metric.name)));
        let query =
            percent_encoding::utf8_percent_encode(cluster, percent_encoding::NON_ALPHANUMERIC);
        json!({
            "main": {"interval": format!("{}s", self.timestep), "duration": "1s"},
            "collectors": collectors,
            "router": {
                "interval_timestamp": true,
                "process_messages": {
                    "add_tags_if": [{"key": "cluster", "value": cluster, "if": "true"}],
                    "rename_messages": Value::from_iter(renamings),
                    "normalize_units": true,
                    "change_unit_prefix": {"name == 'mem_used'": "G"},
                },
            },
            "sinks": {"cockpit": {"type": "http", "url": format!("{url}/api/write?cluster={query}"), "precision": "s"}},
        })
    }
}

pub fn page_settings(metrics: &[Metric], cluster: &Value) -> Value {
    let names = Vec::from_iter(metrics.iter().map(|metric| metric.name));
    let mut settings = json!({"metric-config": {"job-list-metrics": names, "job-view-plot-metrics": names, "job-view-table-metrics": names}});
    let mut all = cluster["metricConfig"].as_array().into_iter().flatten();
    // These two plots would be empty without LIKWID's metrics.
    if !all.any(|metric| metric["name"] == "flops_any") {
        settings["job-view"] =
            json!({"show-roofline": false, "show-polar-plot": false, "show-footprint": true});
    }
    settings
}
