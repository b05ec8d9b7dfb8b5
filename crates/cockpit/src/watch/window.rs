//! The recent series of many nodes, from the server's GraphQL route. Its cost does not depend on the jobs' age.

use std::collections::{BTreeMap, HashMap, HashSet};

use http::Method;
use serde::Deserialize;
use serde_json::json;

use crate::{
    Api, Connection, Failure, Request, ServerJob,
    api::fewest_points,
    hardware::topology::{Metric, NodeKind, Topology},
    series::{self, Plot, null_as_empty},
};

const QUERY: &str = "query($cluster: String!, $kind: String!, $state: String!, $like: String!, $scope: MetricScope!, $metrics: [String!], $from: Time!, $to: Time!) {
  nodeMetricsList(cluster: $cluster, subCluster: $kind, stateFilter: $state, nodeFilter: $like, scopes: [$scope], metrics: $metrics,
    from: $from, to: $to, resolution: 0, page: {page: 1, itemsPerPage: 1000000}) {
    items { host metrics { name metric { timestep series { id data } } } } } }";
/// The names of a card's used and of its whole memory.
const MEMORY_METRICS: [[&str; 2]; 2] = [
    ["acc_mem_used", "acc_mem_total"],
    ["nv_fb_mem_used", "nv_fb_mem_total"],
];
const FULL_MEMORY: f64 = 0.9;

/// All that the watch needs of a series.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(from = "Vec<Option<f32>>")]
struct Samples {
    count: i64,
    sum: f64,
    lowest: f64,
    highest: f64,
}

impl From<Vec<Option<f32>>> for Samples {
    fn from(samples: Vec<Option<f32>>) -> Self {
        let values = || samples.iter().flatten().map(|&value| f64::from(value));
        Self {
            count: values().count() as i64,
            sum: values().sum(),
            lowest: values().fold(f64::MAX, f64::min),
            highest: values().fold(0.0, f64::max),
        }
    }
}

impl Samples {
    fn mean(self) -> f64 {
        self.sum / self.count.max(1) as f64
    }
}

#[derive(Deserialize)]
struct Answer {
    data: Option<Data>,
    #[serde(default, deserialize_with = "null_as_empty")]
    errors: Vec<Complaint>,
}

#[derive(Deserialize)]
struct Complaint {
    message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    node_metrics_list: List,
}

#[derive(Deserialize)]
struct List {
    items: Vec<NodePlots>,
}

#[derive(Deserialize)]
struct NodePlots {
    host: String,
    metrics: Vec<Plot<Samples>>,
}

#[derive(Clone, Copy)]
pub enum Nodes<'a> {
    All,
    /// Those whose name has this text.
    Like(&'a str),
}

/// Of one card or thread. Loads are from 0 to 1.
#[derive(Clone, Copy)]
pub struct Reading {
    pub mean: f64,
    pub highest: f64,
    /// It was measured for the whole window.
    pub is_whole: bool,
}

/// By host, and then by the id of a card or thread.
type ByHost<T> = HashMap<String, HashMap<String, T>>;

pub struct Window<'a> {
    pub topology: &'a Topology,
    pub from: i64,
    until: i64,
    /// The longest, in seconds.
    pub step: i64,
    cards: ByHost<Reading>,
    threads: ByHost<Reading>,
    full_cards: HashSet<(String, String)>,
    /// The server mixes up the ids of a node's cards if it lacks some of them.
    pub hosts_with_some_cards: HashSet<String>,
}

impl<'a> Window<'a> {
    pub fn new(topology: &'a Topology, seconds: i64, now: i64) -> Self {
        let metrics = series::gpu_load_metrics(&topology.metrics)
            .chain(series::cpu_load_metric(&topology.metrics));
        let step = metrics.map(|metric| metric.timestep).max().unwrap_or(0);
        Self {
            topology,
            from: now - seconds,
            until: now,
            step,
            cards: ByHost::new(),
            threads: ByHost::new(),
            full_cards: HashSet::new(),
            hosts_with_some_cards: HashSet::new(),
        }
    }

    pub fn card(&self, host: &str, id: &str) -> Option<Reading> {
        self.cards.get(host)?.get(id).copied()
    }

    pub fn thread(&self, host: &str, id: u32) -> Option<Reading> {
        self.threads.get(host)?.get(&id.to_string()).copied()
    }

    pub fn has_threads_of(&self, host: &str) -> bool {
        self.threads.contains_key(host)
    }

    pub fn has_full_memory(&self, host: &str, id: &str) -> bool {
        self.full_cards.contains(&(host.to_owned(), id.to_owned()))
    }

    pub fn gpu_loads(&self) -> HashMap<(String, String), f64> {
        let mut loads = HashMap::new();
        for (host, cards) in &self.cards {
            loads.extend(
                cards
                    .iter()
                    .map(|(id, card)| ((host.clone(), id.clone()), card.mean)),
            );
        }
        loads
    }

    fn ask(
        &self,
        api: &mut Api<Connection>,
        kind: &str,
        state: &str,
        nodes: Nodes,
        metrics: &[&Metric],
    ) -> Result<Vec<NodePlots>, Failure> {
        let time = |seconds| {
            jiff::Timestamp::from_second(seconds)
                .unwrap_or_default()
                .to_string()
        };
        let variables = json!({
            "cluster": api.cluster(), "kind": kind, "state": state, "scope": metrics[0].scope,
            "like": match nodes { Nodes::All => "", Nodes::Like(text) => text },
            "metrics": Vec::from_iter(metrics.iter().map(|metric| &metric.name)),
            "from": time(self.from), "to": time(self.until),
        });
        let request = Request::new(
            Method::POST,
            "/query",
            &json!({"query": QUERY, "variables": variables}),
        );
        // The server answers 200 to a token with too few roles too.
        match api.get_large::<Answer>(&request)? {
            Some(Answer {
                data: Some(data), ..
            }) => Ok(data.node_metrics_list.items),
            other => {
                let complaint = other.and_then(|answer| answer.errors.into_iter().next());
                let words = complaint.map_or("it has answered nothing".into(), |complaint| {
                    complaint.message
                });
                Err(Failure::later(format!(
                    "the server gives no metrics for the watch token: {words}"
                )))
            }
        }
    }

    /// One request for each subcluster, and a second where it has nodes of which the server has had no state.
    fn plots_of(
        &self,
        api: &mut Api<Connection>,
        hosts: &[&str],
        nodes: Nodes,
        metrics: &[&Metric],
    ) -> Result<Vec<NodePlots>, Failure> {
        let mut by_kind: BTreeMap<&str, HashSet<&str>> = BTreeMap::new();
        for host in hosts.iter().filter(|_| !metrics.is_empty()) {
            if let Some(kind) = self.topology.of_host(host) {
                by_kind.entry(&kind.name).or_default().insert(host);
            }
        }
        let mut all = Vec::new();
        for (kind, mut wanted) in by_kind {
            for state in ["all", "notindb"] {
                if !wanted.is_empty() {
                    let listed = self.ask(api, kind, state, nodes, metrics)?;
                    all.extend(
                        listed
                            .into_iter()
                            .filter(|node| wanted.remove(node.host.as_str())),
                    );
                }
            }
        }
        Ok(all)
    }

    fn readings(&self, plot: &Plot<Samples>, metric: &Metric) -> HashMap<String, Reading> {
        let fewest = fewest_points((self.until - self.from) / plot.metric.timestep.max(1)).max(1);
        let busy = |value| series::busy_share(metric, value, 1);
        let mut readings = HashMap::new();
        for series in plot
            .metric
            .series
            .iter()
            .filter(|series| series.data.count > 0)
        {
            let samples = series.data;
            let reading = Reading {
                mean: busy(samples.mean()),
                highest: busy(samples.highest).max(busy(samples.lowest)),
                is_whole: samples.count >= fewest,
            };
            readings.insert(series.id.clone().unwrap_or_default(), reading);
        }
        readings
    }

    fn memory_metrics(&self) -> Vec<&'a Metric> {
        let topology = self.topology;
        let named = |name| {
            topology
                .metrics
                .iter()
                .find(|metric| metric.name == name && metric.scope == "accelerator")
        };
        let pair = MEMORY_METRICS
            .into_iter()
            .find_map(|[used, total]| Some(vec![named(used)?, named(total)?]));
        pair.unwrap_or_default()
    }

    pub fn fetch_cards(
        &mut self,
        api: &mut Api<Connection>,
        hosts: &[&str],
        nodes: Nodes,
    ) -> Result<(), Failure> {
        let loads = Vec::from_iter(series::gpu_load_metrics(&self.topology.metrics));
        let memory = self.memory_metrics();
        for node in self.plots_of(api, hosts, nodes, &[&loads[..], &memory].concat())? {
            let count = self
                .topology
                .of_host(&node.host)
                .map_or(0, |kind| kind.accelerators.len());
            let plot_of = |metric: &Metric| {
                node.metrics
                    .iter()
                    .find(|plot| plot.name == metric.name && !plot.metric.series.is_empty())
            };
            let Some((plot, metric)) = loads
                .iter()
                .find_map(|metric| Some((plot_of(metric)?, metric)))
            else {
                continue;
            };
            if plot.metric.series.len() != count {
                self.hosts_with_some_cards.insert(node.host);
                continue;
            }
            if let [used, total] =
                Vec::from_iter(memory.iter().filter_map(|metric| plot_of(metric)))[..]
            {
                self.note_full_cards(&node.host, used, total);
            }
            self.cards
                .insert(node.host.clone(), self.readings(plot, metric));
        }
        Ok(())
    }

    fn note_full_cards(&mut self, host: &str, used: &Plot<Samples>, total: &Plot<Samples>) {
        for (used, total) in used.metric.series.iter().zip(&total.metric.series) {
            if total.data.count > 0 && used.data.mean() >= FULL_MEMORY * total.data.mean() {
                self.full_cards
                    .insert((host.to_owned(), used.id.clone().unwrap_or_default()));
            }
        }
    }

    fn fetch_threads(
        &mut self,
        api: &mut Api<Connection>,
        hosts: &[&str],
        nodes: Nodes,
    ) -> Result<(), Failure> {
        let Some(metric) = series::cpu_load_metric(&self.topology.metrics) else {
            return Ok(());
        };
        for node in self.plots_of(api, hosts, nodes, &[metric])? {
            let count = self.topology.of_host(&node.host).map(NodeKind::processors);
            let plot = node
                .metrics
                .iter()
                .find(|plot| Some(plot.metric.series.len()) == count);
            let readings = plot
                .map(|plot| self.readings(plot, metric))
                .unwrap_or_default();
            if !readings.is_empty() {
                self.threads.insert(node.host, readings);
            }
        }
        Ok(())
    }

    pub fn fetch_for(
        &mut self,
        api: &mut Api<Connection>,
        jobs: &[ServerJob],
        nodes: Nodes,
    ) -> Result<(), Failure> {
        let resources = || jobs.iter().flat_map(|job| &job.content.resources);
        let with_cards = resources().filter(|node| !node.accelerators.is_empty());
        self.fetch_cards(
            api,
            &Vec::from_iter(with_cards.map(|node| node.hostname.as_str())),
            nodes,
        )?;
        self.fetch_threads(
            api,
            &Vec::from_iter(resources().map(|node| node.hostname.as_str())),
            nodes,
        )
    }
}
