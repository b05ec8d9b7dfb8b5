//! Writes the server's and the collectors' files, from probes of the nodes.

mod access;
mod cards;
mod changes;
mod collector;
mod collector_files;
mod document;
mod gpu_naming;
pub(crate) mod kinds;
mod layout;
mod metrics;
mod neighbours;
mod output;
pub(crate) mod probe;
mod subclusters;
mod thresholds;
mod timestep;
mod topology;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use base::{
    config::Settings,
    exit::{Exit, OrExit, Result},
    model::Machine,
    sys::files,
};
use ledger::scheduler::Scheduler;
use serde_json::{Value, json};

use self::{
    collector::{Address, Collector},
    collector_files::CollectorFiles,
    document::{Document, LARGEST_FILE},
    gpu_naming::GpuNaming,
    kinds::Contradictions,
    neighbours::Neighbours,
    output::Draft,
    subclusters::SubCluster,
};
pub use self::{
    output::Written,
    probe::{Probe, SCRIPT as PROBE_SCRIPT},
};

/// `ccsync cockpit-config --help` describes them.
pub struct Options {
    pub output: PathBuf,
    pub timestep: Option<u32>,
    pub collector_url: Option<String>,
    pub force: bool,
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

/// `cluster.json`, with its two lists taken apart.
struct Cluster {
    document: Document,
    subclusters: Vec<SubCluster>,
    metrics: Vec<Value>,
}

impl Cluster {
    fn new(mut document: Document, name: &str) -> anyhow::Result<Self> {
        document::add_missing(&mut document.json, json!({"name": name}));
        let own_name = &document.json["name"];
        ensure!(
            own_name == name,
            "it is for the cluster {own_name}, and not for {name}"
        );
        let subclusters = document.list("subClusters")?.into_iter();
        Ok(Self {
            subclusters: subclusters
                .map(SubCluster::read)
                .collect::<anyhow::Result<_>>()?,
            metrics: document.list("metricConfig")?,
            document,
        })
    }

    fn into_draft(mut self) -> Draft {
        let describe = |one: &SubCluster| {
            format!(
                "it is new, with subcluster {} for {}",
                one.name(),
                one.some_hosts()
            )
        };
        let summary = self.subclusters.iter().map(describe).collect();
        self.document.json["subClusters"] =
            self.subclusters.into_iter().map(|one| one.json).collect();
        self.document.json["metricConfig"] = self.metrics.into();
        self.document.into_draft(summary)
    }
}

/// What the settings, the scheduler and the server say.
struct Site {
    cluster: String,
    machines: Vec<Machine>,
    neighbours: Neighbours,
    address: Address,
    token: Option<String>,
}

/// Reads the site's files, and writes nothing, so that a refusal leaves all of them alone.
fn plan(site: Site, probes: &[Probe], options: &Options) -> anyhow::Result<Vec<Draft>> {
    let document = Document::read(options.output.join("cluster.json"))?;
    let place = document.path.display().to_string();
    if document.is_new() && site.neighbours.server_has_our_cluster {
        log::warn!(
            "the server has the cluster {} already, and {place} is new; to keep your metrics and subclusters, copy the server's cluster.json there, and run this again",
            site.cluster
        );
    }
    let mut cluster = Cluster::new(document, &site.cluster).context(place.clone())?;
    let collector_files = CollectorFiles::read(&options.output)?;
    let old_collector = collector_files.joined();
    let mut pages = Document::read(options.output.join("uiConfig.json"))?;

    let contradictions = if options.force {
        Contradictions::Allowed
    } else {
        Contradictions::Refused
    };
    let homes = subclusters::homes(&cluster.subclusters);
    let kinds = kinds::sort(&site.machines, probes, &homes, contradictions)?;
    let gpu_ids = GpuNaming::of_site(&cluster.document.json, &old_collector);
    subclusters::merge(&mut cluster.subclusters, &kinds, gpu_ids);
    ensure!(
        !cluster.subclusters.is_empty(),
        "the scheduler has none of the probed hosts"
    );
    let nodes = subclusters::nodes(&cluster.subclusters, &kinds);

    let ours = metrics::for_kinds(&kinds, &cluster.metrics);
    let timestep = timestep::choose(
        options.timestep,
        &ours,
        &cluster.metrics,
        &old_collector,
        &site.neighbours,
    )
    .context(place.clone())?;
    let added = Vec::from_iter(
        ours.iter()
            .filter(|metric| metrics::find(&cluster.metrics, metric.name).is_none()),
    );
    for metric in &added {
        site.neighbours
            .refuse_to_coarsen(metric.name, timestep)
            .context(place.clone())?;
        cluster
            .metrics
            .push(metric.entry(timestep, &site.neighbours));
    }
    for subcluster in &cluster.subclusters {
        if let Some(nodes) = nodes.get(subcluster.name()) {
            thresholds::add(&mut cluster.metrics, subcluster, nodes.capacity);
        }
    }
    let has_likwid =
        metrics::find(&cluster.metrics, "flops_any").is_some() || site.neighbours.have("flops_any");
    metrics::add_to_pages(&mut pages.json, &ours, &added, has_likwid);

    let memory = metrics::find(&cluster.metrics, "mem_used");
    let collector = Collector {
        cluster: &site.cluster,
        address: site.address,
        token: site.token,
        timestep,
        gpu_ids,
        metrics: &ours,
        memory_is_in_gigabytes: memory.is_some_and(|metric| metric["unit"]["prefix"] == "G"),
    };
    let of_collectors = collector.drafts(
        collector_files,
        &cluster.subclusters,
        &nodes,
        &options.output,
    )?;
    let mut drafts = vec![
        cluster.into_draft(),
        pages.into_draft(vec!["it is new".into()]),
    ];
    drafts.extend(of_collectors);
    Ok(drafts)
}

pub fn run(
    settings: &Settings,
    scheduler: &dyn Scheduler,
    probes: &[Probe],
    options: &Options,
) -> Result<Vec<Written>> {
    let Some(server) = settings.server() else {
        return Err(Exit::Config.saying("the collector needs the server's URL, a token and the cluster's name; put them into ccsync's settings first"));
    };
    let mut machines = scheduler.machines()?;
    machines.retain(|machine| !settings.ignore.covers_machine(machine));
    let address = match &options.collector_url {
        Some(url) => Address::Chosen(url.clone()),
        None => {
            Address::Usual(access::url_for_nodes(&server.url, &machines).or_exit(Exit::Config)?)
        }
    };
    let further_files = access::further_files(settings, &options.output).or_exit(Exit::Config)?;
    let site = Site {
        cluster: server.cluster.clone(),
        machines,
        address,
        token: access::collectors_token(settings).or_exit(Exit::Config)?,
        neighbours: Neighbours::ask(server),
    };
    let mut drafts = plan(site, probes, options).or_exit(Exit::BadData)?;
    drafts.extend(further_files.into_iter().map(|(name, content)| Draft {
        path: options.output.join(name),
        content,
        changes: vec!["it is new".into()],
        is_secret: false,
    }));
    drafts
        .into_iter()
        .map(|draft| draft.write().or_exit(Exit::Io))
        .collect()
}
