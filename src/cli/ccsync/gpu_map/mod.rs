//! `ccsync gpu-map`

mod merge;
mod smi;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use self::merge::Change;
use super::sites::Sites;
use anyhow::{Context, bail, ensure};
use serde::Serialize;

use super::{
    output,
    site::{self, Site},
};
use crate::{
    cli::exit::{Exit, OrExit, Result},
    cockpit::Api,
    config::HostNames,
    hardware::{gpu_map::GpuMap, topology::Topology},
    htcondor::{record::RecordRules, tools::slots},
    model::hostlist,
    scheduler::GpuIds,
    sys::{
        command::MAX_OUTPUT,
        files,
        text::{self, counted},
    },
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Saved output of nvidia-smi --query-gpu=index,pci.bus_id --format=csv or of rocm-smi --showbus, for the hosts that
    /// the file is named after (g01.csv, g[01-08].csv) or that pdsh or clush has put into it. For HTCondor, saved output of
    /// condor_status -json. Without a file, HTCondor is asked for its slots, and for Slurm the server for its topology
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The hosts that the output of nvidia-smi or rocm-smi is for, in place of the file's name
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// Give each GPU its index as its id, as the metric collector does by default, in place of its PCI address
    #[arg(long)]
    index_ids: bool,
    /// Merge the map into this file, and show what has changed, instead of printing it
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace that file, so that it keeps no GPU that the new map lacks
    #[arg(long, requires = "output")]
    force: bool,
    /// The map is JSON in any case
    #[arg(long)]
    json: bool,
}

fn is_json(content: &str) -> bool {
    let start = content.trim_start();
    start
        .strip_prefix('[')
        .unwrap_or(start)
        .trim_start()
        .starts_with(['{', ']'])
}

/// A map in the making.
#[derive(Default)]
struct Draft {
    ids: GpuIds,
    /// The GPUs that it lacks.
    unplaced: Vec<String>,
    assumptions: BTreeSet<&'static str>,
}

const BY_ADDRESS: &str = "the metrics name a GPU by its PCI address (use_pci_info_as_type_id); if they name it 0, 1 and so on, add --index-ids";
const ALL_ADVERTISED: &str =
    "HTCondor has all GPUs of each host, so that their PCI order gives the collector's indices";
const PRINTED_ORDER: &str = "Slurm counts GPUs as the tool has printed them, as it does with AutoDetect and without MIG; slurmd -G on a node shows its order";
const PCI_ORDER: &str =
    "the GPUs that are listed without an index are all of their host, and are counted in PCI order";
const TOPOLOGY_ORDER: &str = "the topology lists a node's GPUs in Slurm's order, which slurmd -G on the node shows; a node with another count, or in no subcluster, is not placed";

impl Draft {
    fn add(&mut self, ids: GpuIds) -> anyhow::Result<()> {
        for (hosts, mut gpus) in ids {
            hostlist::expand(&hosts)?;
            self.unplaced.extend(
                gpus.iter()
                    .filter(|(_, id)| id.is_none())
                    .map(|(gpu, _)| format!("{gpu} on {hosts}")),
            );
            gpus.retain(|_, id| id.is_some());
            let known = self.ids.entry(hosts.clone()).or_default();
            ensure!(
                known.is_empty() || *known == gpus,
                "{hosts} is in an earlier file too, with other GPUs"
            );
            *known = gpus;
        }
        Ok(())
    }

    fn add_addresses_of_slots(
        &mut self,
        mut addresses: GpuIds,
        arguments: &Arguments,
    ) -> anyhow::Result<()> {
        self.assumptions.insert(if arguments.index_ids {
            ALL_ADVERTISED
        } else {
            BY_ADDRESS
        });
        if arguments.index_ids {
            addresses.values_mut().for_each(number_in_pci_order);
        }
        self.add(addresses)
    }

    fn add_smi(&mut self, content: &str, hosts: &str, arguments: &Arguments) -> anyhow::Result<()> {
        let listing = smi::read(content, hosts)?;
        self.assumptions.insert(PRINTED_ORDER);
        self.assumptions
            .extend(listing.assumes_an_order.then_some(PCI_ORDER));
        self.assumptions
            .extend((!arguments.index_ids).then_some(BY_ADDRESS));
        self.unplaced.extend(listing.gaps);
        let gpu = |(index, address): (u32, String)| {
            (
                index.to_string(),
                Some(if arguments.index_ids {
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

    fn add_content(
        &mut self,
        path: &Path,
        content: &str,
        arguments: &Arguments,
    ) -> anyhow::Result<()> {
        if is_json(content) {
            ensure!(
                !content.contains("\"subClusters\""),
                "it is a cluster.json; set it as topology, and run this without a file"
            );
            // A host that keeps its domain is found with or without it.
            let rules = RecordRules {
                host_names: HostNames::Whole,
                ..RecordRules::default()
            };
            let mut addresses = GpuIds::new();
            slots::add_gpu_addresses(&mut addresses, content, &rules)?;
            return self.add_addresses_of_slots(addresses, arguments);
        }
        if let Some(cause) = other_kind_of_file(content) {
            bail!("{cause}");
        }
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        self.add_smi(
            content,
            arguments.hosts.as_deref().unwrap_or(&name),
            arguments,
        )
    }
}

/// Files that have PCI addresses too, but not with the indices that Slurm uses.
fn other_kind_of_file(content: &str) -> Option<&'static str> {
    let has = |mark: &str| content.contains(mark);
    if has("DevicePciBusId") || has("MyType = ") {
        Some("it has HTCondor's attributes, but not as JSON; save them with condor_status -json")
    } else if has("NVIDIA-SMI") || has("NVSMI LOG") || has("<nvidia_smi_log>") {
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

fn by_own_index(site: &Site) -> Result<GpuIds> {
    let with_gpus = site
        .scheduler
        .machines()?
        .into_iter()
        .filter(|machine| machine.gpus.total > 0);
    let gpu = |name: String| (name.clone(), name.rsplit(':').next().map(str::to_owned));
    Ok(with_gpus
        .map(|machine| {
            (
                machine.host,
                machine.gpu_names.into_iter().map(gpu).collect(),
            )
        })
        .collect())
}

fn from_topology(site: &Site) -> Result<GpuIds> {
    let topology =
        match (&site.settings.topology, &site.settings.server()) {
            (Some(path), _) => Topology::read(path).or_exit(Exit::Config)?,
            (None, Some(server)) => {
                let cluster = Api::connect(server)
                    .own_cluster()
                    .map_err(|failure| Exit::Unavailable.saying(failure))?;
                Topology::new(cluster).or_exit(Exit::Io)?
            }
            (None, None) => return Err(Exit::Config.saying(
                "neither a server nor a topology is configured; give saved output of nvidia-smi",
            )),
        };
    let mut draft = GpuIds::new();
    for machine in site
        .scheduler
        .machines()?
        .into_iter()
        .filter(|machine| machine.gpus.total > 0)
    {
        // With another count, as under MIG, no position in the list can be trusted.
        let ids = topology
            .of_host(&machine.host)
            .map(|kind| &kind.accelerators)
            .filter(|ids| ids.len() == machine.gpu_names.len());
        draft.insert(
            machine.host,
            machine
                .gpu_names
                .into_iter()
                .enumerate()
                .map(|(index, name)| (name, ids.map(|ids| ids[index].clone())))
                .collect(),
        );
    }
    Ok(draft)
}

fn draft(site: &site::Arguments, arguments: &Arguments) -> Result<Draft> {
    let mut draft = Draft::default();
    for path in &arguments.files {
        let content = files::read_text(path, MAX_OUTPUT).or_exit(Exit::NoInput)?;
        draft
            .add_content(path, &content, arguments)
            .with_context(|| path.display().to_string())
            .or_exit(Exit::BadData)?;
    }
    if arguments.files.is_empty() {
        // Nothing in the state directory is touched, and root may have to write the map.
        let site = Sites::one(site)?.with_server()?;
        let added = match site.own_scheduler()?.gpu_addresses()? {
            Some(addresses) => draft.add_addresses_of_slots(addresses, arguments),
            None if arguments.index_ids => draft.add(by_own_index(&site)?),
            None => {
                draft.assumptions.insert(TOPOLOGY_ORDER);
                draft.add(from_topology(&site)?)
            }
        };
        added.or_exit(Exit::BadData)?;
    }
    Ok(draft)
}

fn checked_text(entries: &impl Serialize) -> Result<(String, GpuMap)> {
    let json = serde_json::to_string_pretty(entries).map_err(io::Error::from)? + "\n";
    let map = GpuMap::parse(&json)
        .context("the inputs contradict each other")
        .or_exit(Exit::BadData)?;
    Ok((json, map))
}

/// The service reads the file at once, so the GPUs of a machine that is switched off must stay in it.
fn write(path: &Path, draft: &GpuIds, force: bool) -> Result<()> {
    let old = match GpuMap::read(path) {
        Ok(old) => Some(old),
        Err(_) if force || !path.metadata().is_ok_and(|about| about.len() > 0) => None,
        Err(cause) => {
            return Err(
                Exit::BadData.saying(format!("{cause:#}; mend it, or replace it with --force"))
            );
        }
    };
    let (mut json, new) = checked_text(draft)?;
    let mut changes =
        merge::changes(old.as_ref().unwrap_or(&GpuMap::default()), draft).or_exit(Exit::BadData)?;
    match &old {
        Some(old) if force => {
            let lost = old.missing_from(&new).map(|(host, gpu)| Change {
                host: host.clone(),
                gpu: gpu.clone(),
                old: old.id(host, gpu).map(str::to_owned),
                new: None,
            });
            changes.extend(lost);
        }
        Some(_) if changes.is_empty() => {
            return output::print(format!("{} has all of these GPUs already.", path.display()));
        }
        Some(_) => {
            let merged = files::read_text(path, MAX_OUTPUT)
                .and_then(|text| merge::merged(&text, &changes))
                .or_exit(Exit::BadData)?;
            json = checked_text(&merged)?.0;
        }
        None => {}
    }
    files::replace(path, json.as_bytes(), 0o644)
        .with_context(|| format!("cannot write {}", path.display()))
        .or_exit(Exit::Io)?;
    log::info!(
        "{} has {}",
        path.display(),
        counted(changes.len(), if old.is_some() { "change" } else { "GPU" })
    );
    if old.is_none() || changes.is_empty() {
        return Ok(());
    }
    let row = |change: Change| {
        [
            change.host,
            change.gpu,
            change.old.unwrap_or("-".into()),
            change.new.unwrap_or("-".into()),
        ]
    };
    output::table(
        ["HOST", "GPU", "ID BEFORE", "ID NOW"],
        changes.into_iter().map(row),
    )
}

pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<()> {
    let Draft {
        ids,
        unplaced,
        assumptions,
    } = draft(site, arguments)?;
    if ids.is_empty() {
        return Err(Exit::Unhealthy.saying("no GPU was found, so no map is written"));
    }
    for assumption in assumptions {
        log::info!("it is assumed that {assumption}");
    }
    match &arguments.output {
        Some(path) => write(path, &ids, arguments.force)?,
        None => {
            checked_text(&ids)?;
            output::json(&ids)?;
        }
    }
    if !unplaced.is_empty() {
        return Err(Exit::Unhealthy.saying(format!(
            "{} could not be placed; add to the map by hand: {}",
            counted(unplaced.len(), "GPU"),
            text::some_of(&unplaced, 50)
        )));
    }
    Ok(())
}
