//! The server's other clusters. Its metric store has one setting for each metric's name, across all of them.

use std::time::Duration;

use anyhow::{Result, bail};
use base::config::Server;
use cockpit::{
    Api,
    hardware::topology::{ClusterDescription, Metric},
};

/// A new site's server is not running yet.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Neighbours {
    clusters: Vec<ClusterDescription>,
    pub server_has_our_cluster: bool,
}

impl Neighbours {
    pub fn ask(mut server: Server) -> Self {
        server.timeout = server.timeout.min(PATIENCE);
        match Api::connect(&server).clusters() {
            Ok(all) => {
                let (ours, clusters): (Vec<_>, _) = all
                    .into_iter()
                    .partition(|cluster| cluster.name == server.cluster);
                Self {
                    clusters,
                    server_has_our_cluster: !ours.is_empty(),
                }
            }
            Err(failure) => {
                log::info!(
                    "the server does not answer, which is fine if you have not started it yet; if it has other clusters, give the seconds between their measurements with --timestep ({failure})"
                );
                Self::default()
            }
        }
    }

    /// Each with the name of its cluster.
    fn metrics_named(&self, name: &str) -> Vec<(&str, &Metric)> {
        let mut found = Vec::new();
        for cluster in &self.clusters {
            let same = cluster
                .metric_config
                .iter()
                .filter(|metric| metric.name == name);
            found.extend(same.map(|metric| (cluster.name.as_str(), metric)));
        }
        found
    }

    pub fn have(&self, name: &str) -> bool {
        !self.metrics_named(name).is_empty()
    }

    pub fn aggregation_of(&self, name: &str) -> Option<&str> {
        let (_, first) = *self.metrics_named(name).first()?;
        Some(first.aggregation.as_str()).filter(|aggregation| !aggregation.is_empty())
    }

    /// The timestep that the store has for this name, which is the longest, and a cluster that has it.
    pub fn timestep_of(&self, name: &str) -> Option<(u32, &str)> {
        let all = self.metrics_named(name).into_iter();
        all.filter_map(|(cluster, metric)| Some((u32::try_from(metric.timestep).ok()?, cluster)))
            .max()
    }

    pub fn refuse_to_coarsen(&self, name: &str, timestep: u32) -> Result<()> {
        match self.timestep_of(name) {
            Some((theirs, cluster)) if theirs < timestep => bail!(
                "adding {name} with a timestep of {timestep} s would coarsen the cluster {cluster}, which has it every {theirs} s, because the server keeps one timestep for each name; use {theirs} s here too, in --timestep, cluster.json and the collector's interval"
            ),
            _ => Ok(()),
        }
    }
}
