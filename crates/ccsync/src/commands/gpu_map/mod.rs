//! `ccsync gpu-map`

mod draft;
mod merge;
mod smi;

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use base::{
    exit::{Exit, OrExit, Result},
    model::Machine,
    sys::{
        command::MAX_OUTPUT,
        files,
        text::{self, counted},
    },
};
use cockpit::{
    Api,
    hardware::{gpu_map::GpuMap, topology::Topology},
};
use ledger::scheduler::GpuIds;
use serde::Serialize;

use self::{
    draft::{Draft, TOPOLOGY_ORDER},
    merge::IdChange,
};
use super::{
    Answer, Report, Text,
    site::{self, Site},
    sites::Sites,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Saved output of nvidia-smi --query-gpu=index,pci.bus_id --format=csv, rocm-smi --showbus or amd-smi list, for the hosts that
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

fn machines_with_gpus(site: &Site) -> Result<Vec<Machine>> {
    let mut machines = site.scheduler.machines()?;
    machines
        .retain(|machine| machine.gpus.total > 0 && !site.settings.ignore.covers_machine(machine));
    Ok(machines)
}

fn by_own_index(site: &Site) -> Result<GpuIds> {
    let gpu = |name: String| (name.clone(), name.rsplit(':').next().map(str::to_owned));
    Ok(machines_with_gpus(site)?
        .into_iter()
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
                let topology = Api::connect(server).topology(base::sys::time::now());
                Topology::clone(&*topology.map_err(|failure| Exit::Unavailable.saying(failure))?)
            }
            (None, None) => return Err(Exit::Config.saying(
                "neither a server nor a topology is configured; give saved output of nvidia-smi",
            )),
        };
    let mut draft = GpuIds::new();
    for machine in machines_with_gpus(site)? {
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

#[derive(Serialize)]
pub enum Mapping {
    /// As JSON, since it goes to no file.
    Map(String),
    Unchanged(PathBuf),
    /// None for a new file.
    Changes(Vec<IdChange>),
}

impl Report for Mapping {
    fn write(&self, text: &mut Text) {
        let id = |id: &Option<String>| id.clone().unwrap_or("-".into());
        let row = |change: &IdChange| {
            [
                change.host.clone(),
                change.gpu.clone(),
                id(&change.old),
                id(&change.new),
            ]
        };
        match self {
            Self::Map(json) => text.line(text::printable_json(json.trim_end())),
            Self::Unchanged(path) => {
                text.line(format!("{} has all of these GPUs already.", path.display()))
            }
            Self::Changes(changes) if changes.is_empty() => {}
            Self::Changes(changes) => text.table(
                ["HOST", "GPU", "ID BEFORE", "ID NOW"],
                changes.iter().map(row),
            ),
        }
    }
}

/// The service reads the file at once, so the GPUs of a machine that is switched off must stay in it.
fn write(path: &Path, draft: &GpuIds, force: bool) -> Result<Mapping> {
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
            let lost = old.missing_from(&new).map(|(host, gpu)| IdChange {
                host: host.clone(),
                gpu: gpu.clone(),
                old: old.id(host, gpu).map(str::to_owned),
                new: None,
            });
            changes.retain(|change| change.new.is_some());
            changes.extend(lost);
        }
        Some(_) if changes.is_empty() => {
            return Ok(Mapping::Unchanged(path.into()));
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
    Ok(Mapping::Changes(old.map_or(Vec::new(), |_| changes)))
}

pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<Answer<Mapping>> {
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
    let mut answer = Answer::well(match &arguments.output {
        Some(path) => write(path, &ids, arguments.force)?,
        None => Mapping::Map(checked_text(&ids)?.0),
    });
    if !unplaced.is_empty() {
        answer.verdict = Err(Exit::Unhealthy.saying(format!(
            "{} could not be placed; add to the map by hand: {}",
            counted(unplaced.len(), "GPU"),
            text::some_of(&unplaced, 50)
        )));
    }
    Ok(answer)
}
