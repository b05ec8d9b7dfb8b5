//! The flags of `slurm-sync`.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use base::config::{self, Settings, file};
use clap::Parser;

use crate::cli::verbosity::Verbosity;

/// Records every run of every Slurm job in ClusterCockpit
#[derive(Parser)]
#[command(name = "slurm-sync", version)]
pub struct Arguments {
    /// The configuration, as TOML or as the config.json of cc-slurm-adapter [default: /etc/ccsync/slurm-sync.toml]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// ClusterCockpit's address; without one, runs are recorded but not sent
    #[arg(long)]
    pub url: Option<String>,
    /// The file with the API token
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// The cluster's name in ClusterCockpit [default: Slurm's ClusterName]. Where the configuration has several clusters, the only one to serve
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// The map from GPU indices to the ids that the metrics have [default: the index is the id]
    #[arg(long, value_name = "FILE")]
    pub gpu_map: Option<PathBuf>,
    /// A ClusterCockpit cluster.json [default: the server's]
    #[arg(long, value_name = "FILE")]
    pub topology: Option<PathBuf>,
    /// The directory for the ledger, which is the database of runs [default: /var/lib/ccsync]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// The time between polls [default: 5]
    #[arg(long, value_name = "SECONDS", value_parser = config::poll_interval)]
    pub interval: Option<Duration>,
    /// Poll once, send the runs, and exit
    #[arg(long)]
    pub once: bool,
    /// Read the saved output of scontrol -d show job, or Slurm's JSON, in place of one poll; - is standard input
    #[arg(long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Print each request as a line of JSON; use no server and no state
    #[arg(long)]
    pub dry_run: bool,
    /// For a child process: the one of several clusters that it serves
    #[arg(long, hide = true)]
    pub serve: Option<String>,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

impl Arguments {
    /// Flags win over the file.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        let of_file = file::load(self.config.as_deref())?;
        let url = self
            .url
            .as_deref()
            .map(config::base_url)
            .transpose()
            .context("--url")?;
        let mut settings = Settings {
            url: url.or(of_file.url),
            token_file: self.token_file.clone().or(of_file.token_file),
            cluster: self
                .cluster
                .as_ref()
                .map(|name| name.trim().to_owned())
                .or(of_file.cluster),
            gpu_map: self.gpu_map.clone().or(of_file.gpu_map),
            topology: self.topology.clone().or(of_file.topology),
            state_dir: self.state_dir.clone().unwrap_or(of_file.state_dir),
            log_level: self.verbosity.or(of_file.log_level),
            ..of_file
        };
        if let Some(interval) = self.interval {
            settings.slurm.chosen_poll_interval = Some(interval);
        }
        Ok(settings)
    }
}
