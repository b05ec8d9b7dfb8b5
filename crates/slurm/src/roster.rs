//! Which clusters one `slurm-sync` serves, and where each has its ledger.
//!
//! The machine's own cluster has the state directory itself, as it does when it is the only one. Each
//! further cluster has one below that, and Slurm's commands find it through slurmdbd.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::Context;
use base::{
    config::{
        Settings,
        clusters::{self, Clusters},
    },
    model::Binding,
    sys::{command::Tools, state_dir, text::excerpt, users},
};
use ledger::{
    Ledger,
    scheduler::{Error, Result},
};

use crate::Controller;

pub struct Roster<'a>(pub &'a Settings);

/// Each name, and whether its controller has reported.
fn rows_of_slurmdbd(tools: &Tools) -> anyhow::Result<Vec<(String, bool)>> {
    let arguments = ["-nP", "list", "clusters", "format=Cluster,ControlHost"];
    let output = tools.run("sacctmgr", &arguments)?;
    let rows = output.lines().filter_map(|line| line.split_once('|'));
    rows.map(|(name, host)| Ok((clusters::name(name)?, !host.is_empty())))
        .collect()
}

/// Those whose controller has reported to it.
pub fn of_slurmdbd(tools: &Tools) -> anyhow::Result<BTreeSet<String>> {
    let rows = rows_of_slurmdbd(tools)?.into_iter();
    let running = rows.filter_map(|(name, has_reported)| has_reported.then_some(name));
    Ok(running.collect())
}

impl Roster<'_> {
    fn directory_of(&self, cluster: &str) -> PathBuf {
        self.0.state_dir.join(state_dir::CLUSTERS).join(cluster)
    }

    /// For the hook, which has no time to ask anybody. A cluster that is served has its directory by then.
    pub fn settings_at_once(&self, cluster: &str) -> Result<Settings> {
        match clusters::name(cluster) {
            Ok(name) if self.directory_of(&name).is_dir() => self.as_a_further_cluster(&name),
            Ok(name) => self.with_section(&name, self.0.clone()),
            Err(_) => Ok(self.0.clone()),
        }
    }

    fn binding_of_the_state_dir(&self) -> Option<Binding> {
        let directory = &self.0.state_dir;
        let read = || Ledger::open(directory).ok()??.binding().ok();
        users::with_files_of(state_dir::user_of(directory), || Ok(read())).ok()?
    }

    fn owner_of_the_state_dir(&self) -> Option<String> {
        let binding = self.binding_of_the_state_dir()?;
        binding.told_source().map(str::to_lowercase)
    }

    pub fn has_further_ledgers(&self) -> bool {
        let has_one = |cluster: &String| self.directory_of(cluster).is_dir();
        self.known().iter().any(has_one)
    }

    /// Whether `name` is one of Slurm's clusters, and not just ClusterCockpit's name for this machine's.
    /// It fails if that cannot be told, because a guess could record one cluster's jobs as another's.
    pub fn is_a_cluster(&self, name: &str) -> Result<bool> {
        let lower = name.trim().to_lowercase();
        if self.known().contains(&lower) {
            return Ok(true);
        }
        let binding = self.binding_of_the_state_dir().unwrap_or_default();
        if binding.cluster() == Some(name) {
            return Ok(false);
        }
        match rows_of_slurmdbd(&self.0.tools) {
            Ok(rows) => Ok(rows.iter().any(|(cluster, _)| *cluster == lower)),
            Err(cause) if Controller::ask(&self.0.tools)?.has_accounting => Err(cause.into()),
            Err(_) => Ok(false),
        }
    }

    pub fn own_cluster(&self) -> Result<String> {
        match self.owner_of_the_state_dir() {
            Some(name) => Ok(name),
            None => Ok(Controller::ask(&self.0.tools)?.cluster.to_lowercase()),
        }
    }

    /// Asks Slurm nothing.
    pub fn known(&self) -> BTreeSet<String> {
        if let Clusters::Listed(names) = &self.0.slurm.clusters {
            return names.iter().cloned().collect();
        }
        let directories = state_dir::of_further_clusters(&self.0.state_dir);
        let name_of = |path: &PathBuf| clusters::name(path.file_name()?.to_str()?).ok();
        let names = directories.iter().filter_map(name_of);
        names.chain(self.owner_of_the_state_dir()).collect()
    }

    /// For `"all"`, also those that have no ledger yet.
    pub fn present(&self) -> BTreeSet<String> {
        let mut names = self.known();
        if self.0.slurm.clusters == Clusters::All {
            let sections = self.0.slurm.sections.clusters().cloned();
            names.extend(sections.filter(|name| self.has_own_slurm_conf(name)));
            match of_slurmdbd(&self.0.tools) {
                Ok(listed) if !listed.is_empty() => names.extend(listed),
                _ => names.extend(self.own_cluster()),
            }
        }
        names
    }

    fn has_own_slurm_conf(&self, cluster: &str) -> bool {
        self.0.slurm.sections.has_key(cluster, "slurm_conf")
    }

    pub fn settings_of(&self, cluster: &str) -> Result<Settings> {
        let further = self.as_a_further_cluster(cluster)?;
        if further.state_dir.is_dir() {
            return Ok(further);
        }
        match self.own_cluster() {
            Ok(own) if own == cluster => self.with_section(cluster, self.0.clone()),
            Ok(_) => Ok(further),
            // A ledger that does not name its cluster yet may be this one's.
            Err(error) if self.0.state_dir.join(state_dir::LEDGER).exists() => Err(error),
            Err(_) => Controller::ask(&further.tools).map(|_| further),
        }
    }

    /// `cluster` and `topology` at the top of the file can only mean the machine's own.
    fn as_a_further_cluster(&self, cluster: &str) -> Result<Settings> {
        let mut settings = Settings {
            state_dir: self.directory_of(cluster),
            cluster: None,
            topology: None,
            ..self.0.clone()
        };
        if !self.has_own_slurm_conf(cluster) {
            let option = format!("--clusters={cluster}");
            for command in ["squeue", "scontrol", "sacct"] {
                settings.tools.add_option(command, option.clone());
            }
            settings
                .tools
                .add_option("sdiag", format!("--cluster={cluster}"));
        }
        self.with_section(cluster, settings)
    }

    fn with_section(&self, cluster: &str, mut settings: Settings) -> Result<Settings> {
        let applied = self.0.slurm.sections.apply(cluster, &mut settings);
        applied.map_err(Error::Misconfigured)?;
        settings.slurm.this_cluster = Some(cluster.into());
        settings.invocation += &format!(" --cluster {cluster}");
        // So that the service can deliver while its controller is down.
        if settings.cluster.is_none() && settings.topology.is_none() && settings.url.is_some() {
            settings.cluster = Some(cluster.into());
        }
        Ok(settings)
    }

    /// The served cluster that has this name in Slurm or in ClusterCockpit.
    pub fn find(&self, name: &str) -> anyhow::Result<String> {
        let name_on_the_server = |cluster: &str| self.as_a_further_cluster(cluster).ok()?.cluster;
        let is_it = |cluster: &String| {
            cluster.eq_ignore_ascii_case(name.trim())
                || name_on_the_server(cluster).as_deref() == Some(name)
        };
        if let Some(known) = self.known().into_iter().find(is_it) {
            return Ok(known);
        }
        let present = Vec::from_iter(self.present());
        let (name, served) = (excerpt(name), present.join(", "));
        let found = present.into_iter().find(is_it);
        found.with_context(|| {
            format!("{name} is not among the clusters that slurm-sync serves ({served})")
        })
    }
}
