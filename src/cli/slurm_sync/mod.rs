//! The `slurm-sync` program.

mod choice;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use clap::Parser;
use log::LevelFilter;

use self::choice::{Choice, choose_cluster, settings_for_saved_output};
use super::verbosity::Verbosity;
use crate::{
    cockpit,
    commands::{
        dry_run::DryRun,
        exit::{Exit, OrExit, Result},
        supervisor,
    },
    config::{self, Settings, file},
    hardware::Hardware,
    ledger::Topic,
    model::Source,
    scheduler::{self, Book, Intake, Runs, Scheduler},
    service::{
        self, Service,
        delivery::{Handover, Lock, Until},
    },
    slurm::{
        Cluster,
        intake::{Poller, Polling},
        roster::Roster,
        source::{Live, Saved, Slurm},
    },
    sys::{logging, state_dir},
};

/// The cluster of a saved output, for lack of a name.
const UNNAMED: &str = "unnamed";

/// Records every run of every Slurm job in ClusterCockpit
#[derive(Parser)]
#[command(name = "slurm-sync", version)]
pub struct Arguments {
    /// The configuration, as TOML or as the config.json of cc-slurm-adapter [default: /etc/ccsync/slurm-sync.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// ClusterCockpit's address; without one, runs are recorded but not sent
    #[arg(long)]
    url: Option<String>,
    /// The file with the API token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The cluster's name in ClusterCockpit [default: Slurm's ClusterName]. Where the configuration has several clusters, the only one to serve
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The map from GPU indices to the ids that the metrics have [default: the index is the id]
    #[arg(long, value_name = "FILE")]
    gpu_map: Option<PathBuf>,
    /// A ClusterCockpit cluster.json [default: the server's]
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Where the ledger is kept [default: /var/lib/ccsync]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The time between polls [default: 5]
    #[arg(long, value_name = "SECONDS", value_parser = config::poll_interval)]
    interval: Option<Duration>,
    /// Poll once, deliver, and end
    #[arg(long)]
    once: bool,
    /// Read the saved output of scontrol -d show job, or Slurm's JSON, in place of one poll; - is standard input
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Print each request as a line of JSON; use no server and no state
    #[arg(long)]
    dry_run: bool,
    /// For a child process: the one of several clusters that it serves
    #[arg(long, hide = true)]
    serve: Option<String>,
    #[command(flatten)]
    verbosity: Verbosity,
}

impl Arguments {
    /// Flags win over the file.
    fn settings(&self) -> anyhow::Result<Settings> {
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

pub fn main(arguments: Arguments) -> Result<()> {
    logging::to_standard_error(LevelFilter::Info);
    let settings = arguments.settings().or_exit(Exit::Config)?;
    log::set_max_level(settings.log_level);
    if arguments.serve.is_none() {
        for warning in settings.warnings() {
            log::warn!("{warning}");
        }
        let is_the_service = !arguments.once && !arguments.dry_run && arguments.input.is_none();
        if is_the_service && settings.slurm.is_from_the_adapter {
            config::public::write(&settings);
        }
    }
    match &arguments.input {
        Some(path) => from_saved_output(
            path,
            settings_for_saved_output(settings, &arguments)?,
            arguments.dry_run,
        ),
        None => match choose_cluster(settings, &arguments)? {
            Choice::One(settings) => from_slurm(settings, &arguments),
            Choice::Several(settings) => serve_several(&settings, &arguments),
        },
    }
}

fn serve_several(settings: &Settings, arguments: &Arguments) -> Result<()> {
    if !arguments.dry_run {
        check_files(settings).or_exit(Exit::Config)?;
        if !arguments.once {
            return supervisor::supervise(settings);
        }
    }
    let clusters = Vec::from_iter(Roster(settings).present());
    if clusters.is_empty() {
        return Err(Exit::Unavailable
            .saying("neither slurmdbd nor this machine's controller names a cluster"));
    }
    // The lines of a dry run must not get mixed.
    let side_by_side = if arguments.dry_run && arguments.once {
        1
    } else {
        clusters.len()
    };
    supervisor::each_once(&clusters, side_by_side)
}

fn show_polls(settings: &Settings, is_once: bool) -> Result<()> {
    let source = Source::Told(Cluster::new(settings).source()?);
    let mut dry_run = DryRun::new(settings, Some(source))?;
    let slurm = Live::as_an_onlooker(settings);
    if is_once {
        dry_run.show(|book| Poller::once(slurm, book))??;
        return Ok(());
    }
    let mut polling = Polling::new(Poller::new(slurm, settings, &dry_run.ledger)?, settings);
    loop {
        if let Err(cause) = dry_run.show(|book| polling.take_in(book))? {
            log::error!("{cause}");
        }
        polling.wait(&|| false);
    }
}

fn from_slurm(settings: Settings, arguments: &Arguments) -> Result<()> {
    if arguments.dry_run {
        return show_polls(&settings, arguments.once);
    }
    let cluster = Cluster::new(&settings);
    let mut service = open_service(settings)?;
    if arguments.once {
        let slurm = Live::new(&service.settings);
        let source = cluster.source().map(Source::Told);
        let polled = poll_and_deliver(&mut service, slurm, source);
        service::prune(&mut service.ledger, &service.settings)?;
        return polled;
    }
    service.stop_on_signals()?;
    Ok(service.run(Arc::new(cluster), || true)?)
}

/// It prunes nothing, because the runs of an old file are to be seen in the ledger afterwards.
fn from_saved_output(path: &Path, mut settings: Settings, is_dry_run: bool) -> Result<()> {
    let unreadable = || format!("cannot read {}", path.display());
    let input = Saved::open(path)
        .with_context(unreadable)
        .or_exit(Exit::NoInput)?;
    let saved = Saved::parse(input, &jiff::tz::TimeZone::system())
        .with_context(unreadable)
        .or_exit(Exit::BadData)?;
    for problem in &saved.problems {
        log::error!("{}, {problem}", path.display());
    }
    let unread = saved.problems.len();
    if settings.cluster.is_none() && settings.topology.is_none() {
        if !is_dry_run && settings.url.is_some() {
            return Err(
                Exit::Config.saying("a saved output does not name its cluster: give --cluster")
            );
        }
        settings.cluster = Some(UNNAMED.into());
    }
    if is_dry_run {
        DryRun::new(&settings, None)?.show(|book| Poller::once(saved, book))??;
    } else {
        let named = settings.cluster.clone();
        let mut service = open_service(settings)?;
        let assumed = service
            .settings
            .cluster
            .clone()
            .or(named)
            .unwrap_or(UNNAMED.into());
        poll_and_deliver(&mut service, saved, Ok(Source::Assumed(assumed)))?;
    }
    match unread {
        0 => Ok(()),
        count => Err(Exit::BadData.saying(format!(
            "{count} of the records in {} could not be read",
            path.display()
        ))),
    }
}

fn open_service(mut settings: Settings) -> Result<Service> {
    state_dir::become_its_user(&settings.state_dir).or_exit(Exit::Io)?;
    settings.cluster = Cluster::new(&settings).cluster_on_server()?;
    check_files(&settings).or_exit(Exit::Config)?;
    Ok(Service::open(settings)?)
}

/// A mistake is best told at the start, while somebody is looking.
fn check_files(settings: &Settings) -> anyhow::Result<()> {
    if let (Some(_), Some(token)) = (&settings.url, settings.token()) {
        token.read()?;
    }
    cockpit::tls::check_files(&settings.tls)?;
    for secret in settings.nats.secrets() {
        secret.read()?;
    }
    let hardware = Hardware::new(settings)?;
    let has_last_good_map = settings.state_dir.join(state_dir::LAST_GPU_MAP).exists();
    if has_last_good_map {
        Ok(())
    } else {
        hardware.map_health()
    }
}

fn poll(service: &mut Service, slurm: impl Slurm) -> scheduler::Result<()> {
    let time = Poller::once(
        slurm,
        &mut Book::new(&mut service.ledger, &service.settings),
    )?;
    Ok(service.ledger.note(Topic::Intake, time, None)?)
}

/// What the ledger has is delivered even if Slurm does not answer.
fn poll_and_deliver(
    service: &mut Service,
    slurm: impl Slurm,
    source: scheduler::Result<Source>,
) -> Result<()> {
    let polled = match source {
        Ok(source) => {
            service::admit(&mut service.ledger, source)?;
            poll(service, slurm)
        }
        Err(error) => Err(error),
    };
    if service.settings.server().is_none() {
        log::warn!("no URL is set, so runs are recorded but not sent");
    }
    Handover::new(&service.settings, Lock::Held, "")?
        .deliver(&mut service.ledger, Until::Finished)?;
    Ok(polled?)
}
