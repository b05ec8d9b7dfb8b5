//! Puts the kinds of node into the subclusters of a `cluster.json`. No subcluster goes, because old jobs name it.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use base::{model::hostlist, sys::text::some_of};
use serde_json::{Value, json};

use super::{
    GpuNaming,
    kinds::{Capacity, Homes, Kinds, Members},
    probe::{Gpu, Kind, Vendor},
    topology,
};

pub struct SubCluster {
    pub json: Value,
    hosts: BTreeSet<String>,
    pub is_new: bool,
}

/// What the probes show of a subcluster's nodes.
#[derive(Default)]
pub struct Nodes {
    /// That of the largest.
    pub capacity: Capacity,
    pub has_nvidia: bool,
    pub has_amd: bool,
    pub without_rocm: Vec<String>,
}

impl Nodes {
    pub fn can_run_rocm_smi(&self) -> bool {
        self.has_amd && self.without_rocm.is_empty()
    }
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

impl SubCluster {
    pub fn read(json: Value) -> Result<Self> {
        let nodes = json["nodes"]
            .as_str()
            .with_context(|| format!("subcluster {} has no nodes", json["name"]))?;
        let hosts =
            hostlist::expand(nodes).with_context(|| format!("in subcluster {}", json["name"]))?;
        Ok(Self {
            hosts: hosts.into_iter().collect(),
            json,
            is_new: false,
        })
    }

    /// Only a benchmark could tell its peak rates, which the roofline plot alone needs.
    fn new(name: &str, kind: &Kind, ids: GpuNaming) -> Self {
        let unmeasured = |base: &str| json!({"unit": {"base": base, "prefix": "G"}, "value": 0});
        let mut json = json!({"name": name, "flopRateScalar": unmeasured("F/s"), "flopRateSimd": unmeasured("F/s"), "memoryBandwidth": unmeasured("B/s")});
        topology::correct(&mut json, kind, ids);
        topology::name_processor(&mut json, kind);
        Self {
            json,
            hosts: BTreeSet::new(),
            is_new: true,
        }
    }

    pub fn name(&self) -> &str {
        self.json["name"].as_str().unwrap_or_default()
    }

    pub fn some_hosts(&self) -> String {
        listed(&self.hosts)
    }

    /// One with a star takes every host that no other names.
    fn takes_the_rest(&self) -> bool {
        self.hosts.contains("*")
    }

    fn has_one_of(&self, members: &Members) -> bool {
        members.hosts.keys().any(|host| self.hosts.contains(host))
    }

    /// A site words the models in its own way, so a host of the same kind is as good as the same words.
    fn suits(&self, kind: &Kind, members: &Members, ids: GpuNaming) -> bool {
        let is_same_model = self.has_one_of(members) || topology::has_models_of(&self.json, kind);
        topology::fits(&self.json, kind, ids) && (is_same_model || self.takes_the_rest())
    }

    fn set_hosts(&mut self, hosts: BTreeSet<String>) {
        self.json["nodes"] = node_list(&hosts).into();
        self.hosts = hosts;
    }

    /// Corrects the topology if it fits none of the probed hosts, and gives up the hosts that it does not fit.
    fn follow_probes(&mut self, kinds: &Kinds, ids: GpuNaming) {
        let present = Vec::from_iter(kinds.iter().filter(|(_, members)| self.has_one_of(members)));
        let Some((first, _)) = present.first() else {
            return;
        };
        if !present
            .iter()
            .any(|(kind, _)| topology::fits(&self.json, kind, ids))
        {
            topology::correct(&mut self.json, first, ids);
        }
        let (staying, leaving): (Vec<_>, Vec<_>) = present
            .into_iter()
            .partition(|(kind, _)| topology::fits(&self.json, kind, ids));
        if !leaving.is_empty() {
            let mut hosts = self.hosts.clone();
            hosts.retain(|host| {
                leaving
                    .iter()
                    .all(|(_, members)| !members.hosts.contains_key(host))
            });
            self.set_hosts(hosts);
        }
        match staying[..] {
            [] => {}
            [(kind, _)] => topology::name_processor(&mut self.json, kind),
            _ => self.warn_of_several_models(&staying),
        }
    }

    /// The site may want them together, and the plots are right either way.
    fn warn_of_several_models(&self, kinds: &[(&Kind, &Members)]) {
        let mut models = Vec::new();
        for (kind, members) in kinds {
            let own = members
                .hosts
                .keys()
                .filter(|host| self.hosts.contains(*host));
            let gpu = kind.gpus.first().map(|gpu| format!(" with {}", gpu.model));
            let hosts = listed(&own.cloned().collect());
            models.push(format!(
                "{}{} in {hosts}",
                kind.processor_model,
                gpu.unwrap_or_default()
            ));
        }
        log::warn!(
            "subcluster {} has several models: {}; to give a host a subcluster of its own, take it out of nodes in cluster.json, and run this again",
            self.name(),
            models.join(", and ")
        );
    }
}

pub fn homes(all: &[SubCluster]) -> Homes {
    let mut homes = Homes::new();
    for subcluster in all {
        for host in &subcluster.hosts {
            homes
                .entry(host.clone())
                .or_insert_with(|| subcluster.name().into());
        }
    }
    homes
}

/// By the subcluster's name. One without a probe has no entry.
pub fn nodes(all: &[SubCluster], kinds: &Kinds) -> HashMap<String, Nodes> {
    let homes = homes(all);
    let rest = all.iter().find(|subcluster| subcluster.takes_the_rest());
    let mut by_name: HashMap<String, Nodes> = HashMap::new();
    for (kind, members) in kinds {
        let is_nvidia = |gpu: &Gpu| gpu.vendor == Vendor::Nvidia;
        for (host, capacity) in &members.hosts {
            let Some(home) = homes
                .get(host)
                .map(String::as_str)
                .or(rest.map(SubCluster::name))
            else {
                continue;
            };
            let nodes = by_name.entry(home.into()).or_default();
            nodes.capacity = nodes.capacity.max(*capacity);
            nodes.has_nvidia |= kind.gpus.iter().chain(&kind.spare_gpus).any(is_nvidia);
            nodes.has_amd |= !kind.gpus.iter().all(is_nvidia);
            nodes
                .without_rocm
                .extend(members.without_rocm.get(host).cloned());
        }
    }
    by_name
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

pub fn merge(all: &mut Vec<SubCluster>, kinds: &Kinds, ids: GpuNaming) {
    for subcluster in all.iter_mut() {
        subcluster.follow_probes(kinds, ids);
    }
    for (kind, members) in kinds {
        let is_homeless = |host: &&String| all.iter().all(|old| !old.hosts.contains(*host));
        let homeless = BTreeSet::from_iter(members.hosts.keys().filter(is_homeless).cloned());
        if homeless.is_empty() {
            continue;
        }
        let suitable = all.iter().position(|old| old.suits(kind, members, ids));
        let position = suitable.unwrap_or_else(|| {
            all.push(SubCluster::new(&free_name(kind, all), kind, ids));
            all.len() - 1
        });
        let home = &mut all[position];
        if !home.takes_the_rest() {
            home.set_hosts(&home.hosts | &homeless);
        }
    }
}
