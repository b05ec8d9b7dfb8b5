//! `ccsync gpu-map`

use std::path::PathBuf;

use base::{exit::Result, sys::text};
use setup::gpu_map::{self, Draft, IdChange, Mapping, Options};

use super::{Answer, Report, Text, site, sites::Sites};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// For Slurm, what the probe of cockpit-config has printed on each node with GPUs. For HTCondor, no file, or saved output of
    /// condor_status -json. If Slurm counts GPUs in their order, also saved output of nvidia-smi --query-gpu=index,pci.bus_id
    /// --format=csv, rocm-smi --showbus or amd-smi list, for the hosts that the file is named after (g01.csv, g[01-08].csv) or that
    /// pdsh or clush has put into it. Without a file, only Slurm's nodes with a single GPU are placed
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The hosts that the output of nvidia-smi or rocm-smi is for, in place of the file's name
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// Give each GPU its index as its id, as the metric collector does by default, in place of its PCI address
    #[arg(long)]
    index_ids: bool,
    /// Merge the map into this file, and show what has changed, instead of printing it
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the --output file instead of merging, which drops the GPUs that the new map lacks
    #[arg(long, requires = "output")]
    force: bool,
    /// Accepted as for other commands; the map is always JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            hosts: self.hosts.clone(),
            index_ids: self.index_ids,
        }
    }
}

impl Report for Mapping {
    fn write(&self, text: &mut Text) {
        let id = |id: &Option<String>| id.clone().unwrap_or("-".into());
        let row = |change: &IdChange| {
            [
                change.host.clone(),
                change.gpu.clone(),
                id(&change.old),
                id(&change.new),
            ]
        };
        match self {
            Self::Map(json) => text.line(text::printable_json(json.trim_end())),
            Self::Unchanged(path) => {
                text.line(format!("{} has all of these GPUs already.", path.display()))
            }
            Self::Changes(changes) if changes.is_empty() => {}
            Self::Changes(changes) => text.table(
                ["HOST", "GPU", "ID BEFORE", "ID NOW"],
                changes.iter().map(row),
            ),
        }
    }
}

fn draft(site: &site::Arguments, arguments: &Arguments) -> Result<Draft> {
    let options = arguments.options();
    // Nothing in the state directory is touched, and root may have to write the map.
    let open_site = || -> Result<_> { Ok(Sites::one(site)?.with_server()?) };
    if arguments.files.is_empty() {
        let site = open_site()?;
        return gpu_map::draft_from_scheduler(&site.settings, site.own_scheduler()?, &options);
    }
    let (mut draft, probes) = gpu_map::draft_from_files(&arguments.files, &options)?;
    if !probes.is_empty() {
        let site = open_site()?;
        gpu_map::add_probes(
            &mut draft,
            &probes,
            &site.settings,
            site.own_scheduler()?,
            &options,
        )?;
    }
    Ok(draft)
}

pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<Answer<Mapping>> {
    let draft = draft(site, arguments)?;
    Ok(Answer {
        report: gpu_map::finish(&draft, arguments.output.as_deref(), arguments.force)?,
        verdict: draft.completeness(),
    })
}
