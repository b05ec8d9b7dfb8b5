//! Compares a subcluster of `cluster.json` with a probed kind of node, and corrects its topology.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    GpuNaming,
    probe::{Gpu, Kind, Vendor},
};

fn levels(kind: &Kind) -> [(&str, &[Vec<u32>]); 3] {
    [
        ("socket", &kind.sockets),
        ("memoryDomain", &kind.memory_domains),
        ("core", &kind.cores),
    ]
}

/// In whatever order.
fn has_groups(level: &Value, groups: &[Vec<u32>]) -> bool {
    let sets =
        |groups: Vec<Vec<u32>>| BTreeSet::from_iter(groups.into_iter().map(BTreeSet::from_iter));
    serde_json::from_value(level.clone()).is_ok_and(|own| sets(own) == sets(groups.to_vec()))
}

fn accelerators(subcluster: &Value) -> impl Iterator<Item = &Value> {
    subcluster["topology"]["accelerators"]
        .as_array()
        .into_iter()
        .flatten()
}

/// A site may list the spare cards too.
fn has_gpus(subcluster: &Value, kind: &Kind, ids: GpuNaming) -> bool {
    let own = accelerators(subcluster).filter_map(|gpu| gpu["id"].as_str());
    let own = BTreeSet::from_iter(own.map(str::to_owned));
    let needed = BTreeSet::from_iter(kind.gpus.iter().map(|gpu| ids.id_of(gpu)));
    let spare = BTreeSet::from_iter(kind.spare_gpus.iter().map(|gpu| ids.id_of(gpu)));
    own.is_superset(&needed) && own.is_subset(&(&needed | &spare))
}

/// In all that decides which data a job gets.
pub fn fits(subcluster: &Value, kind: &Kind, ids: GpuNaming) -> bool {
    let has_level = |(name, groups)| has_groups(&subcluster["topology"][name], groups);
    levels(kind).into_iter().all(has_level) && has_gpus(subcluster, kind, ids)
}

pub fn has_models_of(subcluster: &Value, kind: &Kind) -> bool {
    let own = accelerators(subcluster).filter_map(|gpu| gpu["model"].as_str());
    let probed = kind.gpus.iter().map(|gpu| gpu.model.as_str());
    subcluster["processorType"] == kind.processor_model.as_str() && own.eq(probed)
}

/// A name that the site has given stays.
pub fn name_processor(subcluster: &mut Value, kind: &Kind) {
    if subcluster["processorType"]
        .as_str()
        .is_none_or(str::is_empty)
    {
        subcluster["processorType"] = kind.processor_model.as_str().into();
    }
}

/// The subcluster's own entry for the card stays, with whatever the site has put into it.
fn accelerator(subcluster: &Value, gpu: &Gpu, ids: GpuNaming) -> Value {
    let id = ids.id_of(gpu);
    if let Some(own) = accelerators(subcluster).find(|own| own["id"] == id.as_str()) {
        return own.clone();
    }
    let vendor = match gpu.vendor {
        Vendor::Nvidia => "Nvidia GPU",
        Vendor::Amd => "AMD GPU",
    };
    json!({"id": id, "type": vendor, "model": gpu.model})
}

/// Changes only what the probe contradicts. Keys that it knows nothing of, such as `filesystems`, stay.
pub fn correct(subcluster: &mut Value, kind: &Kind, ids: GpuNaming) {
    if !subcluster["topology"].is_object() {
        subcluster["topology"] = json!({});
    }
    if !has_gpus(subcluster, kind, ids) {
        let all = kind
            .gpus
            .iter()
            .map(|gpu| accelerator(subcluster, gpu, ids));
        subcluster["topology"]["accelerators"] = all.collect();
    }
    let topology = &mut subcluster["topology"];
    if !has_groups(&json!([topology["node"]]), &[kind.processors()]) {
        topology["node"] = json!(kind.processors());
    }
    for (name, groups) in levels(kind) {
        if !has_groups(&topology[name], groups) {
            topology[name] = json!(groups);
        }
    }
    subcluster["socketsPerNode"] = json!(kind.sockets.len());
    subcluster["coresPerSocket"] = json!(kind.cores.len() / kind.sockets.len());
    subcluster["threadsPerCore"] = json!(kind.cores.iter().map(Vec::len).max());
}
