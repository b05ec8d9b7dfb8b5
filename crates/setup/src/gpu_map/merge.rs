//! Puts new GPUs into an existing map, and leaves the rest of it as it was written.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use base::{
    model::hostlist::{self, short_name},
    sys::text,
};
use cockpit::hardware::gpu_map::GpuMap;
use ledger::scheduler::GpuIds;
use serde_json::Value;

/// By host list.
pub type Entries = BTreeMap<String, Value>;

#[derive(serde::Serialize)]
pub struct IdChange {
    pub host: String,
    pub gpu: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

fn each_gpu(map: &GpuIds) -> Result<Vec<(String, &String, &String)>> {
    let mut all = Vec::new();
    for (hosts, gpus) in map {
        for host in hostlist::expand(hosts)? {
            all.extend(
                gpus.iter()
                    .filter_map(|(gpu, id)| Some((host.clone(), gpu, id.as_ref()?))),
            );
        }
    }
    Ok(all)
}

pub fn changes(old: &GpuMap, draft: &GpuIds) -> Result<Vec<IdChange>> {
    let mut changes = Vec::new();
    for (host, gpu, id) in each_gpu(draft)? {
        let old = old.id(&host, gpu);
        if old != Some(id) {
            changes.push(IdChange {
                old: old.map(str::to_owned),
                new: Some(id.clone()),
                gpu: gpu.clone(),
                host,
            });
        }
    }
    changes.extend(displaced(old, draft)?);
    Ok(changes)
}

/// When a card is taken out, those after it move up, and the last index must not keep its id.
fn displaced(old: &GpuMap, draft: &GpuIds) -> Result<Vec<IdChange>> {
    let mut changes = Vec::new();
    for (hosts, gpus) in draft {
        for host in hostlist::expand(hosts)? {
            for (gpu, id) in old.of_host(&host).into_iter().flatten() {
                if gpu.parse::<u32>().is_ok()
                    && !gpus.contains_key(gpu)
                    && gpus.values().flatten().any(|new| new == id)
                {
                    changes.push(IdChange {
                        host: host.clone(),
                        gpu: gpu.clone(),
                        old: Some(id.clone()),
                        new: None,
                    });
                }
            }
        }
    }
    Ok(changes)
}

/// With or without its domain, on either side.
fn is_same_host(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b)
        || a.eq_ignore_ascii_case(short_name(b))
        || b.eq_ignore_ascii_case(short_name(a))
}

fn set(gpus: &mut Value, change: &IdChange) {
    if let Value::Array(by_index) = gpus {
        *gpus = by_index
            .drain(..)
            .enumerate()
            .map(|(index, id)| (index.to_string(), id))
            .collect();
    }
    if let Value::Object(by_name) = gpus {
        by_name.retain(|name, _| !name.trim().eq_ignore_ascii_case(&change.gpu));
    }
    if let Some(id) = &change.new {
        gpus[&change.gpu] = id.as_str().into();
    }
}

/// A host list is taken apart only if one of its hosts changes.
pub fn merged(old: &str, changes: &[IdChange]) -> Result<Entries> {
    let mut by_short_name: HashMap<String, Vec<&IdChange>> = HashMap::new();
    for change in changes {
        by_short_name
            .entry(short_name(&change.host).to_lowercase())
            .or_default()
            .push(change);
    }
    let changes_of = |host: &str| {
        let near = by_short_name
            .get(&short_name(host).to_lowercase())
            .into_iter()
            .flatten();
        Vec::from_iter(near.filter(|change| is_same_host(&change.host, host)))
    };

    let mut entries = Entries::new();
    let mut placed = HashSet::new();
    for (list, gpus) in text::parse_json::<Entries>(old)? {
        let hosts = hostlist::expand(&list)?;
        if hosts.iter().all(|host| changes_of(host).is_empty()) {
            entries.insert(list, gpus);
            continue;
        }
        for host in hosts {
            let mut gpus = gpus.clone();
            for change in changes_of(&host) {
                set(&mut gpus, change);
                placed.insert(&change.host);
            }
            entries.insert(host, gpus);
        }
    }
    for change in changes
        .iter()
        .filter(|change| !placed.contains(&change.host))
    {
        set(entries.entry(change.host.clone()).or_default(), change);
    }
    Ok(entries)
}
