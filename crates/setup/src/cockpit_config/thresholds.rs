//! Gives each subcluster the thresholds of its own nodes, by which the server's job classes judge a job.

use serde_json::{Value, json};

use super::{
    document::{add_missing, extend_list},
    kinds::Capacity,
    metrics,
    subclusters::SubCluster,
};

const THRESHOLDS: [&str; 4] = ["peak", "normal", "caution", "alert"];
/// The server takes these from a subcluster's entry too, and as unset if the entry lacks them.
const REPEATED: [&str; 4] = ["footprint", "energy", "lowerIsBetter", "restrict"];
/// The job class `lowload` tags a job whose load is below this share of the peak.
const LOW_LOAD: f64 = 0.85;

/// `None` for a metric that does not depend on a node's size, or that has a unit of the site's.
fn true_peak(metric: &Value, capacity: Capacity) -> Option<u64> {
    match metric["name"].as_str()? {
        "cpu_load" => Some(capacity.cpus),
        "mem_used" if metric["unit"]["prefix"] == "G" => Some(capacity.gigabytes()),
        _ => None,
    }
}

/// Whether its thresholds are those that we write, and so no choice of the site's.
fn is_untouched(metric: &Value) -> bool {
    let Some(peak) = metric["peak"].as_u64() else {
        return false;
    };
    let ours = if metric["name"] == "cpu_load" {
        metrics::cpu_load(peak)
    } else {
        metrics::mem_used(peak)
    };
    THRESHOLDS.iter().all(|&key| metric[key] == ours[key])
}

/// The metric's thresholds, in the same proportions to another peak.
fn scaled(metric: &Value, subcluster: &str, peak: u64) -> Option<Value> {
    let factor = peak as f64 / metric["peak"].as_f64().filter(|peak| *peak > 0.0)?;
    let mut entry = json!({"name": subcluster});
    for key in THRESHOLDS {
        entry[key] = json!((metric[key].as_f64()? * factor).round() as u64);
    }
    for key in REPEATED {
        if let Some(value) = metric.get(key) {
            entry[key] = value.clone();
        }
    }
    Some(entry)
}

fn entry_of<'a>(metric: &'a Value, subcluster: &str) -> Option<&'a Value> {
    metrics::find(metric["subClusters"].as_array()?, subcluster)
}

fn warn_of_low_load(metric: &Value, subcluster: &str, cpus: u64) {
    let peak = entry_of(metric, subcluster).unwrap_or(metric)["peak"].as_f64();
    if let Some(peak) = peak.filter(|peak| peak * LOW_LOAD > cpus as f64) {
        log::warn!(
            "cluster.json keeps its peak of {peak} for cpu_load, and subcluster {subcluster} has {cpus} CPUs, so the server's job class lowload would tag fully busy jobs; set the peak for {subcluster} in that metric's subClusters"
        );
    }
}

/// Thresholds that the site has chosen stay for the subclusters that it has had.
pub fn add(list: &mut [Value], subcluster: &SubCluster, capacity: Capacity) {
    let name = subcluster.name();
    for metric in list {
        let Some(peak) = true_peak(metric, capacity).filter(|peak| *peak > 0) else {
            continue;
        };
        let is_right = metric["peak"].as_f64() == Some(peak as f64);
        let is_chosen =
            entry_of(metric, name).is_some() || !(subcluster.is_new || is_untouched(metric));
        if !is_right
            && !is_chosen
            && let Some(entry) = scaled(metric, name, peak)
        {
            add_missing(metric, json!({"subClusters": []}));
            extend_list(metric, "/subClusters", [entry]);
        }
        if metric["name"] == "cpu_load" {
            warn_of_low_load(metric, name, peak);
        }
    }
}
