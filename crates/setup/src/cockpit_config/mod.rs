//! Writes the server's and the collectors' files, from probes of the nodes.

mod access;
mod document;
mod gpu_naming;
mod kinds;
mod metrics;
mod probe;
mod subclusters;

use std::{
    fs, io, mem,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use base::{
    config::Settings,
    exit::{Exit, OrExit, Result},
    sys::files,
};
use ledger::scheduler::Scheduler;
use serde::Serialize;
use serde_json::Value;

pub use self::probe::{Probe, SCRIPT as PROBE_SCRIPT};
use self::{
    document::{Document, LARGEST_FILE},
    gpu_naming::{GpuNaming, gpu_ids_of},
    kinds::{Contradictions, Kinds},
    metrics::{Collector, Metric},
};

const USUAL_TIMESTEP: u32 = 60;

/// `ccsync cockpit-config --help` describes them.
pub struct Options {
    pub output: PathBuf,
    pub timestep: Option<u32>,
    pub force: bool,
}

#[derive(Serialize)]
pub struct Written {
    pub path: PathBuf,
    pub changes: Vec<String>,
}

fn write(path: &Path, content: &str, mode: u32) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))
        .and_then(|()| files::replace(path, content.as_bytes(), mode))
        .with_context(|| format!("cannot write {}", path.display()))
        .or_exit(Exit::Io)
}

/// The collector has one interval, and data at another than a metric's leave holes.
fn timestep_of(cluster: &Value, chosen: Option<u32>) -> anyhow::Result<u32> {
    let old = cluster["metricConfig"][0]["timestep"]
        .as_u64()
        .and_then(|step| u32::try_from(step).ok());
    if let Some((old, chosen)) = old.zip(chosen) {
        ensure!(
            old == chosen,
            "its metrics have a timestep of {old} s, and not of {chosen} s"
        );
    }
    Ok(old.or(chosen).unwrap_or(USUAL_TIMESTEP))
}

fn describe_cluster(
    document: &mut Document,
    name: &str,
    kinds: &Kinds,
    metrics: &[Metric],
    collector: &Collector,
) -> anyhow::Result<()> {
    let old_name = mem::replace(&mut document.json["name"], name.into());
    ensure!(
        old_name.is_null() || old_name == name,
        "it is for the cluster {old_name}, and not for {name}"
    );
    let mut list = document.take_list("subClusters")?;
    document.changes = subclusters::merge(&mut list, kinds, collector.gpu_ids)?;
    document.json["subClusters"] = list.into();
    let mut list = document.take_list("metricConfig")?;
    for metric in metrics::add_to_cluster(&mut list, metrics, collector.timestep) {
        document.changes.push(format!("the metric {metric} is new"));
    }
    document.json["metricConfig"] = list.into();
    Ok(())
}

pub fn read_probes(paths: &[PathBuf]) -> Result<Vec<Probe>> {
    let mut probes = Vec::new();
    for path in paths {
        let text = files::read_text(path, LARGEST_FILE).or_exit(Exit::NoInput)?;
        let of_file = probe::read(&text).with_context(|| path.display().to_string());
        probes.extend(of_file.or_exit(Exit::BadData)?);
    }
    Ok(probes)
}

pub fn run(
    settings: &Settings,
    scheduler: &dyn Scheduler,
    probes: &[Probe],
    options: &Options,
) -> Result<Vec<Written>> {
    let Some(server) = settings.server() else {
        return Err(Exit::Config.saying("the collector needs the server's URL, a token and the cluster's name; put them into our settings first"));
    };
    let mut machines = scheduler.machines()?;
    machines.retain(|machine| !settings.ignore.covers_machine(machine));
    let contradictions = if options.force {
        Contradictions::Allowed
    } else {
        Contradictions::Refused
    };
    let kinds = kinds::sort(&machines, probes, contradictions).or_exit(Exit::BadData)?;
    let metrics = metrics::for_kinds(&kinds);

    let read =
        |name: &str, mode| Document::read(options.output.join(name), mode).or_exit(Exit::BadData);
    let mut cluster = read("cluster.json", 0o644)?;
    let place = cluster.path.display().to_string();
    let collector = Collector {
        server: &server,
        timestep: timestep_of(&cluster.json, options.timestep)
            .context(place.clone())
            .or_exit(Exit::BadData)?,
        gpu_ids: gpu_ids_of(&cluster.json),
    };
    describe_cluster(&mut cluster, &server.cluster, &kinds, &metrics, &collector)
        .context(place)
        .or_exit(Exit::BadData)?;
    let page_settings = metrics::page_settings(&metrics, &cluster.json);
    let mut collector_settings =
        read("collector.json", 0o600)?.merge(collector.settings(&kinds, &metrics));
    access::set_token(
        &mut collector_settings,
        access::collectors_token(settings).or_exit(Exit::Config)?,
    );
    let further_files = access::further_files(settings, &options.output).or_exit(Exit::Config)?;
    let documents = [
        cluster,
        collector_settings,
        read("uiConfig.json", 0o644)?.merge(page_settings),
    ];

    let mut written = Vec::new();
    for Document {
        path,
        changes,
        json,
        mode,
    } in documents
    {
        if !changes.is_empty() {
            let content = serde_json::to_string_pretty(&json).map_err(io::Error::from)? + "\n";
            write(&path, &content, mode)?;
        }
        written.push(Written { path, changes });
    }
    for (name, content) in further_files {
        let path = options.output.join(name);
        write(&path, &content, 0o644)?;
        written.push(Written {
            path,
            changes: vec!["it is new".into()],
        });
    }
    Ok(written)
}
