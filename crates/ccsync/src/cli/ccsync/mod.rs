//! The `ccsync` program.

mod courier;
mod manuals;
mod render;

use std::{fs, path::PathBuf};

use anyhow::Context;
use base::{
    exit::{Exit, OrExit, Result},
    sys::logging,
};
use clap::{Args, Parser, Subcommand};
use log::LevelFilter;
use reports::{
    jobs::{Extent, Line},
    page,
    usage::{Hours, Resource},
};

use self::render::Format;
use super::verbosity::Verbosity;
use crate::commands::{
    Answer, Report, backfill, backup, check, cockpit_config, cockpit_init, erase, execute_config,
    explain,
    filter::Filter,
    forget, gpu_map, gpus, jobs, link, migrate, nodes, notify, rebind, reconcile, resend, retire,
    retry, running, scrub,
    site::{self, Site},
    sites::{Reach, Sites},
    statements, status, usage, whole_site,
};

/// Sets up, checks and repairs the recording of HTCondor and Slurm jobs in ClusterCockpit, and reports on their usage
#[derive(Parser)]
#[command(name = "ccsync", version, after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    site: site::Arguments,
    #[command(flatten)]
    verbosity: Verbosity,
}

const AFTER_HELP: &str = "\
A run is one stay of a job on its nodes, so a requeued job has several. The ledger is ccsync's database of runs.
The service is slurm-sync, or for HTCondor the courier that the schedd's plugin starts.

Exit codes: 0 all is well, 1 something is wrong and the output says what, 64 to 78 as in sysexits.h.
The packages install the manual as /usr/share/doc/ccsync/README.md.";

#[derive(Args)]
#[group(skip)]
struct Formatted<T: Args> {
    #[command(flatten)]
    arguments: T,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
#[group(skip)]
struct ListFormat {
    /// Print CSV instead of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    other: Format,
}

#[derive(Args)]
#[group(skip)]
struct Summed {
    #[command(flatten)]
    arguments: usage::Arguments,
    /// Also write a page with charts of use and waste, which needs no other file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    format: ListFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Test every step from the scheduler to ClusterCockpit, and say how to fix each problem
    Check(Format),
    /// Show whether the service is running, which runs wait to be sent, and which runs ClusterCockpit has refused
    Status {
        /// Print Prometheus metrics instead, and exit 0
        #[arg(long, conflicts_with = "json")]
        prometheus: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Say how a job ended and how well it ran, why it is not in ClusterCockpit or has no plots, and how to fix that
    Explain(Formatted<explain::Arguments>),
    /// List the recorded runs, with their id in ClusterCockpit and whether they have been sent
    Jobs {
        #[command(flatten)]
        filter: Filter,
        /// Sum the runs up, such as those of an array or a DAG that --id names
        #[arg(long, conflicts_with_all = ["csv", "site"])]
        summary: bool,
        #[command(flatten)]
        whole_site: whole_site::Flag,
        #[command(flatten)]
        format: ListFormat,
    },
    /// Report core-hours, GPU-hours and waits by user, project, partition, host, GPU model, size, month and more
    Usage {
        /// Show how much of the cores and GPUs was down, free, allocated but idle, and used
        #[arg(long, conflicts_with_all = ["by", "user", "project", "partition", "site", "total"])]
        fullness: bool,
        #[command(flatten)]
        summed: Summed,
    },
    /// Write a month's statement for each project into a directory, as HTML and CSV
    Statements(Formatted<statements::Arguments>),
    /// Rank who has left how much of their GPUs, cores and memory idle
    Waste {
        /// What to rank by
        #[arg(long, default_value = "gpu", ignore_case = true, value_parser = usage::one_of::<Resource>())]
        of: Resource,
        /// List the running jobs that are idle now, in the whole cluster; this needs watch_token_file
        #[arg(long, conflicts_with_all = ["month", "quarter", "since", "until", "ledger", "site", "html", "by", "total"])]
        running: bool,
        #[command(flatten)]
        summed: Summed,
    },
    /// Show the mails that are due about idle jobs, statements and digests, and send them with --yes
    Notify(Formatted<notify::Arguments>),
    /// Show which run holds which GPU, and which GPUs are free
    Gpus(Format),
    /// Show free and total CPUs, GPUs and memory by partition and node
    Nodes(Format),
    /// Write the map from the scheduler's GPUs to the ids that the metrics have
    GpuMap(gpu_map::Arguments),
    /// Set up a private ClusterCockpit in a new directory, with its own keys, TLS and tokens
    CockpitInit(Formatted<cockpit_init::Arguments>),
    /// Describe the nodes in ClusterCockpit's cluster.json, and write matching settings for cc-metric-collector and the web pages
    CockpitConfig(Formatted<cockpit_config::Arguments>),
    /// Slurm only: convert the configuration of cc-slurm-adapter to that of slurm-sync
    Migrate(Formatted<migrate::Arguments>),
    /// Print a job's address in ClusterCockpit; for any user
    Link(Formatted<link::Arguments>),
    /// HTCondor only: write the configuration with which this execute node pins jobs, and tells ccsync each job's CPUs and GPUs
    ExecuteConfig(execute_config::Arguments),
    /// Compare ClusterCockpit, the ledger and the scheduler, and repair what differs
    Reconcile(Formatted<reconcile::Arguments>),
    /// Send the runs again that ClusterCockpit has refused, after you have fixed the cause
    Retry(Formatted<retry::Arguments>),
    /// Replace wrong records in ClusterCockpit, for instance after you have fixed the GPU map
    Resend(Formatted<resend::Arguments>),
    /// Remove runs from the ledger and its reports; ClusterCockpit keeps its records
    Forget(Formatted<forget::Arguments>),
    /// Mask the secrets in recorded scripts and arguments, or drop them, in the ledger and on the server
    Scrub(Formatted<scrub::Arguments>),
    /// Remove the user that --user names from the ledger and the server, and keep the projects' hours
    Erase(Formatted<erase::Arguments>),
    /// Write a private copy of the ledger, also while the service runs
    Backup(Formatted<backup::Arguments>),
    /// Tell the ledger that its scheduler has a new name
    Rebind(Formatted<rebind::Arguments>),
    /// Import older runs from the scheduler's history; harmless to repeat
    Backfill(Formatted<backfill::Arguments>),
    /// Before you remove ccsync: end the records of running jobs, which would otherwise stay running in ClusterCockpit
    Retire(Formatted<retire::Arguments>),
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

impl<T: Args> Formatted<T> {
    fn show_each<R: Report>(
        &self,
        sites: &Sites,
        command: fn(&Site, &T) -> Result<Answer<R>>,
    ) -> Result<()> {
        self.format
            .show_each(sites, |site| command(site, &self.arguments))
    }

    /// The same for a command that talks to the server.
    fn show_each_with_server<R: Report>(
        &self,
        sites: &Sites,
        command: fn(&Site, &T) -> Result<Answer<R>>,
    ) -> Result<()> {
        self.format.show_each(sites, |site| {
            command(&site.clone().with_server()?, &self.arguments)
        })
    }
}

fn show_lines(
    lines: &mut dyn Iterator<Item = Line>,
    extent: Extent,
    format: &ListFormat,
) -> Result<()> {
    if format.other.json {
        render::json_list(lines)
    } else if format.csv {
        render::csv(
            reports::jobs::csv_header(),
            lines.map(|line| line.csv_cells()),
        )
    } else {
        render::table(
            reports::jobs::header(extent),
            lines.map(|line| line.cells(extent)),
        )
    }
}

fn show_hours(hours: &Hours, format: &ListFormat) -> Result<()> {
    if format.other.json {
        render::json_list(hours.json())
    } else if format.csv {
        let (header, rows) = hours.csv();
        render::csv(header, rows)
    } else {
        let (header, rows) = hours.table();
        render::table(header, rows)
    }
}

fn show_notices(
    sites: &Sites,
    site: &site::Arguments,
    command: &Formatted<notify::Arguments>,
) -> Result<()> {
    command.format.show_each(sites, |one| {
        let is_first = one.settings.state_dir == sites.all[0].settings.state_dir;
        notify::run(
            &one.clone().with_server()?,
            &command.arguments,
            is_first && site.cluster.is_none(),
        )
    })
}

#[derive(Clone, Copy)]
enum Shown {
    Hours,
    Fullness,
    Waste(Resource),
}

fn show_running(sites: &Sites, summed: &Summed) -> Result<()> {
    let report = running::run(sites, &summed.arguments.choice())?;
    if summed.format.csv || summed.format.other.json {
        report
            .unmeasured()
            .iter()
            .for_each(|sentence| log::warn!("{sentence}"));
    }
    if summed.format.csv {
        return render::whole_csv(report.csv());
    }
    summed.format.other.show(Answer::well(report))
}

/// With `waste_of`, it shows the waste and otherwise the usage.
fn show_sums(site: &site::Arguments, summed: &Summed, shown: Shown) -> Result<()> {
    let waste_of = match shown {
        Shown::Waste(resource) => Some(resource),
        Shown::Hours | Shown::Fullness => None,
    };
    let survey = usage::survey(site, &summed.arguments, waste_of, summed.html.is_some())?;
    // Only now, so that a failure leaves an earlier page as it is.
    if let Some(path) = &summed.html {
        let written = fs::write(path, page::html(&survey).or_exit(Exit::Io)?);
        written
            .with_context(|| format!("cannot write {}", path.display()))
            .or_exit(Exit::Io)?;
    }
    let format = summed.format.other;
    match (shown, summed.format.csv) {
        (Shown::Hours, _) => show_hours(&survey.usage(), &summed.format),
        (Shown::Fullness, false) => format.show(Answer::well(survey.fullness())),
        (Shown::Fullness, true) => render::whole_csv(survey.fullness().csv()),
        (Shown::Waste(_), false) => format.show(Answer::well(survey.waste())),
        (Shown::Waste(_), true) => render::whole_csv(survey.waste().csv()),
    }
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
    let as_text = Format::default();
    match &command {
        Command::Check(format) => match check::find_sites(&site)? {
            Ok(sites) => format.show_each(&sites, |one| Ok(check::run(one, &site))),
            Err(answer) => format.show(answer),
        },
        Command::Status {
            prometheus: true, ..
        } => as_text.show(status::for_prometheus(&recorded()?)?),
        Command::Status { format, .. } => format.show_each(&recorded()?, status::run),
        Command::Explain(explain) => explain
            .format
            .show(explain::run(&site, &explain.arguments)?),
        Command::Jobs {
            filter,
            summary: true,
            format,
            ..
        } => format.other.show(jobs::summary(&recorded()?, filter)?),
        Command::Jobs {
            filter,
            format,
            whole_site,
            ..
        } => {
            let show =
                |lines: &mut dyn Iterator<Item = Line>, extent| show_lines(lines, extent, format);
            match &whole_site.cluster {
                Some(cluster) => jobs::with_lines_of_the_site(&site, cluster, filter, show),
                None => jobs::with_lines(&recorded()?, filter, show),
            }
        }
        Command::Usage {
            fullness: true,
            summed,
        } => show_sums(&site, summed, Shown::Fullness),
        Command::Usage { summed, .. } => show_sums(&site, summed, Shown::Hours),
        Command::Statements(command) => command
            .format
            .show(statements::run(&site, &command.arguments)?),
        Command::Waste {
            running: true,
            summed,
            ..
        } => show_running(&recorded()?, summed),
        Command::Notify(command) => show_notices(&recorded()?, &site, command),
        Command::Waste { of, summed, .. } => show_sums(&site, summed, Shown::Waste(*of)),
        Command::Gpus(format) => format.show_each(&served()?, gpus::run),
        Command::Nodes(format) => format.show_each(&served()?, nodes::run),
        Command::GpuMap(arguments) => as_text.show(gpu_map::run(&site, arguments)?),
        Command::CockpitConfig(command) if command.arguments.probe => {
            as_text.show(cockpit_config::probe_script())
        }
        Command::CockpitConfig(command) => command
            .format
            .show(cockpit_config::run(&site, &command.arguments)?),
        Command::Migrate(command) => command
            .format
            .show(migrate::run(&site, &command.arguments)?),
        Command::Retire(command) => command.show_each_with_server(&recorded()?, retire::run),
        Command::Link(link) => link.format.show(link::run(&site, &link.arguments)?),
        Command::ExecuteConfig(arguments) => as_text.show(execute_config::run(arguments)?),
        Command::Reconcile(command) => command.show_each_with_server(&served()?, reconcile::run),
        Command::Retry(command) => {
            let sites = recorded()?;
            retry::check_id_is_refused(&sites, &command.arguments)?;
            command.show_each_with_server(&sites, retry::run)
        }
        Command::Resend(command) => {
            let sites = recorded()?;
            command.show_each_with_server(&sites, resend::run)?;
            command.arguments.filter.check_id_is_known(&sites)
        }
        Command::Forget(command) => {
            let sites = recorded()?;
            let is_known = command.arguments.filter.check_id_is_known(&sites);
            command.show_each(&sites, forget::run).and(is_known)
        }
        Command::Scrub(command) => command.show_each_with_server(&recorded()?, scrub::run),
        Command::Erase(command) => command.show_each_with_server(&recorded()?, erase::run),
        Command::Backup(command) => command.format.show(backup::run(&site, &command.arguments)?),
        Command::CockpitInit(command) => {
            command.format.show(cockpit_init::run(&command.arguments)?)
        }
        Command::Rebind(command) => command.show_each(&recorded()?, rebind::run),
        Command::Backfill(command) => command.show_each_with_server(&served()?, backfill::run),
        Command::Courier { worker } => courier::main(*worker),
        Command::Manuals { share } => manuals::write(share),
    }
}
