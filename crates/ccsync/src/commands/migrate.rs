//! `ccsync migrate`

use std::{path::PathBuf, rc::Rc};

use base::{config::Settings, exit::Result, sys::text::printable};
use setup::migrate::{self, Migration, Options};
use slurm::Cluster;

use super::{
    Answer, Report, Text,
    site::{self, Site},
    sites::{Reach, Sites},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The configuration of cc-slurm-adapter
    #[arg(default_value = "/etc/cc-slurm-adapter/config.json")]
    file: PathBuf,
    /// The directory for slurm-sync's configuration, GPU map and token
    #[arg(long, short, value_name = "DIR", default_value = "/etc/ccsync")]
    output: PathBuf,
    /// Set read_only, so that runs are recorded for a trial and nothing is sent
    #[arg(long)]
    read_only: bool,
    /// Replace a configuration, GPU map or token that is already there
    #[arg(long)]
    force: bool,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            output: self.output.clone(),
            read_only: self.read_only,
            force: self.force,
        }
    }
}

impl Report for Migration {
    fn write(&self, text: &mut Text) {
        for path in &self.files {
            text.line(format!("Wrote {}.", printable(&path.display().to_string())));
        }
        if !self.not_carried_over.is_empty() {
            text.line("");
            let rows = self.not_carried_over.clone().into_iter();
            text.table(["NOT CARRIED OVER", "WHY"], rows.map(<[String; 2]>::from));
        }
    }
}

fn hosts_of_all_clusters(settings: &Settings, arguments: &site::Arguments) -> Result<Vec<String>> {
    let general = Site {
        scheduler: Rc::new(Cluster::new(settings)),
        settings: settings.clone(),
    };
    let sites = Sites::of(general, arguments, Reach::SlurmdbdToo)?;
    sites.check_all_were_reached()?;
    let mut hosts = Vec::new();
    for site in &sites.all {
        hosts.extend(
            site.scheduler
                .machines()?
                .into_iter()
                .map(|machine| machine.host),
        );
    }
    Ok(hosts)
}

pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<Answer<Migration>> {
    let source = site.config.as_ref().unwrap_or(&arguments.file);
    let ask_for_hosts = |settings: &Settings| hosts_of_all_clusters(settings, site);
    migrate::run(source, &arguments.options(), ask_for_hosts).map(Answer::well)
}
