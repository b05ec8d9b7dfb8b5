//! Writes the map from the scheduler's GPUs to the ids that the metrics have.

mod draft;
mod merge;
mod slurm;
mod smi;

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use base::{
    config::Settings,
    exit::{Exit, OrExit, Result},
    model::Machine,
    sys::{command::MAX_OUTPUT, files, text::counted},
};
use cockpit::{
    Api,
    hardware::{gpu_map::GpuMap, topology::Topology},
};
use ledger::scheduler::{GpuIds, Scheduler};
use serde::Serialize;

pub use self::{
    draft::{Draft, Options},
    merge::IdChange,
};
use crate::cockpit_config::probe::{self, Probe};

fn machines_with_gpus(settings: &Settings, scheduler: &dyn Scheduler) -> Result<Vec<Machine>> {
    let mut machines = scheduler.machines()?;
    machines.retain(|machine| machine.gpus.total > 0 && !settings.ignore.covers_machine(machine));
    Ok(machines)
}

fn topology(settings: &Settings) -> Result<Topology> {
    match (&settings.topology, &settings.server()) {
        (Some(path), _) => Topology::read(path).or_exit(Exit::Config),
        (None, Some(server)) => {
            let topology = Api::connect(server).topology(base::sys::time::now());
            let topology = topology.map_err(|failure| Exit::Unavailable.saying(failure))?;
            Ok(Topology::clone(&topology))
        }
        (None, None) => Err(Exit::Config.saying(slurm::PROBE_NEEDED)),
    }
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

/// The service reads the file at once, so the GPUs of a machine that is switched off must stay in it.
fn write(path: &Path, draft: &GpuIds, force: bool) -> Result<Mapping> {
    let old = match GpuMap::read(path) {
        Ok(old) => Some(old),
        Err(_) if force || !path.metadata().is_ok_and(|about| about.len() > 0) => None,
        Err(cause) => {
            return Err(
                Exit::BadData.saying(format!("{cause:#}; fix it, or replace it with --force"))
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

/// The probes in the files are only read. `add_probes` places their GPUs, for which it needs the scheduler.
pub fn draft_from_files(paths: &[PathBuf], options: &Options) -> Result<(Draft, Vec<Probe>)> {
    let mut draft = Draft::default();
    let mut probes = Vec::new();
    for path in paths {
        let content = files::read_text(path, MAX_OUTPUT).or_exit(Exit::NoInput)?;
        let added = if probe::is_in(&content) {
            probe::read(&content).map(|of_file| probes.extend(of_file))
        } else {
            draft.add_content(path, &content, options)
        };
        added
            .with_context(|| path.display().to_string())
            .or_exit(Exit::BadData)?;
    }
    Ok((draft, probes))
}

pub fn add_probes(
    draft: &mut Draft,
    probes: &[Probe],
    settings: &Settings,
    scheduler: &dyn Scheduler,
    options: &Options,
) -> Result<()> {
    if !settings.origin.names_gpus_by_index() {
        return Err(Exit::BadData.saying(
            "a probe does not have HTCondor's names for the GPUs; run ccsync gpu-map without a file",
        ));
    }
    let machines = machines_with_gpus(settings, scheduler)?;
    slurm::add_probes(draft, &machines, probes, options).or_exit(Exit::BadData)
}

pub fn draft_from_scheduler(
    settings: &Settings,
    scheduler: &dyn Scheduler,
    options: &Options,
) -> Result<Draft> {
    let mut draft = Draft::default();
    let added = match scheduler.gpu_addresses()? {
        Some(addresses) => draft.add_addresses_of_slots(addresses, options),
        None => {
            let machines = machines_with_gpus(settings, scheduler)?;
            slurm::add_single_cards(&mut draft, &machines, &topology(settings)?, options)
        }
    };
    added.or_exit(Exit::BadData)?;
    Ok(draft)
}

/// With `force`, the output keeps no GPU that the draft lacks.
pub fn finish(draft: &Draft, output: Option<&Path>, force: bool) -> Result<Mapping> {
    if draft.ids.is_empty() {
        draft.completeness()?;
        return Err(Exit::Unhealthy.saying("no GPU was found, so no map is written"));
    }
    for assumption in &draft.assumptions {
        log::info!("it is assumed that {assumption}");
    }
    match output {
        Some(path) => write(path, &draft.ids, force),
        None => Ok(Mapping::Map(checked_text(&draft.ids)?.0)),
    }
}
