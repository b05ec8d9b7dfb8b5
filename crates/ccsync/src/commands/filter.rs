//! The flags with which `jobs` and the repairs choose runs.

use std::{collections::HashSet, ops::Range};

use anyhow::Context;
use base::{
    exit::{Exit, OrExit, Result},
    model::{
        Gaps, IdList, ListedId, Node, Outcome, WrittenId,
        hostlist::{self, short_name},
    },
    sys::time,
};
use cockpit::{Progress, Tracked};
use ledger::{ERASED_USER, ErasedSpan, Ledger, Selection};
use reports::Choice;
use strum::VariantArray;

use super::sites::Sites;

#[derive(Default, PartialEq, clap::Args)]
pub struct ChoiceFlags {
    /// Only these users' runs, such as ann,bob
    #[arg(long, value_delimiter = ',')]
    user: Vec<String>,
    /// Only these projects' runs, with those of their subgroups: physics also takes physics.theory
    #[arg(long, alias = "account", value_delimiter = ',')]
    project: Vec<String>,
    /// Only runs in these partitions
    #[arg(long, value_delimiter = ',')]
    partition: Vec<String>,
}

impl ChoiceFlags {
    pub fn to_choice(&self) -> Choice {
        Choice {
            users: self.user.clone(),
            projects: self.project.clone(),
            partitions: self.partition.clone(),
        }
    }
}

#[derive(Default, PartialEq, clap::Args)]
pub struct Filter {
    #[command(flatten)]
    choice: ChoiceFlags,
    /// Only runs on this host, or on one of a list such as g[01-04]
    #[arg(long, value_name = "LIST", value_parser = hosts)]
    host: Option<HashSet<String>>,
    /// Only runs in these states, such as running,failed,out_of_memory or Slurm's R,F,OOM
    #[arg(long, value_delimiter = ',', value_parser = state)]
    state: Vec<String>,
    /// Only runs that were running at or after this time: a date, a date and time, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<i64>,
    /// Only runs that started before this time
    #[arg(long, value_name = "TIME")]
    until: Option<time::TypedTime>,
    /// Only runs that are pending, refused or in conflict
    #[arg(long)]
    undelivered: bool,
    /// Only runs that the server has refused
    #[arg(long)]
    refused: bool,
    /// Only runs that were sent without some CPU or GPU ids, or archived without data
    #[arg(long)]
    incomplete: bool,
    /// Only these jobs, with commas: 4711, 14_7, 14_[1-3] or 10+1 in Slurm, 12.3 in HTCondor, the first number alone for all its jobs, or ClusterCockpit's id
    #[arg(long)]
    id: Option<IdList>,
}

fn slurm_code(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Completed => "cd",
        Outcome::Failed => "f",
        Outcome::Cancelled => "ca",
        Outcome::Timeout => "to",
        Outcome::OutOfMemory => "oom",
        Outcome::Preempted => "pr",
        Outcome::NodeFail => "nf",
        Outcome::BootFail => "bf",
        Outcome::Deadline => "dl",
    }
}

fn state(word: &str) -> anyhow::Result<String> {
    let word = word.trim().to_lowercase();
    let name = match word.as_str() {
        "running" | "r" => Some("running"),
        "requeued" | "rq" => Some(Outcome::Preempted.name()),
        word => Outcome::VARIANTS
            .iter()
            .copied()
            .find(|&outcome| [outcome.name(), slurm_code(outcome)].contains(&word))
            .map(Outcome::name),
    };
    let names = Vec::from_iter(Outcome::VARIANTS.iter().map(|outcome| outcome.name())).join(", ");
    Ok(name
        .with_context(|| format!("the states are running, {names}"))?
        .into())
}

/// Whether `id` is the run's in ClusterCockpit, or names its job.
pub fn has_id(entry: &Tracked, id: WrittenId) -> bool {
    id == WrittenId::Number(entry.delivery.id()) || id.names(&entry.run)
}

fn is_listed(entry: &Tracked, item: &ListedId) -> bool {
    has_id(entry, item.id) && item.admits(&entry.run)
}

fn hosts(list: &str) -> anyhow::Result<HashSet<String>> {
    Ok(hostlist::expand(&list.to_lowercase())?
        .into_iter()
        .collect())
}

/// With or without its domain, on either side.
fn is_among(node: &Node, hosts: &HashSet<String>) -> bool {
    let mut names = [Some(&node.host), node.hostname.as_ref()]
        .into_iter()
        .flatten()
        .map(|name| name.to_lowercase());
    names.any(|name| {
        hosts.contains(&name)
            || hosts.contains(short_name(&name))
            || (!name.contains('.') && hosts.iter().any(|host| short_name(host) == name))
    })
}

impl Filter {
    pub fn takes_everything(&self) -> bool {
        *self == Self::default()
    }

    pub fn period(&self) -> Range<i64> {
        self.since.unwrap_or(0)..self.until().unwrap_or(i64::MAX)
    }

    fn until(&self) -> Option<i64> {
        Some(self.until.as_ref()?.as_end(self.since))
    }

    /// `None` unless exactly one is named.
    pub fn only_user(&self) -> Option<&str> {
        match &self.choice.user[..] {
            [user] => Some(user.trim()).filter(|user| !user.is_empty() && *user != ERASED_USER),
            _ => None,
        }
    }

    /// This choice in the terms of the daily sums. It is empty if they cannot tell the chosen runs from others.
    pub fn erased_spans<'a>(&'a self, user: &'a str) -> Vec<ErasedSpan<'a>> {
        let chooses_single_runs = self.host.is_some()
            || self.id.is_some()
            || !self.state.is_empty()
            || !self.choice.partition.is_empty();
        if chooses_single_runs || self.undelivered || self.refused || self.incomplete {
            return Vec::new();
        }
        let span_of = |project| ErasedSpan {
            user,
            project,
            period: self.period(),
        };
        if self.choice.project.is_empty() {
            return vec![span_of(None)];
        }
        self.choice
            .project
            .iter()
            .map(|project| span_of(Some(project.trim())))
            .collect()
    }

    pub fn wants(&self, entry: &Tracked) -> bool {
        let run = &entry.run;
        self.choice
            .to_choice()
            .takes(&run.user, &run.project, &run.partition)
            && self.wants_state(entry)
            && self.wants_time(entry)
            && self.wants_id(entry)
            && self.wants_hosts(entry)
            && self.wants_delivery(entry)
    }

    fn wants_state(&self, entry: &Tracked) -> bool {
        self.state.is_empty() || self.state.iter().any(|state| state == entry.state())
    }

    fn wants_time(&self, entry: &Tracked) -> bool {
        let ended_too_early = match (self.since, entry.end) {
            (Some(since), Some(end)) => end.time < since,
            _ => false,
        };
        let started_too_late = self
            .until()
            .is_some_and(|until| entry.run.key.start >= until);
        !ended_too_early && !started_too_late
    }

    fn wants_id(&self, entry: &Tracked) -> bool {
        let Some(ids) = &self.id else { return true };
        ids.items().iter().any(|item| is_listed(entry, item))
    }

    fn wants_hosts(&self, entry: &Tracked) -> bool {
        let Some(hosts) = &self.host else { return true };
        entry.run.nodes.iter().any(|node| is_among(node, hosts))
    }

    fn wants_delivery(&self, entry: &Tracked) -> bool {
        (!self.refused || entry.delivery.is_refused())
            && (!self.undelivered || !Progress::of(entry).is_up_to_date())
            && (!self.incomplete || entry.delivery.copy().gaps != Gaps::default())
    }

    pub fn check(&self) -> Result<()> {
        match (self.since, self.until()) {
            (Some(since), Some(until)) => time::check_period(since, until).or_exit(Exit::Usage),
            _ => Ok(()),
        }
    }

    fn selection(&self) -> Selection {
        match (self.id.as_ref().and_then(IdList::only), self.since) {
            (Some(id), _) => Selection::Near(id),
            _ if self.refused => Selection::Refused,
            _ if self.undelivered => Selection::Undelivered,
            (None, Some(time)) => Selection::Since(time),
            (None, None) => Selection::All,
        }
    }

    pub fn each(&self, ledger: &Ledger, mut visit: impl FnMut(Tracked)) -> Result<()> {
        Ok(ledger.each_tracked(self.selection(), |entry: Tracked| {
            if self.wants(&entry) {
                visit(entry);
            }
        })?)
    }

    pub fn in_order<'a>(
        &'a self,
        ledger: &'a Ledger,
    ) -> Result<impl Iterator<Item = ledger::Result<Tracked>>> {
        Ok(ledger
            .in_order(self.selection())?
            .filter(|entry| !entry.as_ref().is_ok_and(|entry| !self.wants(entry))))
    }

    /// Fails if an id was given of which no ledger has a run.
    pub fn check_id_is_known(&self, sites: &Sites) -> Result<()> {
        let Some(ids) = &self.id else { return Ok(()) };
        let ledgers = sites.ledgers()?;
        for item in ids.items() {
            let mut is_known = false;
            for (_, ledger) in &ledgers {
                ledger.each_tracked(Selection::Near(item.id), |entry: Tracked| {
                    is_known |= is_listed(&entry, item)
                })?;
            }
            if !is_known {
                return Err(Exit::Unhealthy.saying(format!(
                    "the ledger has no run of job {item}; ccsync explain {} says why",
                    item.id
                )));
            }
        }
        Ok(())
    }
}
