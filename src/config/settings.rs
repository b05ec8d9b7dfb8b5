//! The settings that both schedulers have, whatever they were read from.

use std::{collections::HashSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use regex_lite::Regex;

use crate::{
    cockpit::ServerSettings,
    model::{
        Fact, Origin,
        hostlist::{
            short_name, {self},
        },
    },
    sys::{
        command::Tools,
        text::{excerpt, items},
    },
};

/// The keys that `Settings::set` takes. HTCondor's knob is `CCSYNC_` and the key in upper case.
pub const KEYS: [&str; 9] = [
    "state_dir",
    "gpu_map",
    "tag_runs",
    "ignore_hosts",
    "ignore_projects",
    "keep_days",
    "reconcile_interval",
    "node_state_interval",
    "metrics_file",
];

#[derive(Clone, Debug)]
pub struct Settings {
    pub origin: Origin,
    pub state_dir: PathBuf,
    /// Without it, runs are recorded and wait.
    pub server: Option<ServerSettings>,
    pub gpu_map: Option<PathBuf>,
    /// GPU ids by index, for the hosts that match. The first match counts, and the map comes first.
    pub gpu_patterns: Vec<(Regex, Vec<String>)>,
    pub topology: Option<PathBuf>,
    pub tag_runs: bool,
    pub ignore: Ignore,
    pub keep_days: u32,
    /// Zero switches it off.
    pub reconcile_interval: Duration,
    /// Zero switches it off.
    pub node_state_interval: Duration,
    pub metrics_file: Option<PathBuf>,
    pub tools: Tools,
    /// A checksum of the knobs or the file, which tells whether a service has others.
    pub fingerprint: u32,
}

impl Settings {
    pub fn new(origin: Origin, state_dir: PathBuf) -> Self {
        // A pool's schedds all see the same nodes, so only the first reports on them.
        let reports_nodes = origin.submit_id().is_none_or(|submit_id| submit_id == 0);
        Self {
            origin,
            state_dir,
            server: None,
            gpu_map: None,
            gpu_patterns: Vec::new(),
            topology: None,
            tag_runs: true,
            ignore: Ignore::default(),
            keep_days: 30,
            reconcile_interval: Duration::from_secs(900),
            node_state_interval: Duration::from_secs(if reports_nodes { 60 } else { 0 }),
            metrics_file: None,
            tools: Tools::default(),
            fingerprint: 0,
        }
    }

    /// `path` turns the value of a key that names a file into its path.
    pub fn set(
        &mut self,
        key: &str,
        value: &str,
        path: impl Fn(&str) -> Result<PathBuf>,
    ) -> Result<()> {
        match key {
            "state_dir" => self.state_dir = path(value)?,
            "gpu_map" => self.gpu_map = Some(path(value)?),
            "tag_runs" => self.tag_runs = truth(value)?,
            "ignore_hosts" => {
                self.ignore.hosts = hostlist::expand(&value.to_lowercase())?
                    .into_iter()
                    .collect()
            }
            "ignore_projects" => self.ignore.projects = items(value).map(str::to_owned).collect(),
            "keep_days" => self.keep_days = whole(value, 0, 36_500)?,
            "reconcile_interval" => self.reconcile_interval = interval(value)?,
            "node_state_interval" => self.node_state_interval = interval(value)?,
            "metrics_file" => self.metrics_file = Some(path(value)?),
            _ => bail!("unknown key"),
        }
        Ok(())
    }
}

/// What is left out of ClusterCockpit.
#[derive(Clone, Debug, Default)]
pub struct Ignore {
    /// In lower case.
    pub hosts: HashSet<String>,
    pub host_pattern: Option<Regex>,
    pub partitions: Vec<String>,
    pub projects: Vec<String>,
}

impl Ignore {
    pub fn covers_host(&self, host: &str) -> bool {
        let listed =
            |host: String| self.hosts.contains(&host) || self.hosts.contains(short_name(&host));
        listed(host.to_lowercase())
            || self
                .host_pattern
                .as_ref()
                .is_some_and(|pattern| pattern.is_match(host))
    }

    /// A run on several hosts is left out only if all of them are.
    pub fn covers(&self, fact: &Fact) -> bool {
        let Fact::Ran { run, .. } = fact else {
            return false;
        };
        self.partitions.contains(&run.partition)
            || self.projects.contains(&run.project)
            || run.nodes.iter().all(|node| self.covers_host(&node.host))
    }
}

pub fn whole(value: &str, least: u32, most: u32) -> Result<u32> {
    let number = value
        .parse()
        .ok()
        .filter(|number| (least..=most).contains(number));
    number.with_context(|| {
        format!(
            "{} is not a whole number from {least} to {most}",
            excerpt(value)
        )
    })
}

pub fn truth(value: &str) -> Result<bool> {
    match value.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => bail!("{} is neither true nor false", excerpt(value)),
    }
}

pub fn timeout(seconds: &str) -> Result<Duration> {
    Ok(Duration::from_secs(whole(seconds, 1, 3600)?.into()))
}

fn interval(seconds: &str) -> Result<Duration> {
    Ok(Duration::from_secs(whole(seconds, 0, 604_800)?.into()))
}
