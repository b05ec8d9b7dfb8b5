//! `ccsync cockpit-config`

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
    exit::{Exit, OrExit, Result},
    sys::files,
};
use serde::Serialize;
use serde_json::Value;

use self::{
    document::{Document, LARGEST_FILE},
    gpu_naming::{GpuNaming, gpu_ids_of},
    kinds::{Contradictions, Kinds},
    metrics::{Collector, Metric},
};
use super::{Answer, Report, Text, site, sites::Sites};

const USUAL_TIMESTEP: u32 = 60;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Print the probe, a shell script to run on one node of each kind, or on all
    #[arg(long, conflicts_with = "files")]
    pub probe: bool,
    /// What the probe has printed
    #[arg(value_name = "FILE", required_unless_present = "probe")]
    files: Vec<PathBuf>,
    /// The directory for the server's and the nodes' files; what they have already is kept
    #[arg(long, short, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    /// The seconds between measurements [default: as in cluster.json, or 60]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(2..=3600))]
    timestep: Option<u32>,
    /// Take probes that contradict the scheduler
    #[arg(long)]
    force: bool,
}

#[derive(Serialize)]
pub struct Written {
    path: PathBuf,
    changes: Vec<String>,
}

impl Report for Vec<Written> {
    fn write(&self, text: &mut Text) {
        let mut rows = Vec::new();
        for Written { path, changes } in self {
            let unchanged = changes
                .is_empty()
                .then(|| "it has all of this already".into());
            rows.extend(
                changes
                    .iter()
                    .cloned()
                    .chain(unchanged)
                    .map(|change| [path.display().to_string(), change]),
            );
        }
        text.table(["FILE", "CHANGE"], rows)
    }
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

fn read_probes(path: &Path) -> Result<Vec<probe::Probe>> {
    let text = files::read_text(path, LARGEST_FILE).or_exit(Exit::NoInput)?;
    probe::read(&text)
        .with_context(|| path.display().to_string())
        .or_exit(Exit::BadData)
}

pub fn probe_script() -> Answer<Option<String>> {
    Answer::well(Some(probe::SCRIPT.trim_end().into()))
}

pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<Answer<Vec<Written>>> {
    let mut probes = Vec::new();
    for path in &arguments.files {
        probes.extend(read_probes(path)?);
    }
    let site = Sites::one(site)?.with_server()?;
    let Some(server) = site.settings.server() else {
        return Err(Exit::Config.saying("the collector needs the server's URL, a token and the cluster's name; put them into our settings first"));
    };
    let mut machines = site.scheduler.machines()?;
    machines.retain(|machine| !site.settings.ignore.covers_machine(machine));
    let contradictions = if arguments.force {
        Contradictions::Allowed
    } else {
        Contradictions::Refused
    };
    let kinds = kinds::sort(&machines, &probes, contradictions).or_exit(Exit::BadData)?;
    let metrics = metrics::for_kinds(&kinds);

    let read =
        |name: &str, mode| Document::read(arguments.output.join(name), mode).or_exit(Exit::BadData);
    let mut cluster = read("cluster.json", 0o644)?;
    let place = cluster.path.display().to_string();
    let collector = Collector {
        server: &server,
        timestep: timestep_of(&cluster.json, arguments.timestep)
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
        access::collectors_token(&site.settings).or_exit(Exit::Config)?,
    );
    let further_files =
        access::further_files(&site.settings, &arguments.output).or_exit(Exit::Config)?;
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
        let path = arguments.output.join(name);
        write(&path, &content, 0o644)?;
        written.push(Written {
            path,
            changes: vec!["it is new".into()],
        });
    }
    Ok(Answer::well(written))
}
