//! `ccsync gpu-map`

mod nvidia_smi;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::site::{self};
use crate::{
    cli::{
        ccsync::{
            output,
            site::{Configured, Site},
        },
        exit::{Exit, OrExit},
    },
    cockpit::Api,
    hardware::{gpu_map::GpuMap, topology::Topology},
    htcondor::{record::Rules, tools::slots},
    model::{hostlist, pci},
    sys::{
        command::MAX_OUTPUT,
        files,
        text::{
            counted, {self},
        },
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

/// By host and GPU. `None` is a GPU that could not be placed.
type Draft = BTreeMap<String, BTreeMap<String, Option<String>>>;

fn by_index(ids: impl IntoIterator<Item = Option<String>>) -> BTreeMap<String, Option<String>> {
    ids.into_iter()
        .enumerate()
        .map(|(index, id)| (index.to_string(), id))
        .collect()
}

fn add_slots(draft: &mut Draft, json: &str, rules: &Rules) -> Result<()> {
    let slots = slots::parse(json).context("it is not the output of condor_status -json")?;
    for slot in &slots {
        let host = slot
            .host(rules)
            .context("an ad has neither Name nor Machine")?;
        for (gpu, address) in slot.gpus() {
            let known = draft
                .entry(host.into())
                .or_default()
                .entry(gpu.into())
                .or_default();
            *known = known.take().or(address.and_then(pci::canonical));
        }
    }
    if !draft.is_empty() {
        log::info!(
            "assumed: the metrics name a GPU by its PCI address (use_pci_info_as_type_id). Order does not matter, as HTCondor names each GPU"
        );
    }
    Ok(())
}

fn add_file(draft: &mut Draft, path: &Path, hosts: Option<&str>, rules: &Rules) -> Result<()> {
    let content = files::read_text(path, MAX_OUTPUT).or_exit(Exit::NoInput)?;
    let mut add = || {
        let is_json = content
            .trim_start()
            .strip_prefix('[')
            .unwrap_or(&content)
            .trim_start()
            .starts_with(['{', ']']);
        if is_json {
            return add_slots(draft, &content, rules);
        }
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        for (hosts, addresses) in nvidia_smi::addresses(&content, hosts.unwrap_or(&name))? {
            hostlist::expand(&hosts)?;
            ensure!(
                draft
                    .insert(hosts.clone(), by_index(addresses.into_iter().map(Some)))
                    .is_none(),
                "{hosts} is in an earlier file too"
            );
        }
        log::info!(
            "assumed for {}: Slurm counts GPUs in PCI order, as with AutoDetect=nvml and no MIG. `slurmd -G` on a node shows its order",
            path.display()
        );
        Ok(())
    };
    add()
        .with_context(|| path.display().to_string())
        .or_exit(Exit::BadData)
}

fn from_topology(site: &Site) -> Result<Draft> {
    let topology = match (&site.settings.topology, &site.settings.server) {
        (Some(path), _) => Topology::read(path).or_exit(Exit::Config)?,
        (None, Some(server)) => Topology::new(
            Api::connect(server)
                .own_cluster()
                .or_exit(Exit::Unavailable)?,
        )?,
        (None, None) => bail!(Exit::Config.saying(
            "neither a server nor a topology is configured; give saved output of nvidia-smi"
        )),
    };
    let mut draft = Draft::new();
    for machine in site
        .scheduler()
        .machines()
        .or_exit(Exit::Unavailable)?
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
            by_index((0..machine.gpu_names.len()).map(|index| Some(ids?[index].clone()))),
        );
    }
    if !draft.is_empty() {
        log::info!(
            "assumed: the topology lists a node's GPUs in Slurm's order, which `slurmd -G` on the node shows. A node with another count, or in no subcluster, is not placed"
        );
    }
    Ok(draft)
}

fn draft(site: &site::Arguments, arguments: &Arguments) -> Result<Draft> {
    let mut draft = Draft::new();
    if arguments.files.is_empty() {
        // Nothing in the state directory is touched, and root may have to write the map.
        let site = Site::read(site)?.with_server()?;
        let Configured::Condor(config, _) = &site.configured else {
            return from_topology(&site);
        };
        add_slots(
            &mut draft,
            &site
                .settings
                .tools
                .run("condor_status", &["-json"])
                .or_exit(Exit::Unavailable)?,
            &config.rules,
        )?;
    }
    // A host that keeps its domain is found with or without it.
    let rules = Rules {
        keep_domain: true,
        ..Rules::default()
    };
    arguments
        .files
        .iter()
        .try_for_each(|path| add_file(&mut draft, path, arguments.hosts.as_deref(), &rules))?;
    Ok(draft)
}

/// The service reads the file at once, and a record that is sent without its GPUs stays that way.
fn keep_what_would_be_lost(path: &Path, new: &GpuMap) -> Result<()> {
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
        bail!(Exit::Unhealthy.saying("no GPU was found, so no map is written"));
    }
    let json = serde_json::to_string_pretty(&draft)? + "\n";
    let map = GpuMap::parse(&json)
        .context("the inputs contradict each other")
        .or_exit(Exit::BadData)?;
    match &arguments.output {
        Some(path) => {
            if !arguments.force {
                keep_what_would_be_lost(path, &map).or_exit(Exit::Unhealthy)?;
            }
            files::replace(path, json.as_bytes(), 0o644)
                .with_context(|| format!("cannot write {}", path.display()))?;
            log::info!(
                "wrote {} to {}",
                counted(draft.values().map(BTreeMap::len).sum(), "GPU"),
                path.display()
            );
        }
        None => output::json(&draft)?,
    }
    if !unplaced.is_empty() {
        bail!(Exit::Unhealthy.saying(format!(
            "{} could not be placed; add to the map by hand: {}",
            counted(unplaced.len(), "GPU"),
            text::some_of(&unplaced, 50)
        )));
    }
    Ok(())
}
