//! `ccsync gpu-map`

mod nvidia_smi;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use super::sites::Sites;
use anyhow::{Context, ensure};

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
    /// Saved output of condor_status -json, or of nvidia-smi --query-gpu=index,pci.bus_id --format=csv.
    /// The latter is for the hosts that it is named after (g01.csv, g[01-08].csv), or has "HOST: " in front of each line.
    /// Without a file, HTCondor is asked for its slots, or for Slurm the server for its topology
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The hosts that the output of nvidia-smi is for, in place of the file's name
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// Write the map to this file instead of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace that file even if it has GPUs that the new map lacks
    #[arg(long, requires = "output")]
    force: bool,
    /// The map is JSON in any case
    #[arg(long)]
    json: bool,
}

fn by_index(ids: impl IntoIterator<Item = Option<String>>) -> BTreeMap<String, Option<String>> {
    ids.into_iter()
        .enumerate()
        .map(|(index, id)| (index.to_string(), id))
        .collect()
}

const NAMED_BY_ADDRESS: &str = "assumed: the metrics name a GPU by its PCI address (use_pci_info_as_type_id). Order does not matter, as HTCondor names each GPU";

fn is_json(content: &str) -> bool {
    let start = content.trim_start();
    start
        .strip_prefix('[')
        .unwrap_or(start)
        .trim_start()
        .starts_with(['{', ']'])
}

fn add_slots(draft: &mut GpuIds, json: &str) -> anyhow::Result<()> {
    // A host that keeps its domain is found with or without it.
    let rules = RecordRules {
        host_names: HostNames::Whole,
        ..RecordRules::default()
    };
    slots::add_gpu_addresses(draft, json, &rules)?;
    if !draft.is_empty() {
        log::info!("{NAMED_BY_ADDRESS}");
    }
    Ok(())
}

fn add_nvidia_smi(
    draft: &mut GpuIds,
    path: &Path,
    content: &str,
    hosts: Option<&str>,
) -> anyhow::Result<()> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    for (hosts, addresses) in nvidia_smi::addresses(content, hosts.unwrap_or(&name))? {
        hostlist::expand(&hosts)?;
        ensure!(
            !draft.contains_key(&hosts),
            "{hosts} is in an earlier file too"
        );
        draft.insert(hosts, by_index(addresses.into_iter().map(Some)));
    }
    log::info!(
        "assumed for {}: Slurm counts GPUs in PCI order, as with AutoDetect=nvml and no MIG. `slurmd -G` on a node shows its order",
        path.display()
    );
    Ok(())
}

fn add_file(draft: &mut GpuIds, path: &Path, hosts: Option<&str>) -> Result<()> {
    let content = files::read_text(path, MAX_OUTPUT).or_exit(Exit::NoInput)?;
    let added = if is_json(&content) {
        add_slots(draft, &content)
    } else {
        add_nvidia_smi(draft, path, &content, hosts)
    };
    added
        .with_context(|| path.display().to_string())
        .or_exit(Exit::BadData)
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
    if !draft.is_empty() {
        log::info!(
            "assumed: the topology lists a node's GPUs in Slurm's order, which `slurmd -G` on the node shows. A node with another count, or in no subcluster, is not placed"
        );
    }
    Ok(draft)
}

fn from_scheduler(site: &Site) -> Result<GpuIds> {
    let Some(addresses) = site.own_scheduler()?.gpu_addresses()? else {
        return from_topology(site);
    };
    if !addresses.is_empty() {
        log::info!("{NAMED_BY_ADDRESS}");
    }
    Ok(addresses)
}

fn draft(site: &site::Arguments, arguments: &Arguments) -> Result<GpuIds> {
    if arguments.files.is_empty() {
        // Nothing in the state directory is touched, and root may have to write the map.
        return from_scheduler(&Sites::one(site)?.with_server()?);
    }
    let mut draft = GpuIds::new();
    for path in &arguments.files {
        add_file(&mut draft, path, arguments.hosts.as_deref())?;
    }
    Ok(draft)
}

/// The service reads the file at once, and a record that is sent without its GPUs stays that way.
fn keep_what_would_be_lost(path: &Path, new: &GpuMap) -> anyhow::Result<()> {
    let old = GpuMap::read(path).unwrap_or_default();
    let lost = Vec::from_iter(
        old.missing_from(new)
            .map(|(host, gpu)| format!("{gpu} on {host}")),
    );
    ensure!(
        lost.is_empty(),
        "{} is left as it is, because the new map lacks {}; write to another file, or add --force",
        path.display(),
        text::some_of(&lost, 3)
    );
    Ok(())
}

pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<()> {
    let mut draft = draft(site, arguments)?;
    let mut unplaced = Vec::new();
    for (host, gpus) in &mut draft {
        unplaced.extend(
            gpus.iter()
                .filter(|(_, id)| id.is_none())
                .map(|(gpu, _)| format!("{gpu} on {host}")),
        );
        gpus.retain(|_, id| id.is_some());
    }
    if draft.is_empty() {
        return Err(Exit::Unhealthy.saying("no GPU was found, so no map is written"));
    }
    let json = serde_json::to_string_pretty(&draft).map_err(io::Error::from)? + "\n";
    let map = GpuMap::parse(&json)
        .context("the inputs contradict each other")
        .or_exit(Exit::BadData)?;
    match &arguments.output {
        Some(path) => {
            if !arguments.force {
                keep_what_would_be_lost(path, &map).or_exit(Exit::Unhealthy)?;
            }
            files::replace(path, json.as_bytes(), 0o644)
                .with_context(|| format!("cannot write {}", path.display()))
                .or_exit(Exit::Io)?;
            log::info!(
                "wrote {} to {}",
                counted(draft.values().map(BTreeMap::len).sum(), "GPU"),
                path.display()
            );
        }
        None => output::json(&draft)?,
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
