//! `ccsync courier`, which the plugin starts: the service for HTCondor, and its supervisor.

use std::{env, os::unix::process::parent_id, sync::Arc};

use anyhow::Context;
use base::{
    VERSION,
    config::{Settings, knobs, schema},
    exit::{Exit, OrExit, Result},
    launch::Launch,
    sys::{logging, process, users},
};
use cockpit::hardware::gpu_map::GpuMap;
use htcondor::{Schedd, supervisor};
use service::Service;

/// The supervisor, or with the supervisor's process id its worker.
pub fn main(supervisor: Option<u32>) -> Result<()> {
    process::shed_inheritance();
    let Ok(launch) = Launch::from_standard_input() else {
        return Err(Exit::Usage.saying("this command is for the schedd plugin to start"));
    };
    users::give_up_root(launch.uid)
        .context("cannot give up root")
        .or_exit(Exit::Io)?;
    env::set_current_dir("/")?;
    let reading = knobs::read(&launch.knobs);
    let settings = reading.settings.clone();
    if let Some(file) = &settings.htcondor.log {
        logging::to_file(file, settings.log_level);
    }
    let Some(supervisor) = supervisor else {
        supervisor::supervise(launch.schedd);
        return Ok(());
    };
    if launch.version != VERSION {
        return Err(Exit::TryLater.saying("the schedd has the plugin of another version of ccsync, so its runs wait in the spool; run: condor_restart -daemon schedd"));
    }
    log_wrong_files(&settings);
    let service = Service::open(settings)?;
    service.stop_on_signals()?;
    let schedd_lives = || process::exists(launch.schedd);
    let is_orphan = || parent_id() != supervisor;
    service.run(Arc::new(Schedd::new(launch.knobs, reading)), || {
        schedd_lives() && !is_orphan()
    })?;
    if schedd_lives() && is_orphan() {
        let cause = supervisor::become_supervisor();
        return Err(Exit::Io.saying(format!("cannot replace the courier's supervisor: {cause}")));
    }
    Ok(())
}

/// The plugin names wrong knobs, but must not read the files that they name.
fn log_wrong_files(settings: &Settings) {
    if let Some(server) = settings.server() {
        if let Err(cause) = server.token.read() {
            log::error!("{}: {cause:#}", schema::TOKEN_FILE_KNOB);
        }
        if let Err(cause) = cockpit::tls::check_files(&server.tls) {
            log::error!(
                "{} or the client certificate: {cause:#}",
                schema::CA_FILE_KNOB
            );
        }
    }
    if let Some(file) = &settings.gpu_map
        && let Err(cause) = GpuMap::read(file)
    {
        log::error!("{}: {cause:#}", schema::GPU_MAP_KNOB);
    }
}
