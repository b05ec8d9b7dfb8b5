//! The collector's settings: those for all nodes, and a file for each subcluster.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use anyhow::{Result, bail};
use base::sys::text::some_of;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{
    GpuNaming, access,
    collector_files::{self, CollectorFiles},
    document::{Document, add_missing, extend_list},
    metrics::Metric,
    output::Draft,
    subclusters::{Nodes, SubCluster},
    timestep,
};

const NVIDIA: &str = "nvidia";
/// It crashes the collector on a node without ROCm, whereas `nvidia` is only left out without its library.
const AMD: &str = "rocm_smi";

pub enum Address {
    /// It replaces the one in the files.
    Chosen(String),
    /// It is for a file that has none.
    Usual(String),
}

pub struct Collector<'a> {
    pub cluster: &'a str,
    pub address: Address,
    pub token: Option<String>,
    pub timestep: u32,
    pub gpu_ids: GpuNaming,
    pub metrics: &'a [Metric],
    /// The site may have `mem_used` in another unit.
    pub memory_is_in_gigabytes: bool,
}

/// The value that the site's router gives the tag `cluster`, in the present or the older syntax.
fn cluster_tag(settings: &Value) -> Option<&Value> {
    let router = &settings["router"];
    let lists = [
        &router["process_messages"]["add_tags_if"],
        &router["add_tags"],
    ];
    let mut rules = lists.into_iter().filter_map(Value::as_array).flatten();
    rules
        .find(|rule| rule["key"] == "cluster")
        .map(|rule| &rule["value"])
}

/// The collector's own example does so. It deletes before it converts.
fn deletes_units(settings: &Value) -> bool {
    let rules = settings["router"]["process_messages"]["delete_meta_if"].as_array();
    rules
        .into_iter()
        .flatten()
        .any(|rule| rule["key"] == "unit" && rule["if"] == "true")
}

fn file_name(subcluster: &SubCluster) -> String {
    format!("collector-{}.json", subcluster.name().replace('/', "-"))
}

fn gpu_collectors(nodes: &Nodes) -> Vec<&'static str> {
    let mut names = Vec::new();
    names.extend(nodes.has_nvidia.then_some(NVIDIA));
    names.extend(nodes.can_run_rocm_smi().then_some(AMD));
    names
}

/// The settings for all nodes, without the collectors for GPUs that these nodes cannot use.
fn copy_for(common: &Value, nodes: &Nodes) -> Value {
    let mut settings = common.clone();
    if let Some(Value::Object(collectors)) = settings.get_mut("collectors") {
        let usable = gpu_collectors(nodes);
        collectors.retain(|name, _| {
            ![NVIDIA, AMD].contains(&name.as_str()) || usable.contains(&name.as_str())
        });
    }
    settings
}

impl Collector<'_> {
    fn sink_url(&self) -> String {
        let (Address::Chosen(url) | Address::Usual(url)) = &self.address;
        format!(
            "{url}/api/write?cluster={}",
            utf8_percent_encode(self.cluster, NON_ALPHANUMERIC)
        )
    }

    fn wanted(&self, gpu_collectors: &[&str]) -> Value {
        let mut collectors = json!({"cpustat": {}, "loadavg": {}, "memstat": {}});
        for &name in gpu_collectors {
            collectors[name] =
                json!({"use_pci_info_as_type_id": self.gpu_ids == GpuNaming::Addresses});
        }
        let mut processing =
            json!({"add_tags_if": [], "rename_messages": {}, "normalize_units": true});
        for metric in self.metrics {
            for &source in metric.sources {
                processing["rename_messages"][source] = metric.name.into();
            }
        }
        if self.memory_is_in_gigabytes {
            processing["change_unit_prefix"] = json!({"name == 'mem_used'": "G"});
        }
        json!({
            "main": {"interval": format!("{}s", self.timestep), "duration": "1s"},
            "collectors": collectors,
            "router": {"interval_timestamp": true, "process_messages": processing},
            "sinks": {"cockpit": {"type": "http", "url": self.sink_url(), "precision": "s"}},
        })
    }

    fn complete(&self, settings: &mut Value, gpu_collectors: &[&str], file: &str) {
        add_missing(settings, self.wanted(gpu_collectors));
        if cluster_tag(settings).is_none() {
            let rule = json!({"key": "cluster", "value": self.cluster, "if": "true"});
            extend_list(settings, "/router/process_messages/add_tags_if", [rule]);
        }
        if let Some(Value::Object(sink)) = settings.pointer_mut("/sinks/cockpit") {
            if matches!(self.address, Address::Chosen(_)) {
                sink.insert("url".into(), self.sink_url().into());
            }
            access::set_token(sink, self.token.as_deref(), file);
        }
    }

    /// A sentence for each value of the site's that stays, and that may cost it plots.
    fn doubts(&self, settings: &Value) -> Vec<String> {
        let mut doubts = Vec::new();
        if timestep::interval_of(settings) != Some(self.timestep) {
            doubts.push(format!(
                "main.interval stays {}, though the metrics have a timestep of {} s",
                settings["main"]["interval"], self.timestep
            ));
        }
        if let Some(tag) = cluster_tag(settings).filter(|tag| *tag != self.cluster) {
            doubts.push(format!(
                "the tag cluster stays {tag}, though the cluster is {}",
                self.cluster
            ));
        }
        let has_own_order = settings["router"]["process_messages"]["stage_order"].is_array();
        if self.memory_is_in_gigabytes && deletes_units(settings) && !has_own_order {
            doubts.push("the rule of delete_meta_if for unit stays, though mem_used cannot be converted to GB without its unit; delete that rule".into());
        }
        let url = settings["sinks"]["cockpit"]["url"]
            .as_str()
            .unwrap_or_default();
        if url != self.sink_url() {
            let fault = if access::is_loopback(url) {
                "leads each node to itself"
            } else {
                "is not the usual one"
            };
            doubts.push(format!(
                "sinks.cockpit.url stays, though it {fault}; a new file would have {}, and --collector-url replaces it",
                self.sink_url()
            ));
        }
        for name in [NVIDIA, AMD] {
            let gpus = &settings["collectors"][name];
            let sends_addresses = gpus["use_pci_info_as_type_id"] == true;
            if gpus.is_object() && sends_addresses != (self.gpu_ids == GpuNaming::Addresses) {
                doubts.push(format!(
                    "collectors.{name}.use_pci_info_as_type_id stays {sends_addresses}, though cluster.json names the GPUs the other way"
                ));
            }
        }
        doubts
    }

    /// Each doubt is told once, with the files that it concerns.
    fn warn(&self, files: &[(String, Value)]) {
        let mut files_by_doubt: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        let mut without_token = Vec::new();
        for (file, settings) in files {
            for doubt in self.doubts(settings) {
                files_by_doubt.entry(doubt).or_default().push(file);
            }
            if settings["sinks"]["cockpit"]["jwt"].is_null() {
                without_token.push(file.clone());
            }
        }
        for (doubt, files) in files_by_doubt {
            log::warn!("in {}, {doubt}", some_of(&files, 5));
        }
        if !without_token.is_empty() {
            access::warn_of_missing_token(&without_token);
        }
    }

    /// Every node can run these. They have `rocm_smi` only if the site has put it in, or all nodes have ROCm.
    fn common_settings(&self, mut settings: Value, all: &[Option<&Nodes>]) -> Value {
        let all_have_rocm = all
            .iter()
            .all(|nodes| nodes.is_some_and(Nodes::can_run_rocm_smi));
        let mut names = Vec::new();
        names.extend(
            all.iter()
                .flatten()
                .any(|nodes| nodes.has_nvidia)
                .then_some(NVIDIA),
        );
        names.extend(all_have_rocm.then_some(AMD));
        self.complete(&mut settings, &names, "collector.json");
        if !all_have_rocm && settings["collectors"][AMD].is_object() {
            log::warn!(
                "collector.json has {AMD}, which crashes the collector on a node without ROCm; give each node the file of its subcluster"
            );
        }
        settings
    }

    /// It begins as a copy of the common settings, and is the site's from then on.
    fn complete_for_subcluster(
        &self,
        document: &mut Document,
        common: &Value,
        nodes: Option<&Nodes>,
    ) -> Result<()> {
        let file = document.path.display().to_string();
        if let Some(key) = collector_files::key_of_a_file(&document.json) {
            bail!(
                "{file} has {key}, and a subcluster's file must hold these settings itself; move them into it, or delete it to get a new one"
            );
        }
        if let Some(nodes) = nodes {
            if document.is_new() {
                document.json = copy_for(common, nodes);
            }
            if nodes.has_amd && !nodes.can_run_rocm_smi() {
                log::warn!(
                    "{AMD} is not added to {file}, because it would crash the collector on {}, where ldconfig -p lists no librocm_smi64; install ROCm, and probe again",
                    some_of(&nodes.without_rocm, 5)
                );
            }
        }
        self.complete(
            &mut document.json,
            &nodes.map(gpu_collectors).unwrap_or_default(),
            &file,
        );
        Ok(())
    }

    pub fn drafts(
        &self,
        common_files: CollectorFiles,
        subclusters: &[SubCluster],
        nodes: &HashMap<String, Nodes>,
        directory: &Path,
    ) -> Result<Vec<Draft>> {
        let all_nodes = Vec::from_iter(subclusters.iter().map(|one| nodes.get(one.name())));
        let common = self.common_settings(common_files.joined(), &all_nodes);
        let mut drafts = common_files.into_drafts(&common);
        let mut files = vec![("collector.json".to_owned(), common.clone())];
        for (subcluster, nodes) in subclusters.iter().zip(all_nodes) {
            let mut document = Document::read(directory.join(file_name(subcluster)))?;
            if document.is_new() && nodes.is_none() {
                continue;
            }
            self.complete_for_subcluster(&mut document, &common, nodes)?;
            files.push((file_name(subcluster), document.json.clone()));
            drafts.push(
                document.into_draft(vec![format!("it is new, for {}", subcluster.some_hosts())]),
            );
        }
        self.warn(&files);
        Ok(drafts)
    }
}
