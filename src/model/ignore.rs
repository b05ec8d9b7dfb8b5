//! The runs and hosts that a site leaves out.

use std::collections::HashSet;

use regex_lite::Regex;

use super::{Fact, hostlist::short_name};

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
        let lower = host.to_lowercase();
        self.hosts.contains(&lower)
            || self.hosts.contains(short_name(&lower))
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
