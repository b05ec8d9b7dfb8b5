//! The `ccsync` program.

mod backfill;
mod check;
mod courier;
mod dispatch;
mod execute_config;
mod explain;
mod filter;
mod forget;
mod gpu_map;
mod gpus;
mod jobs;
mod link;
mod manuals;
mod nodes;
mod output;
mod rebind;
mod reconcile;
mod resend;
mod retry;
mod site;
mod sites;
mod status;
mod usage;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use log::LevelFilter;

use self::{
    output::Format,
    sites::{Reach, Sites},
};
use super::{exit::Result, verbosity::Verbosity};
use crate::sys::logging;

/// Shows and repairs what the bridge from HTCondor or Slurm to ClusterCockpit does
#[derive(Parser)]
#[command(name = "ccsync", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    site: site::Arguments,
    #[command(flatten)]
    verbosity: Verbosity,
}

const EXIT_CODES: &str = "Exit codes: 0 all is well, 1 something is wrong and the output says what, 64 to 78 as in sysexits.h.";

#[derive(Subcommand)]
enum Command {
    /// Test the whole way from the scheduler to ClusterCockpit, and say how to mend what is wrong
    Check(Format),
    /// Show whether the service is alive, what waits, and what the server has refused
    Status(status::Arguments),
    /// Say why a job is not in ClusterCockpit, or has no plots, and what mends that
    Explain(explain::Arguments),
    /// List the recorded runs, with their ClusterCockpit id and how far they are delivered
    Jobs(jobs::Arguments),
    /// Report core-hours and GPU-hours by user, project, partition, cluster, state or month
    Usage(usage::Arguments),
    /// Show which run holds which GPU, and which GPUs are free
    Gpus(Format),
    /// Show free and total CPUs, GPUs and memory by partition and node
    Nodes(Format),
    /// Write the map from the scheduler's GPUs to the ids that the metrics have
    GpuMap(gpu_map::Arguments),
    /// Print a job's address in ClusterCockpit; for any user
    Link(link::Arguments),
    /// HTCondor only: write the configuration with which this execute node names each job's CPUs and GPUs
    ExecuteConfig(execute_config::Arguments),
    /// Compare the server, the ledger and the scheduler, and repair what differs
    Reconcile(reconcile::Arguments),
    /// Send refused runs again, once the cause is mended
    Retry(retry::Arguments),
    /// Replace records on the server with those that today's settings give
    Resend(resend::Arguments),
    /// Drop runs from the ledger
    Forget(forget::Arguments),
    /// Tell the ledger that its scheduler has a new name
    Rebind(rebind::Arguments),
    /// Import older runs from the scheduler's history; harmless to repeat
    Backfill(backfill::Arguments),
    /// The process that the schedd plugin starts
    #[command(hide = true)]
    Courier {
        #[arg(long, value_name = "SUPERVISOR")]
        worker: Option<u32>,
    },
    /// Write man pages and shell completions, for a package
    #[command(hide = true)]
    Manuals { share: PathBuf },
}

pub fn main(
    Arguments {
        command,
        site,
        verbosity,
    }: Arguments,
) -> Result<()> {
    logging::to_standard_error(verbosity.or(LevelFilter::Info));
    let recorded = || Sites::find(&site, Reach::Ledgers);
    let served = || Sites::find(&site, Reach::SlurmdbdToo);
    match &command {
        Command::Check(format) => check::run(&site, *format),
        Command::Status(arguments) => status::run(&recorded()?, arguments),
        Command::Explain(arguments) => explain::run(&served()?, arguments),
        Command::Jobs(arguments) => jobs::run(&recorded()?, arguments),
        Command::Usage(arguments) => usage::run(&site, arguments),
        Command::Gpus(format) => served()?.each(*format, |site| gpus::run(site, *format)),
        Command::Nodes(format) => served()?.each(*format, |site| nodes::run(site, *format)),
        Command::GpuMap(arguments) => gpu_map::run(&site, arguments),
        Command::Link(arguments) => link::run(&site, arguments),
        Command::ExecuteConfig(arguments) => execute_config::run(arguments),
        Command::Reconcile(arguments) => {
            served()?.each_with_server(arguments.format, |site| reconcile::run(site, arguments))
        }
        Command::Retry(arguments) => retry::run(&recorded()?, arguments),
        Command::Resend(arguments) => {
            let sites = recorded()?;
            sites.each_with_server(arguments.format, |site| resend::run(site, arguments))?;
            arguments.filter.check_id_is_known(&sites)
        }
        Command::Forget(arguments) => {
            let sites = recorded()?;
            let is_known = arguments.filter.check_id_is_known(&sites);
            sites.each(arguments.format, |site| forget::run(site, arguments))?;
            is_known
        }
        Command::Rebind(arguments) => {
            recorded()?.each(arguments.format, |site| rebind::run(site, arguments))
        }
        Command::Backfill(arguments) => {
            served()?.each_with_server(arguments.format, |site| backfill::run(site, arguments))
        }
        Command::Courier { worker } => courier::main(*worker),
        Command::Manuals { share } => manuals::write(share),
    }
}
