//! The `slurm-sync` program.

mod arguments;
mod choice;
mod dry_run;
mod supervisor;

use std::{path::Path, sync::Arc};

use anyhow::Context;
use base::{
    config::{self, Settings},
    exit::{Exit, OrExit, Result},
    model::Source,
    sys::{logging, state_dir},
};
use cockpit::hardware::Hardware;
use ledger::{
    Topic,
    scheduler::{self, Intake, RunRecorder, Runs, Scheduler},
};
use log::LevelFilter;
use service::{
    Service,
    delivery::{Handover, Lock, Until},
};
use slurm::{
    Cluster,
    intake::{Poller, Polling},
    roster::Roster,
    source::{Live, Saved, Slurm},
};

pub use self::arguments::Arguments;
use self::{
    choice::{Choice, choose_cluster, settings_for_saved_output},
    dry_run::DryRun,
};

/// The cluster of a saved output, for lack of a name.
const UNNAMED: &str = "unnamed";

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
        dry_run.show(|recorder| Poller::once(slurm, recorder))??;
        return Ok(());
    }
    let mut polling = Polling::new(Poller::new(slurm, settings, &dry_run.ledger)?, settings);
    loop {
        if let Err(cause) = dry_run.show(|recorder| polling.take_in(recorder))? {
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
        DryRun::new(&settings, None)?.show(|recorder| Poller::once(saved, recorder))??;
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
        &mut RunRecorder::new(&mut service.ledger, &service.settings),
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
