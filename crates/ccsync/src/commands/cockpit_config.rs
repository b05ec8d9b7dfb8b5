//! `ccsync cockpit-config`

use std::path::PathBuf;

use base::{config::base_url, exit::Result};
use setup::cockpit_config::{self, Options, PROBE_SCRIPT, Written};

use super::{Answer, Report, Text, site, sites::Sites};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Print the probe, a shell script to run on one node of each kind, and for Slurm's GPU map on each node with GPUs
    #[arg(long, conflicts_with = "files")]
    pub probe: bool,
    /// The files with the probe's output
    #[arg(value_name = "FILE", required_unless_present = "probe")]
    files: Vec<PathBuf>,
    /// The directory for the server's and the nodes' files; their values stay, apart from the topology and the token, and a
    /// file that changes leaves a copy as NAME.old1
    #[arg(long, short, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    /// The seconds between measurements [default: as in your files or the server's other clusters, or 60]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(2..=3600))]
    timestep: Option<u32>,
    /// The server's address for the nodes, also in place of the one in their files [default: the URL of the settings]
    #[arg(long, value_name = "URL", value_parser = base_url)]
    collector_url: Option<String>,
    /// Go on even if a probe contradicts the scheduler, and leave out the hosts that the scheduler does not list
    #[arg(long)]
    force: bool,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            output: self.output.clone(),
            timestep: self.timestep,
            collector_url: self.collector_url.clone(),
            force: self.force,
        }
    }
}

impl Report for Vec<Written> {
    fn write(&self, text: &mut Text) {
        let mut rows = Vec::new();
        for Written {
            path,
            changes,
            copy,
        } in self
        {
            let unchanged = changes
                .is_empty()
                .then(|| "nothing had to be changed".into());
            let copied = copy
                .as_ref()
                .map(|copy| format!("the old file is kept as {}", copy.display()));
            rows.extend(
                changes
                    .iter()
                    .cloned()
                    .chain(unchanged)
                    .chain(copied)
                    .map(|change| [path.display().to_string(), change]),
            );
        }
        text.table(["FILE", "CHANGE"], rows)
    }
}

pub fn probe_script() -> Answer<Option<String>> {
    Answer::well(Some(PROBE_SCRIPT.trim_end().into()))
}

pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<Answer<Vec<Written>>> {
    let probes = cockpit_config::read_probes(&arguments.files)?;
    let site = Sites::one(site)?.with_server()?;
    cockpit_config::run(
        &site.settings,
        &*site.scheduler,
        &probes,
        &arguments.options(),
    )
    .map(Answer::well)
}
