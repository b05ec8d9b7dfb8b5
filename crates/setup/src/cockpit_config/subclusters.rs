//! Puts the kinds of node into the subclusters of a `cluster.json`. No subcluster goes, because old jobs name it.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use base::{model::hostlist, sys::text::some_of};
use serde_json::{Value, json};

use super::{
    GpuNaming,
    kinds::Kinds,
    probe::{Gpu, Kind, Vendor},
};

struct SubCluster {
    json: Value,
    hosts: BTreeSet<String>,
}

/// As ranges of numbers of one width, which are all that the server reads.
fn node_list(hosts: &BTreeSet<String>) -> String {
    let split = |host: &String| {
        let stem = host.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &host[stem.len()..];
        (
            stem.to_owned(),
            digits.len(),
            digits.parse::<i32>().ok(),
            host.clone(),
        )
    };
    let mut names = Vec::from_iter(hosts.iter().map(split));
    names.sort();
    let runs = names.chunk_by(|a, b| {
        (&a.0, a.1) == (&b.0, b.1) && a.2.zip(b.2).is_some_and(|(a, b)| b - a == 1)
    });
    let terms = runs.map(|run| match run {
        [(stem, width, Some(first), _), .., (_, _, Some(last), _)] => {
            format!("{stem}[{first:0width$}-{last:0width$}]")
        }
        _ => run[0].3.clone(),
    });
    Vec::from_iter(terms).join(",")
}

fn gpu_id(position: usize, gpu: &Gpu, ids: GpuNaming) -> String {
    match ids {
        GpuNaming::Addresses => gpu.address.clone(),
        GpuNaming::Indices => position.to_string(),
    }
}

/// The fields of a subcluster that follow from the hardware.
fn hardware(kind: &Kind, ids: GpuNaming) -> Value {
    let accelerator = |(position, gpu): (usize, &Gpu)| {
        let vendor = match gpu.vendor {
            Vendor::Nvidia => "Nvidia GPU",
            Vendor::Amd => "AMD GPU",
        };
        json!({"id": gpu_id(position, gpu, ids), "type": vendor, "model": gpu.model})
    };
    let mut topology = json!({"node": kind.processors(), "socket": kind.sockets, "memoryDomain": kind.memory_domains, "core": kind.cores});
    if !kind.gpus.is_empty() {
        topology["accelerators"] = kind.gpus.iter().enumerate().map(accelerator).collect();
    }
    json!({
        "processorType": kind.processor_model,
        "socketsPerNode": kind.sockets.len(),
        "coresPerSocket": kind.cores.len() / kind.sockets.len(),
        "threadsPerCore": kind.cores.iter().map(Vec::len).max(),
        "topology": topology,
    })
}

impl SubCluster {
    fn read(json: Value) -> Result<Self> {
        let nodes = json["nodes"]
            .as_str()
            .context("a subcluster has no nodes")?;
        let hosts =
            hostlist::expand(nodes).with_context(|| format!("in subcluster {}", json["name"]))?;
        Ok(Self {
            hosts: hosts.into_iter().collect(),
            json,
        })
    }

    /// Only a benchmark could tell its peak rates, which the roofline plot alone needs.
    fn new(name: &str) -> Self {
        let unmeasured = |base: &str| json!({"unit": {"base": base, "prefix": "G"}, "value": 0});
        let json = json!({"name": name, "flopRateScalar": unmeasured("F/s"), "flopRateSimd": unmeasured("F/s"), "memoryBandwidth": unmeasured("B/s")});
        Self {
            json,
            hosts: BTreeSet::new(),
        }
    }

    fn name(&self) -> &str {
        self.json["name"].as_str().unwrap_or_default()
    }

    /// In all that decides which data a job gets, in whatever order.
    fn is_of(&self, kind: &Kind, ids: GpuNaming) -> bool {
        let topology = &self.json["topology"];
        let sets = |groups: Vec<Vec<u32>>| {
            BTreeSet::from_iter(groups.into_iter().map(BTreeSet::from_iter))
        };
        let has = |level: &str, groups: &[Vec<u32>]| {
            serde_json::from_value(topology[level].clone())
                .is_ok_and(|own| sets(own) == sets(groups.to_vec()))
        };
        let accelerators = topology["accelerators"].as_array().into_iter().flatten();
        let own_ids = BTreeSet::from_iter(
            accelerators.filter_map(|gpu| Some(gpu["id"].as_str()?.to_owned())),
        );
        let true_ids = kind
            .gpus
            .iter()
            .enumerate()
            .map(|(position, gpu)| gpu_id(position, gpu, ids));
        has("socket", &kind.sockets)
            && has("memoryDomain", &kind.memory_domains)
            && has("core", &kind.cores)
            && own_ids == true_ids.collect()
    }

    fn become_kind(&mut self, kind: &Kind, ids: GpuNaming) {
        if let (Some(own), Value::Object(new)) = (self.json.as_object_mut(), hardware(kind, ids)) {
            own.extend(new);
        }
    }

    fn set_hosts(&mut self, hosts: BTreeSet<String>) {
        self.json["nodes"] = node_list(&hosts).into();
        self.hosts = hosts;
    }
}

/// Such as `c64` or `c32g4`, by its cores and GPUs.
fn free_name(kind: &Kind, taken: &[SubCluster]) -> String {
    let gpus = if kind.gpus.is_empty() {
        String::new()
    } else {
        format!("g{}", kind.gpus.len())
    };
    let plain = format!("c{}{gpus}", kind.cores.len());
    let mut names = [plain.clone()]
        .into_iter()
        .chain((2..).map(|number| format!("{plain}-{number}")));
    names
        .find(|name| taken.iter().all(|other| other.name() != name))
        .unwrap_or(plain)
}

fn listed(hosts: &BTreeSet<String>) -> String {
    some_of(&Vec::from_iter(node_list(hosts).split(',')), 5)
}

/// Returns a sentence for each change.
pub fn merge(list: &mut Vec<Value>, kinds: &Kinds, ids: GpuNaming) -> Result<Vec<String>> {
    let mut all = list
        .drain(..)
        .map(SubCluster::read)
        .collect::<Result<Vec<_>>>()?;
    let kind_of: HashMap<&str, usize> = (kinds.values().enumerate())
        .flat_map(|(position, members)| {
            members
                .hosts
                .iter()
                .map(move |host| (host.as_str(), position))
        })
        .collect();
    let mut changes = Vec::new();
    for old in &mut all {
        let mut fits = Vec::from_iter(kinds.keys().map(|kind| old.is_of(kind, ids)));
        let present = BTreeSet::from_iter(
            old.hosts
                .iter()
                .filter_map(|host| kind_of.get(host.as_str()).copied()),
        );
        if let Some(&first) = present
            .first()
            .filter(|_| present.iter().all(|&position| !fits[position]))
            && let Some(kind) = kinds.keys().nth(first)
        {
            old.become_kind(kind, ids);
            fits[first] = true;
            changes.push(format!(
                "subcluster {} gets the topology and GPUs that its probe has",
                old.name()
            ));
        }
        let stays = |host: &String| {
            kind_of
                .get(host.as_str())
                .is_none_or(|&position| fits[position])
        };
        let (staying, leaving): (BTreeSet<_>, BTreeSet<_>) =
            old.hosts.iter().cloned().partition(stays);
        if !leaving.is_empty() {
            changes.push(format!(
                "subcluster {} loses {}, whose hardware is another",
                old.name(),
                listed(&leaving)
            ));
            old.set_hosts(staying);
        }
    }
    for (kind, members) in kinds {
        let is_placed = |host: &String| all.iter().any(|old| old.hosts.contains(host));
        let homeless = BTreeSet::from_iter(
            members
                .hosts
                .iter()
                .filter(|host| !is_placed(host))
                .cloned(),
        );
        if homeless.is_empty() {
            continue;
        }
        let position = all
            .iter()
            .position(|old| old.is_of(kind, ids))
            .unwrap_or_else(|| {
                let mut new = SubCluster::new(&free_name(kind, &all));
                new.become_kind(kind, ids);
                changes.push(format!("subcluster {} is new", new.name()));
                all.push(new);
                all.len() - 1
            });
        let home = &mut all[position];
        // One with a star takes every host that no other names.
        if !home.hosts.contains("*") {
            changes.push(format!(
                "subcluster {} gains {}",
                home.name(),
                listed(&homeless)
            ));
            home.set_hosts(&home.hosts | &homeless);
        }
    }
    list.extend(all.into_iter().map(|subcluster| subcluster.json));
    Ok(changes)
}
