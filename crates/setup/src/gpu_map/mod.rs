//! Writes the map from the scheduler's GPUs to the ids that the metrics have.

mod draft;
mod merge;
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

use self::draft::TOPOLOGY_ORDER;
pub use self::{
    draft::{Draft, Options},
    merge::IdChange,
};

fn machines_with_gpus(settings: &Settings, scheduler: &dyn Scheduler) -> Result<Vec<Machine>> {
    let mut machines = scheduler.machines()?;
    machines.retain(|machine| machine.gpus.total > 0 && !settings.ignore.covers_machine(machine));
    Ok(machines)
}

fn by_own_index(settings: &Settings, scheduler: &dyn Scheduler) -> Result<GpuIds> {
    let gpu = |name: String| (name.clone(), name.rsplit(':').next().map(str::to_owned));
    Ok(machines_with_gpus(settings, scheduler)?
        .into_iter()
        .map(|machine| {
            (
                machine.host,
                machine.gpu_names.into_iter().map(gpu).collect(),
            )
        })
        .collect())
}

fn from_topology(settings: &Settings, scheduler: &dyn Scheduler) -> Result<GpuIds> {
    let topology =
        match (&settings.topology, &settings.server()) {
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
    for machine in machines_with_gpus(settings, scheduler)? {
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

pub fn draft_from_files(paths: &[PathBuf], options: &Options) -> Result<Draft> {
    let mut draft = Draft::default();
    for path in paths {
        let content = files::read_text(path, MAX_OUTPUT).or_exit(Exit::NoInput)?;
        let added = draft.add_content(path, &content, options);
        added
            .with_context(|| path.display().to_string())
            .or_exit(Exit::BadData)?;
    }
    Ok(draft)
}

pub fn draft_from_scheduler(
    settings: &Settings,
    scheduler: &dyn Scheduler,
    options: &Options,
) -> Result<Draft> {
    let mut draft = Draft::default();
    let added = match scheduler.gpu_addresses()? {
        Some(addresses) => draft.add_addresses_of_slots(addresses, options),
        None if options.index_ids => draft.add(by_own_index(settings, scheduler)?),
        None => {
            draft.assumptions.insert(TOPOLOGY_ORDER);
            draft.add(from_topology(settings, scheduler)?)
        }
    };
    added.or_exit(Exit::BadData)?;
    Ok(draft)
}

/// With `force`, the output keeps no GPU that the draft lacks.
pub fn finish(draft: &Draft, output: Option<&Path>, force: bool) -> Result<Mapping> {
    if draft.ids.is_empty() {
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
