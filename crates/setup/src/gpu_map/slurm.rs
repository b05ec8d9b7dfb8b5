//! Finds the card behind each of Slurm's GPU indices.
//!
//! An index is a place in the node's list of device files, whose order `gres.conf` chooses. Neither that order
//! nor the files' numbers need follow the PCI addresses, so only the node itself can tell.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use base::model::{Machine, hostlist};
use cockpit::hardware::topology::Topology;
use ledger::scheduler::GpuIds;

use super::draft::{BY_ADDRESS, Draft, Options};
use crate::cockpit_config::{
    kinds,
    probe::{Gpu, Probe},
};

pub const PROBE_NEEDED: &str = "only a node can tell in which order Slurm counts its GPUs, so run the script of ccsync cockpit-config --probe on each node with GPUs, and give its output to ccsync gpu-map";
const LIST_NEEDED: &str = "in a probe, slurmd -G has not listed as many GPUs as Slurm has on that node, so run this version's probe there as root and outside a job, for instance with clush or ssh";
const DRIVER_NEEDED: &str = "a device file of gres.conf belongs to no card that the probe has seen, so compare the files that slurmd -G prints with the driver's";

/// The GRES and the index of a GPU such as `2` or `dcu:2`.
fn split_name(name: &str) -> Option<(&str, usize)> {
    let (gres, index) = name.split_once(':').unwrap_or(("gpu", name));
    Some((gres, index.parse().ok()?))
}

/// The error is the remedy.
fn card_of<'a>(name: &str, machine: &Machine, probe: &'a Probe) -> Result<&'a Gpu, &'static str> {
    let (gres, index) = split_name(name).ok_or(LIST_NEEDED)?;
    let all = machine.gpu_names.iter().filter_map(|name| split_name(name));
    let count = all.filter(|(other, _)| *other == gres).count();
    let cards = probe.cards_in_slurms_order(gres);
    // In a job, AutoDetect finds only the job's GPUs, whose places in the list are not their indices.
    if cards.len() != count {
        return Err(LIST_NEEDED);
    }
    cards.get(index).copied().flatten().ok_or(DRIVER_NEEDED)
}

fn id_of(card: &Gpu, options: &Options) -> String {
    if options.index_ids {
        card.index.to_string()
    } else {
        card.address.clone()
    }
}

/// No probe speaks for another node, since each may have its own lines in `gres.conf`.
pub fn add_probes(
    draft: &mut Draft,
    machines: &[Machine],
    probes: &[Probe],
    options: &Options,
) -> Result<()> {
    let pairs = kinds::pair(machines, probes)?;
    let mut of_other_files = BTreeSet::new();
    for hosts in draft.ids.keys() {
        of_other_files.extend(hostlist::expand(hosts)?);
    }
    let mut ids = GpuIds::new();
    for machine in machines {
        let probed = pairs.by_host.get(machine.host.as_str());
        if probed.is_none() && of_other_files.contains(&machine.host) {
            continue;
        }
        let mut gpus = BTreeMap::new();
        for name in &machine.gpu_names {
            let card = match probed {
                Some(probed) => card_of(name, machine, probed.probe),
                None => Err(PROBE_NEEDED),
            };
            draft.remedies.extend(card.err());
            gpus.insert(name.clone(), card.ok().map(|card| id_of(card, options)));
        }
        ids.insert(machine.host.clone(), gpus);
    }
    if !options.index_ids {
        draft.assumptions.insert(BY_ADDRESS);
    }
    draft.add(ids)
}

/// The topology has no order, which a node with one GPU does not need.
pub fn add_single_cards(
    draft: &mut Draft,
    machines: &[Machine],
    topology: &Topology,
    options: &Options,
) -> Result<()> {
    let mut ids = GpuIds::new();
    for machine in machines {
        let cards = topology
            .of_host(&machine.host)
            .map(|kind| &kind.accelerators[..]);
        let id = match (cards, machine.gpu_names.len()) {
            (Some([card]), 1) if options.index_ids && card.parse::<u32>().is_err() => {
                Some("0".into())
            }
            (Some([card]), 1) => Some(card.clone()),
            _ => None,
        };
        if id.is_none() {
            draft.remedies.insert(PROBE_NEEDED);
        }
        let gpus = machine
            .gpu_names
            .iter()
            .map(|name| (name.clone(), id.clone()));
        ids.insert(machine.host.clone(), gpus.collect());
    }
    draft.add(ids)
}
