//! The runs and hosts that a site leaves out.

use std::collections::HashSet;

use super::{Fact, Machine, Names, hostlist::short_name};

/// What is left out of ClusterCockpit.
#[derive(Clone, Debug, Default)]
pub struct Ignore {
    hosts: Names,
    /// Of the hosts that were written with a domain.
    short_names: HashSet<String>,
    pub partitions: Names,
    pub projects: Names,
    pub users: Names,
    /// If the site has named any, all other hosts are left out.
    pub own_hosts: OwnHosts,
}

/// Host names and domains, in lower case.
#[derive(Clone, Debug, Default)]
pub struct OwnHosts(pub HashSet<String>);

impl OwnHosts {
    /// By its whole name, or by a domain that it is in.
    fn surely_has(&self, host: &str) -> bool {
        let host = host.to_lowercase();
        let mut domains = host.match_indices('.').map(|(at, _)| &host[at + 1..]);
        host.contains('.')
            && (self.0.contains(&host) || domains.any(|domain| self.0.contains(domain)))
    }

    fn may_have(&self, host: &str) -> bool {
        self.0.is_empty()
            || self.surely_has(host)
            || self.0.contains(&short_name(host).to_lowercase())
    }
}

impl Ignore {
    pub fn hosts(&self) -> &Names {
        &self.hosts
    }

    pub fn set_hosts(&mut self, hosts: Names) {
        self.short_names = hosts
            .plain
            .iter()
            .map(|host| short_name(host).into())
            .collect();
        self.hosts = hosts;
    }

    /// Either side may lack the domain.
    pub fn covers_host(&self, host: &str) -> bool {
        let lower = host.to_lowercase();
        self.short_names.contains(&lower)
            || [host, &lower, short_name(&lower)]
                .iter()
                .any(|name| self.hosts.has(name))
    }

    pub fn covers_machine(&self, machine: &Machine) -> bool {
        self.covers_host(&machine.host)
            || machine
                .other_name
                .as_ref()
                .is_some_and(|name| self.covers_host(name))
    }

    pub fn covers(&self, fact: &Fact) -> bool {
        self.reason(fact).is_some()
    }

    /// Why a run is left out. One on several hosts is left out only if all of them are.
    pub fn reason(&self, fact: &Fact) -> Option<String> {
        let Fact::Ran { run, .. } = fact else {
            return None;
        };
        let lists = [
            ("partition", &run.partition, &self.partitions),
            ("project", &run.project, &self.projects),
            ("user", &run.user, &self.users),
        ];
        if let Some((noun, name, _)) = lists
            .into_iter()
            .filter(|(noun, ..)| *noun != "project" || !run.lacks_details)
            .find(|(_, name, ignored)| ignored.has(name))
        {
            return Some(format!(
                "the {noun} {name} is in an ignore list of the settings"
            ));
        }
        // A job that is taken over from the server has no domains.
        let has_domains = fact.end().is_none_or(|end| !end.inferred);
        let is_foreign = |host: &str| has_domains && self.is_foreign(host, run.flocked);
        if !run
            .nodes
            .iter()
            .all(|node| self.covers_host(&node.host) || is_foreign(&node.host))
        {
            return None;
        }
        Some(match run.nodes.first() {
            Some(node) if is_foreign(&node.host) => {
                format!("{} is not one of the site's own hosts", node.host)
            }
            _ => "all of its hosts are in the ignore list of the settings".into(),
        })
    }

    /// `host` has its domain. A host of another pool can have the short name of one of ours.
    pub fn is_foreign(&self, host: &str, is_of_another_pool: bool) -> bool {
        if is_of_another_pool {
            !self.own_hosts.surely_has(host)
        } else {
            !self.own_hosts.may_have(host)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaves_out_the_hosts_of_others() {
        for (own, host, flocked, is_left_out) in [
            ("", "n1.ours.org", false, false),
            ("", "n1.theirs.org", true, true),
            ("n1", "N1.ours.org", false, false),
            ("n1", "n1.theirs.org", true, true),
            ("ours.org", "n1.gpu.Ours.org", true, false),
            ("ours.org", "n1.yours.org", false, true),
            ("n1.ours.org", "n2.ours.org", false, true),
        ] {
            let ignore = Ignore {
                own_hosts: OwnHosts(own.split_terminator(',').map(String::from).collect()),
                ..Ignore::default()
            };
            let mut run = crate::testing::run("1.0", 1);
            run.nodes[0].host = host.into();
            run.flocked = flocked;
            assert_eq!(
                ignore.covers(&Fact::ran(run, None, false)),
                is_left_out,
                "{own} {host}"
            );
        }
    }
}
