//! The `ccsync` program.

mod jobs;
mod output;
mod site;

use anyhow::Result;
use clap::{Parser, Subcommand};

use self::site::Site;
use crate::{condor, logging};

/// Shows and repairs what the bridge from HTCondor or Slurm to ClusterCockpit does
#[derive(Parser)]
#[command(name = "ccsync", version)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    site: site::Arguments,
}

#[derive(Subcommand)]
enum Command {
    /// List the recorded runs, with their ClusterCockpit id and how far they are delivered
    Jobs(jobs::Arguments),
    /// The process that the schedd plugin starts
    #[command(hide = true)]
    Courier {
        #[arg(long, value_name = "KEEPER")]
        worker: Option<u32>,
    },
}

pub fn main(arguments: Arguments) -> Result<()> {
    if let Command::Courier { worker } = arguments.command {
        return condor::worker::main(worker);
    }
    logging::to_standard_error();
    let site = Site::find(&arguments.site)?;
    match &arguments.command {
        Command::Jobs(arguments) => jobs::run(&site, arguments),
        Command::Courier { .. } => Ok(()),
    }
}
