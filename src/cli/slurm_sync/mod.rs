//! The `slurm-sync` program.

use log::LevelFilter;
mod dry_run;

use std::{
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use clap::Parser;
use sd_notify::NotifyState;

use crate::{
    cli::{
        exit::{Exit, OrExit},
        slurm_sync::dry_run::Printer,
    },
    cockpit::{
        Api,
        sender::{Courier, Pass},
        {self},
    },
    config::{Token, settings::Settings, toml_file, toml_file::Config},
    hardware::{Hardware, topology::Topology},
    ledger::{Ledger, Topic},
    service::{
        Reporter, Service, {self},
    },
    slurm::{
        cluster::Cluster,
        live::Live,
        poll::{Poller, Source},
        saved::Saved,
        tools::controller::Controller,
    },
    sys::{logging, state_dir, time},
};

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
    /// The cluster's name in ClusterCockpit [default: Slurm's ClusterName]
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
    #[arg(long, value_name = "SECONDS", value_parser = toml_file::poll_interval)]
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
}

impl Arguments {
    fn configuration(&self) -> Result<Config> {
        let mut config = Config::load(self.config.as_deref())?;
        let settings = &mut config.settings;
        settings.gpu_map = self.gpu_map.clone().or(settings.gpu_map.take());
        settings.topology = self.topology.clone().or(settings.topology.take());
        settings.state_dir = self
            .state_dir
            .clone()
            .unwrap_or_else(|| settings.state_dir.clone());
        Ok(Config {
            url: self
                .url
                .as_deref()
                .map(cockpit::base_url)
                .transpose()
                .context("--url")?
                .or(config.url),
            token: self.token_file.clone().map(Token::File).or(config.token),
            cluster: self
                .cluster
                .as_ref()
                .map(|name| name.trim().to_owned())
                .or(config.cluster),
            interval: self.interval.unwrap_or(config.interval),
            ..config
        })
    }

    /// The name for a cluster that was given none.
    fn cluster_name(&self, settings: &Settings) -> Result<String> {
        match (&settings.topology, &self.input) {
            (Some(path), _) => Ok(Topology::read(path)?.cluster),
            (None, Some(_)) if self.dry_run => Ok("unnamed".into()),
            (None, Some(_)) => bail!("a saved output does not name its cluster: give --cluster"),
            (None, None) => Controller::ask(&settings.tools)
                .map(|controller| controller.cluster)
                .or_exit(Exit::Unavailable),
        }
    }
}

pub fn main(arguments: Arguments) -> Result<()> {
    logging::to_standard_error(LevelFilter::Info);
    let config = arguments.configuration().or_exit(Exit::Config)?;
    let Some(path) = &arguments.input else {
        return work(&arguments, &mut Live::new(&config), config);
    };
    let mut saved = Saved::read(path)?;
    saved
        .problems
        .iter()
        .for_each(|problem| log::error!("{problem}"));
    work(&arguments, &mut saved, config)?;
    match saved.problems.len() {
        0 => Ok(()),
        count => Err(Exit::BadData.saying(format!(
            "{count} of the records in {} could not be read",
            path.display()
        ))),
    }
}

fn work(arguments: &Arguments, source: &mut impl Source, config: Config) -> Result<()> {
    let once = arguments.once || arguments.input.is_some();
    if arguments.dry_run {
        let cluster = config
            .cluster
            .clone()
            .map_or_else(|| arguments.cluster_name(&config.settings), Ok)
            .or_exit(Exit::Config)?;
        return rehearse(source, config, cluster, once);
    }
    state_dir::become_its_user(&config.settings.state_dir)?;
    let config = config
        .with_server(|settings| arguments.cluster_name(settings))
        .or_exit(Exit::Config)?;
    check_files(&config.settings).or_exit(Exit::Config)?;
    let service = Service::open(config.settings.clone())?;
    let poller = Poller::new(config.rules.clone(), &service.ledger)?;
    // The runs of an old file are to be seen in the ledger afterwards.
    let prunes = arguments.input.is_none();
    if once {
        poll_once(service, poller.impatient(), source, prunes)
    } else {
        serve(service, poller, source, &config)
    }
}

/// A mistake is best told at the start, while somebody is looking.
fn check_files(settings: &Settings) -> Result<()> {
    if let Some(server) = &settings.server {
        server.token.read()?;
        server
            .ca_file
            .as_deref()
            .map(cockpit::read_certificates)
            .transpose()?;
    }
    let has_last_good_map = settings.state_dir.join(state_dir::LAST_GPU_MAP).exists();
    Hardware::new(settings)?.map_health().or_else(|problem| {
        if has_last_good_map {
            Ok(())
        } else {
            Err(problem)
        }
    })
}

fn rehearse(source: &mut impl Source, config: Config, cluster: String, once: bool) -> Result<()> {
    let hardware = Hardware::new(&config.settings)
        .and_then(|hardware| hardware.map_health().map(|()| hardware))
        .or_exit(Exit::Config)?;
    let mut courier = Courier::new(
        Api::new(Printer, cluster),
        hardware,
        config.settings.tag_runs,
    )
    .without_the_servers_topology();
    let mut ledger = Ledger::in_memory()?;
    let mut poller = Poller::new(config.rules, &ledger)?;
    loop {
        let mut output_ended = false;
        let polled = poller.poll(source, |facts| {
            ledger.record(&config.settings, facts, time::now())?;
            while !output_ended {
                match courier.pass(&mut ledger, time::now(), || true)? {
                    Pass::Idle => break,
                    pass => output_ended = matches!(pass, Pass::Interrupted { .. }),
                }
            }
            Ok(())
        });
        if once || output_ended {
            return polled.map(drop).or_exit(Exit::Unavailable);
        }
        polled.err().inspect(|cause| log::error!("{cause:#}"));
        thread::sleep(config.interval);
    }
}

fn poll_once(
    mut service: Service,
    mut poller: Poller,
    source: &mut impl Source,
    prunes: bool,
) -> Result<()> {
    let polled = poller.poll(source, |facts| service.record(facts).or_exit(Exit::Io));
    if let Ok(time) = polled {
        service.ledger.note(Topic::Intake, time, None)?;
    }
    match service::courier(&service.settings)? {
        Some(mut courier) => service::deliver_now(&mut courier, &mut service.ledger)?,
        None => log::warn!("no URL is set, so runs are recorded but not sent"),
    }
    if prunes {
        service::prune(&mut service.ledger, &service.settings)?;
    }
    polled.map(drop).or_exit(Exit::Unavailable)
}

fn serve(
    mut service: Service,
    mut poller: Poller,
    source: &mut impl Source,
    config: &Config,
) -> Result<()> {
    let mut reporter = Reporter::new(Topic::Intake);
    service.start(|| Box::new(Cluster::new(config)))?;
    // `systemctl start` waits for this, and so fails if a setting is wrong.
    sd_notify::notify(&[NotifyState::Ready]).context("cannot tell systemd of the start")?;
    while !service.is_stopping() {
        let began = Instant::now();
        match poller.poll(source, |facts| service.record(facts)) {
            Err(_) if service.is_stopping() => {}
            Err(hidden) if Exit::of(&hidden) == Exit::NoPermission => {
                service.report(&mut reporter, &Err(anyhow::anyhow!("{hidden:#}")))?;
                return Err(hidden);
            }
            polled => service.report(&mut reporter, &polled.map(drop))?,
        }
        // However slow a poll was, the controller gets a rest.
        let next = (began + config.interval).max(Instant::now() + config.interval / 2);
        while !service.is_stopping() && Instant::now() < next {
            thread::sleep((next - Instant::now()).min(Duration::from_millis(250)));
        }
    }
    service.stop()
}
