//! The checks of the configuration and the scheduler.

use std::path::Path;

use crate::{
    cli::ccsync::{
        check::Report,
        site::{Configured, Site},
    },
    config::knobs::{KNOBS, Knobs},
    model::Machine,
    slurm::tools::controller::Controller,
    sys::{text, users},
};

/// Returns the site with its server, if that can be had.
pub fn configuration(report: &mut Report, site: Site) -> Site {
    let site = match &site.configured {
        Configured::Condor(config, knobs) => {
            for problem in &config.problems {
                report.fail(
                    "configuration",
                    problem,
                    "set it in HTCondor's config.d, then: condor_restart -daemon schedd",
                );
            }
            for unknown in knobs
                .keys()
                .filter(|knob| knob.starts_with("CCSYNC_") && !KNOBS.contains(&knob.as_str()))
            {
                let remedy = text::nearest(unknown, KNOBS)
                    .map_or("remove it, unless another knob uses it".into(), |knob| {
                        format!("did you mean {knob}?")
                    });
                report.warn(
                    "configuration",
                    format!("{unknown} is no knob of ccsync"),
                    remedy,
                );
            }
            if knobs
                .get("CCSYNC_APIKEY")
                .is_some_and(|token| !token.is_empty())
            {
                report.warn(
                    "configuration",
                    "every user can read CCSYNC_APIKEY with condor_config_val",
                    "move the token into a file, and set CCSYNC_APIKEY_FILE",
                );
            }
            plugin(report, knobs);
            site
        }
        Configured::Slurm(config) => {
            if config.url.is_none() {
                report.fail(
                    "configuration",
                    "no url is set, so runs are recorded but not sent",
                    "set url and token_file, then restart slurm-sync",
                );
            }
            report
                .attempt(
                    "configuration",
                    site.clone().with_server(),
                    "mend the configuration of slurm-sync",
                )
                .unwrap_or(site)
        }
    };
    if !report.has_failed("configuration") {
        report.pass(
            "configuration",
            format!("for {}", site.settings.origin.name()),
        );
    }
    site
}

fn plugin(report: &mut Report, knobs: &Knobs) {
    let mut plugins = text::items(knobs.get("PLUGINS").map_or("", String::as_str));
    match plugins.find(|path| {
        Path::new(path)
            .file_name()
            .is_some_and(|name| name == "libccsync.so")
    }) {
        None => report.fail(
            "plugin",
            "libccsync.so is not in SCHEDD.PLUGINS",
            "add its full path there, then: condor_restart -daemon schedd",
        ),
        Some(path) if !Path::new(path).is_file() => report.fail(
            "plugin",
            format!("{path} does not exist"),
            "mend the path in SCHEDD.PLUGINS",
        ),
        Some(_) => {}
    }
}

pub fn scheduler(report: &mut Report, site: &Site) -> Option<Vec<Machine>> {
    let mut scheduler = site.scheduler();
    let remedy = format!(
        "the scheduler must be up, and its commands must work for {}",
        users::own_name()
    );
    let queue = report.attempt("scheduler", scheduler.queue(), &remedy)?;
    let machines = report.attempt("scheduler", scheduler.machines(), &remedy)?;
    report.pass(
        "scheduler",
        format!(
            "hosts: {}, jobs on them: {}",
            machines.len(),
            queue.on_nodes.len()
        ),
    );
    let history = scheduler.check_history();
    let lost = "or a run that ends while the service is down for long cannot be recovered";
    match (&site.configured, history) {
        (Configured::Condor(..), Err(cause)) => {
            report.warn("history", format!("{cause:#}"), format!("set both, {lost}"))
        }
        (Configured::Condor(_, knobs), _)
            if knobs.get("JOB_EPOCH_HISTORY").is_none_or(String::is_empty) =>
        {
            report.warn(
                "history",
                "it has only each job's last run, so an earlier one cannot be recovered",
                "set JOB_EPOCH_HISTORY = $(SPOOL)/epoch_history",
            );
        }
        (Configured::Slurm(_), Err(cause)) => report.warn(
            "history",
            format!("{cause:#}"),
            format!("set up slurmdbd, {lost}"),
        ),
        _ => {}
    }
    if let Configured::Slurm(config) = &site.configured
        && let Ok(Controller { min_job_age, .. }) = Controller::ask(&site.settings.tools)
        && (1..2 * config.interval.as_secs()).contains(&min_job_age)
    {
        report.warn(
            "scheduler",
            format!(
                "Slurm forgets a job after {min_job_age} s, so a poll every {} s can miss it",
                config.interval.as_secs()
            ),
            "set interval to well below MinJobAge",
        );
    }
    Some(machines)
}
