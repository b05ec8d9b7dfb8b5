//! The `ccsync courier` process: takes the spool into the ledger while the schedd lives.

use std::{env, os::unix::process::parent_id, thread, time::Duration};

use anyhow::{Context, Result};
use log::LevelFilter;

use crate::{
    cli::exit::{Exit, OrExit},
    config::knobs::Config,
    htcondor::{pool::Pool, supervisor, supervisor::Brief},
    ledger::Topic,
    service::{Reporter, Service},
    spool,
    sys::{files::DirectoryWatch, logging, process, state_dir, users},
};

/// How soon we notice that the schedd has ended, and delete a spool file that has gone quiet.
const TICK: Duration = Duration::from_secs(1);

/// The keeper, or with `keeper` its worker.
pub fn main(keeper: Option<u32>) -> Result<()> {
    process::shed_inheritance();
    let brief = Brief::receive()
        .inspect_err(|_| logging::to_standard_error(LevelFilter::Info))
        .or_exit(Exit::Usage)?;
    users::give_up_root(brief.uid).context("cannot give up root")?;
    env::set_current_dir("/")?;
    let config = Config::read(&brief.knobs);
    if let Some(file) = &config.log {
        let _ = logging::to_file(file, LevelFilter::Info);
    }
    let Some(keeper) = keeper else {
        supervisor::keep_worker(brief.schedd);
        return Ok(());
    };
    work(config, || {
        process::exists(brief.schedd) && parent_id() == keeper
    })?;
    if process::exists(brief.schedd) && parent_id() != keeper {
        return Err(supervisor::become_keeper()).context("cannot replace the courier's keeper");
    }
    Ok(())
}

fn work(config: Config, wanted: impl Fn() -> bool) -> Result<()> {
    let state_dir = config.settings.state_dir.clone();
    let mut service = Service::open(config.settings.clone())?;
    let spool_dir = state_dir.join(state_dir::SPOOL);
    let mut watch = state_dir::create_directory(&spool_dir)
        .and_then(|()| DirectoryWatch::new(&spool_dir))
        .inspect_err(|cause| {
            log::warn!(
                "cannot watch {}, so it is polled: {cause}",
                spool_dir.display()
            )
        })
        .ok();
    let mut reader = spool::Reader::new(&state_dir, true);
    let mut reporter = Reporter::new(Topic::Intake);
    service.start(|| Box::new(Pool::new(&config)))?;
    loop {
        // Asked first, so that the schedd's last words are still taken in.
        let goes_on = wanted() && !service.is_stopping();
        // A disk that is full for the plugin leaves us nothing to fail on, but costs facts all the same.
        let taken = reader
            .take_in(|facts| service.record(&facts))
            .and_then(|()| state_dir::check_room(&state_dir));
        service.report(&mut reporter, &taken)?;
        if !goes_on {
            return service.stop();
        }
        match &mut watch {
            Some(watch) if taken.is_ok() => watch.wait(TICK),
            _ => thread::sleep(TICK),
        }
    }
}
