//! A GPU map in the making, from files of each kind.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{bail, ensure};
use base::{
    config::HostNames,
    exit::{self, Exit},
    model::hostlist,
    sys::text::{counted, some_of},
};
use htcondor::tools::slots;
use jobads::record::RecordRules;
use ledger::scheduler::GpuIds;

use super::smi;

fn is_json(content: &str) -> bool {
    let start = content.trim_start();
    start
        .strip_prefix('[')
        .unwrap_or(start)
        .trim_start()
        .starts_with(['{', ']'])
}

/// `ccsync gpu-map --help` describes them.
pub struct Options {
    pub hosts: Option<String>,
    pub index_ids: bool,
}

#[derive(Default)]
pub struct Draft {
    pub ids: GpuIds,
    /// The GPUs that it lacks.
    pub unplaced: Vec<String>,
    /// What it would take to place them.
    pub remedies: BTreeSet<&'static str>,
    pub assumptions: BTreeSet<&'static str>,
}

pub const BY_ADDRESS: &str = "the metrics name a GPU by its PCI address (use_pci_info_as_type_id); if they name it 0, 1 and so on, add --index-ids";
const ALL_ADVERTISED: &str =
    "HTCondor has all GPUs of each host, so that their PCI order gives the collector's indices";
const PRINTED_ORDER: &str = "Slurm counts GPUs as the tool has printed them, as it does with AutoDetect and without MIG; to be sure of the order, give the output of the probe instead";
const PCI_ORDER: &str =
    "the GPUs that are listed without an index are all of their host, and are counted in PCI order";

impl Draft {
    /// An error that names the GPUs that are not placed, if there are any.
    pub fn completeness(&self) -> exit::Result<()> {
        if self.unplaced.is_empty() {
            return Ok(());
        }
        let gpus = counted(self.unplaced.len(), "GPU");
        let remedies = String::from_iter(self.remedies.iter().map(|remedy| format!("{remedy}; ")));
        let or = if remedies.is_empty() { "" } else { "or " };
        Err(Exit::Unhealthy.saying(format!(
            "{gpus} could not be placed; {remedies}{or}add to the map by hand: {}",
            some_of(&self.unplaced, 50)
        )))
    }

    pub fn add(&mut self, ids: GpuIds) -> anyhow::Result<()> {
        for (hosts, mut gpus) in ids {
            hostlist::expand(&hosts)?;
            self.unplaced.extend(
                gpus.iter()
                    .filter(|(_, id)| id.is_none())
                    .map(|(gpu, _)| format!("{gpu} on {hosts}")),
            );
            gpus.retain(|_, id| id.is_some());
            if gpus.is_empty() {
                continue;
            }
            let known = self.ids.entry(hosts.clone()).or_default();
            ensure!(
                known.is_empty() || *known == gpus,
                "{hosts} is in an earlier file too, with other GPUs"
            );
            *known = gpus;
        }
        Ok(())
    }

    pub fn add_addresses_of_slots(
        &mut self,
        mut addresses: GpuIds,
        options: &Options,
    ) -> anyhow::Result<()> {
        self.assumptions.insert(if options.index_ids {
            ALL_ADVERTISED
        } else {
            BY_ADDRESS
        });
        if options.index_ids {
            addresses.values_mut().for_each(number_in_pci_order);
        }
        self.add(addresses)
    }

    fn add_smi(&mut self, content: &str, hosts: &str, options: &Options) -> anyhow::Result<()> {
        let listing = smi::read(content, hosts)?;
        self.assumptions.insert(PRINTED_ORDER);
        self.assumptions
            .extend(listing.assumes_an_order.then_some(PCI_ORDER));
        self.assumptions
            .extend((!options.index_ids).then_some(BY_ADDRESS));
        self.unplaced.extend(listing.gaps);
        if listing.has_unnamed_hosts && options.hosts.is_none() {
            log::info!(
                "it is assumed that the file named {hosts} is for the hosts of that name; --hosts names others"
            );
        }
        let gpu = |(index, address): (u32, String)| {
            (
                index.to_string(),
                Some(if options.index_ids {
                    index.to_string()
                } else {
                    address
                }),
            )
        };
        self.add(
            listing
                .addresses
                .into_iter()
                .map(|(hosts, gpus)| (hosts, gpus.into_iter().map(gpu).collect()))
                .collect(),
        )
    }

    pub fn add_content(
        &mut self,
        path: &Path,
        content: &str,
        options: &Options,
    ) -> anyhow::Result<()> {
        if is_json(content) {
            ensure!(
                !content.contains("\"subClusters\""),
                "it is a cluster.json, which does not have the scheduler's names for the GPUs; for Slurm give the output of the probe, and for HTCondor no file"
            );
            // A host that keeps its domain is found with or without it.
            let rules = RecordRules {
                host_names: HostNames::Whole,
                ..RecordRules::default()
            };
            let mut addresses = GpuIds::new();
            slots::add_gpu_addresses(&mut addresses, content, &rules)?;
            return self.add_addresses_of_slots(addresses, options);
        }
        if let Some(cause) = other_kind_of_file(content) {
            bail!("{cause}");
        }
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        self.add_smi(content, options.hosts.as_deref().unwrap_or(&name), options)
    }
}

/// Files that have PCI addresses too, but not with the indices that Slurm uses.
fn other_kind_of_file(content: &str) -> Option<&'static str> {
    let has = |mark: &str| content.contains(mark);
    if has("DevicePciBusId") || has("MyType = ") {
        Some("it has HTCondor's attributes, but not as JSON; save them with condor_status -json")
    } else if has("| NVIDIA-SMI") || has("NVSMI LOG") || has("<nvidia_smi_log>") {
        Some(
            "it is a full report of nvidia-smi; save it with: nvidia-smi --query-gpu=index,pci.bus_id --format=csv",
        )
    } else if has(" controller") || has("Processing accelerators") {
        Some(
            "it is the output of lspci, which also lists devices that are no GPUs of the scheduler; use nvidia-smi or rocm-smi",
        )
    } else {
        None
    }
}

/// One GPU without an address could come before any other.
fn number_in_pci_order(gpus: &mut BTreeMap<String, Option<String>>) {
    let addresses: Option<BTreeSet<String>> = gpus.values().cloned().collect();
    for id in gpus.values_mut() {
        let position = addresses
            .iter()
            .flatten()
            .position(|address| Some(address) == id.as_ref());
        *id = position.map(|index| index.to_string());
    }
}
