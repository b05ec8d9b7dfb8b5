//! `ccsync check`: everything between the scheduler and a job page with metrics, in that order.

mod local;
mod matching;
mod report;
mod server;
mod service;
mod unit;

use anyhow::{Result, bail};

use super::site::{self};
use crate::{
    cli::{
        ccsync::{
            check::{report::Report, unit::Unit},
            output::Format,
            site::Site,
        },
        exit::Exit,
    },
    hardware::Hardware,
    sys::state_dir,
};

fn examine(report: &mut Report, arguments: &site::Arguments) -> Option<()> {
    let site = Site::read(arguments);
    let mend = match site.as_ref().map_err(Exit::of) {
        Err(Exit::Usage) => "ccsync check --scheduler htcondor; ccsync check --scheduler slurm",
        _ => "mend the configuration; the manual's settings.md lists every setting",
    };
    let site = report.attempt("configuration", site, mend)?;
    let site = local::configuration(report, site);
    let settings = &site.settings;
    // With other settings than the usual ones, it is not the unit that we are asked about.
    let is_of_unit =
        !settings.origin.is_condor() && arguments.config.is_none() && arguments.state_dir.is_none();
    // Without D-Bus, systemd answers only root.
    let unit = is_of_unit.then(Unit::ask).flatten();
    report.attempt(
        "state",
        state_dir::become_its_user(&settings.state_dir),
        "run this as root",
    )?;
    service::state_directory(report, settings)?;
    unit.map_or(Some(()), |unit| unit.examine(report, settings))?;
    service::is_running(report, settings);
    service::is_working(report, settings);
    service::metrics_file(report, settings);
    let machines = local::scheduler(report, &site);
    let hardware = report.attempt(
        "topology",
        Hardware::new(&site.settings),
        "mend the file, or unset topology to use the server's",
    )?;
    report.attempt(
        "gpu-map",
        hardware.map_health(),
        "mend the file, or write a new one with ccsync gpu-map",
    );
    let topology = server::examine(report, site.settings.server.as_ref()?)?;
    let mut machines = machines?;
    machines.retain(|machine| !site.settings.ignore.covers_host(&machine.host));
    matching::hosts(report, &machines, &topology);
    if !report.has_failed("gpu-map") {
        matching::gpus(report, &machines, &topology, &hardware);
    }
    matching::processors(
        report,
        &machines,
        hardware.topology.as_ref().unwrap_or(&topology),
    );
    Some(())
}

pub fn run(arguments: &site::Arguments, format: Format) -> Result<()> {
    let mut report = Report::default();
    let is_complete = examine(&mut report, arguments).is_some();
    report.print(format)?;
    match report.failures().count() {
        0 => Ok(()),
        count => bail!(Exit::Unhealthy.saying(format!(
            "failed checks: {count}{}",
            if is_complete {
                ""
            } else {
                "; further checks depend on them"
            }
        ))),
    }
}
