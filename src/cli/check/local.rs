//! The checks on this machine.

use std::path::Path;

use anyhow::Context;

use super::Report;
use crate::{
    cli::site::{self, Configured, Site},
    command::Tools,
    condor::knobs::{KNOBS, Knobs},
    inventory::Machine,
    ledger::{Ledger, Topic},
    os, state, text,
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
            for unknown in
                knobs.keys().filter(|knob| knob.starts_with("CCSYNC_") && !KNOBS.contains(&knob.as_str()))
            {
                let remedy = text::nearest(unknown, KNOBS)
                    .map_or("remove it, unless another knob uses it".into(), |knob| {
                        format!("did you mean {knob}?")
                    });
                report.warn("configuration", format!("{unknown} is no knob of ccsync"), remedy);
            }
            if knobs.get("CCSYNC_APIKEY").is_some_and(|token| !token.is_empty()) {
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
                .attempt("configuration", site.clone().with_server(), "mend the configuration of slurm-sync")
                .unwrap_or(site)
        }
    };
    if !report.has_failed("configuration") {
        report.pass("configuration", format!("for {}", site.settings.origin.name()));
    }
    site
}

fn plugin(report: &mut Report, knobs: &Knobs) {
    let mut plugins = text::items(knobs.get("PLUGINS").map_or("", String::as_str));
    match plugins.find(|path| Path::new(path).file_name().is_some_and(|name| name == "libccsync.so")) {
        None => report.fail(
            "plugin",
            "libccsync.so is not in SCHEDD.PLUGINS",
            "add its full path there, then: condor_restart -daemon schedd",
        ),
        Some(path) if !Path::new(path).is_file() => {
            report.fail("plugin", format!("{path} does not exist"), "mend the path in SCHEDD.PLUGINS")
        }
        Some(_) => {}
    }
}

pub fn state_directory(report: &mut Report, site: &Site) {
    let (directory, user) = (&site.settings.state_dir, os::user_name(os::effective_uid()));
    let existing = state::nearest_existing(directory);
    let shown = directory.display();
    if site.settings.origin.is_condor() && os::effective_uid() == os::ROOT {
        return report.fail(
            "state",
            format!("{shown} belongs to root, and the schedd writes as condor"),
            format!("install -d -o condor -m 700 {shown}"),
        );
    }
    report.attempt("state", state::check_room(existing), "make room on that disk, or mount it for writing");
    if !os::may_write(existing) {
        report.fail(
            "state",
            format!("{user} cannot write to {}", existing.display()),
            format!("run this as root; {shown} must belong to the service's user"),
        );
    }
    report.attempt(
        "state",
        Ledger::open(directory),
        "restart the service, which sets a damaged ledger aside; a newer ledger needs the newer ccsync",
    );
    if !report.has_failed("state") {
        report.pass("state", format!("{shown}, as {user}"));
    }
}

pub fn service(report: &mut Report, site: &Site) {
    let (directory, is_plugin) = (&site.settings.state_dir, site.settings.origin.is_condor());
    match (state::is_locked(directory), is_plugin) {
        (true, true) => report.pass("plugin", "loaded, and its courier is running"),
        (true, false) => report.pass("service", "slurm-sync is running"),
        (false, true) if report.has_failed("plugin") => {}
        (false, true) => report.fail("plugin", "the schedd has not started the courier", "condor_restart -daemon schedd, which a reconfig does not replace; then see SchedLog and CcsyncLog"),
        // Before the first start that is as it should be.
        (false, false) if !directory.join(state::LEDGER).exists() => report.warn("service", "slurm-sync has not run yet", "systemctl enable --now slurm-sync"),
        (false, false) => report.fail("service", "slurm-sync is not running", "systemctl start slurm-sync; journalctl -u slurm-sync says why it ended"),
    }
    // The service may have other settings than those that we test, until it is restarted.
    let Ok(Some(ledger)) = Ledger::open(directory) else { return };
    if let Ok(Some(problem)) = ledger.problem(Topic::Delivery) {
        report.warn(
            "service",
            format!("its last delivery failed: {problem}"),
            "if the checks below pass, it recovers within seconds, or needs a restart to get new settings",
        );
    }
    if let Some(counts) = ledger.counts().ok().filter(|counts| counts.refused > 0) {
        report.warn(
            "service",
            format!("the server has refused {} runs", counts.refused),
            "ccsync status says why; ccsync retry sends them again",
        );
    }
}

/// Until the first start, no state directory tells who the service will be, and root can read
/// what the unit's user cannot.
pub fn become_the_units_user(report: &mut Report, site: &Site, arguments: &site::Arguments) -> Option<()> {
    let has_run = site.settings.state_dir.join(state::LEDGER).exists();
    if has_run || os::effective_uid() != os::ROOT || site.settings.origin.is_condor() {
        return Some(());
    }
    let tools = Tools::default();
    // Without systemd or the unit there is nobody else to test as.
    let user = tools.run("systemctl", &["show", "--property=User", "--value", "slurm-sync.service"]);
    let Some(user) = user.as_deref().ok().map(str::trim).filter(|user| !user.is_empty()) else {
        return Some(());
    };
    let switch = || anyhow::Ok(os::give_up_root(tools.run("id", &["-u", "--", user])?.trim().parse()?)?);
    report.attempt(
        "service",
        switch().with_context(|| format!("cannot become {user}, the user of slurm-sync.service")),
        "set User= to Slurm's SlurmUser with: systemctl edit slurm-sync",
    )?;
    report.attempt("configuration", Site::read(arguments), &format!("let {user} read it")).map(drop)
}

pub fn scheduler(report: &mut Report, site: &Site) -> Option<Vec<Machine>> {
    let mut scheduler = site.scheduler();
    let remedy = format!(
        "the scheduler must be up, and its commands must work for {}",
        os::user_name(os::effective_uid())
    );
    let queue = report.attempt("scheduler", scheduler.queue(), &remedy)?;
    let machines = report.attempt("scheduler", scheduler.machines(), &remedy)?;
    report.pass("scheduler", format!("hosts: {}, jobs on them: {}", machines.len(), queue.on_nodes.len()));
    if let Err(cause) = scheduler.check_history() {
        report.warn(
            "history",
            format!("{cause:#}"),
            "without a history, a run that ends while the service is down for long cannot be recovered",
        );
    }
    Some(machines)
}
