//! The checks of the service and its files.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use crate::{
    cli::ccsync::check::Report,
    config::settings::Settings,
    ledger::{Ledger, Topic},
    sys::{files, state_dir, text::counted, users},
};

/// `None` if the directory is another user's, so that nothing in it can be seen.
pub fn state_directory(report: &mut Report, settings: &Settings) -> Option<()> {
    let (directory, uid) = (&settings.state_dir, users::effective_uid());
    let (existing, shown, user) = (
        files::nearest_existing(directory),
        directory.display(),
        users::name_of(uid),
    );
    if !files::may_write(existing) && users::controlling_uid(directory) != uid {
        report.fail(
            "state",
            format!("{user} cannot write to {}", existing.display()),
            "run this as root",
        );
        return None;
    }
    if settings.origin.is_condor() && uid == users::ROOT {
        report.fail(
            "state",
            format!("{shown} belongs to root, and the schedd writes as condor"),
            format!("install -d -o condor -m 700 {shown}"),
        );
        return Some(());
    }
    report.attempt(
        "state",
        state_dir::check_room(existing),
        "make room on that disk, or mount it for writing",
    );
    let files = state_dir::FILES
        .map(|name| directory.join(name))
        .into_iter();
    let owner = |path: &Path| fs::metadata(path).map_or(uid, |about| about.uid());
    if let Some(file) = files
        .chain([existing.into()])
        .find(|file| !files::may_write(file) && owner(file) != uid)
    {
        report.fail(
            "state",
            format!(
                "{} belongs to {}, and the service is {user}",
                file.display(),
                users::name_of(owner(&file))
            ),
            format!("chown -R {user} {shown}"),
        );
        return None;
    }
    report.attempt("state", Ledger::open(directory), "restart the service, which sets a damaged ledger aside; a newer ledger needs the newer ccsync");
    if !report.has_failed("state") {
        report.pass("state", format!("{shown}, as {user}"));
    }
    Some(())
}

pub fn metrics_file(report: &mut Report, settings: &Settings) {
    if let Some(directory) = settings.metrics_file.as_deref().and_then(Path::parent)
        && !files::may_write(directory)
    {
        let user = users::own_name();
        report.fail(
            "metrics",
            format!("{user} cannot write to {}", directory.display()),
            format!("create that directory if it is missing, and let {user} write to it"),
        );
    }
}

pub fn is_running(report: &mut Report, settings: &Settings) {
    let (directory, is_plugin) = (&settings.state_dir, settings.origin.is_condor());
    let check = if is_plugin { "plugin" } else { "service" };
    match (state_dir::is_locked(directory), is_plugin) {
        (true, true) => report.pass(check, "loaded, and its courier is running"),
        (true, false) => report.pass(check, "slurm-sync is running"),
        _ if report.has_failed(check) => {}
        (false, true) => report.fail(check, "the schedd has not started the courier", "condor_restart -daemon schedd, which a reconfig does not replace; then see SchedLog and CcsyncLog"),
        // Before the first start that is as it should be.
        (false, false) if !directory.join(state_dir::LEDGER).exists() => {
            report.warn(check, "slurm-sync has not run yet", "systemctl enable --now slurm-sync");
        }
        (false, false) => report.fail(check, "slurm-sync is not running", "systemctl enable --now slurm-sync; journalctl -u slurm-sync says why it ended"),
    }
}

/// The other checks try the settings as they are now. This tells how the service itself is doing.
pub fn is_working(report: &mut Report, settings: &Settings) {
    let directory = &settings.state_dir;
    let Ok(Some(ledger)) = Ledger::open(directory) else {
        return;
    };
    let problem = |topic: Topic| {
        Some(format!(
            "its {} fails: {}",
            topic.name(),
            ledger.problem(topic).ok()??
        ))
    };
    let is_alive = state_dir::is_locked(directory);
    let problems = Vec::from_iter(
        Topic::ACTIVITIES
            .into_iter()
            .filter(|_| is_alive)
            .filter_map(problem),
    );
    if is_alive
        && state_dir::signature(directory).is_some_and(|theirs| theirs != settings.fingerprint)
    {
        let restart = if settings.origin.is_condor() {
            "condor_restart -daemon schedd"
        } else {
            "systemctl restart slurm-sync"
        };
        let cause = "the settings have changed since it was started";
        match problems.first() {
            Some(problem) => report.fail("service", format!("{cause}, and {problem}"), restart),
            None => report.warn("service", cause, restart),
        }
    } else {
        for problem in problems {
            report.warn(
                "service",
                problem,
                "mend what the checks below find; it then recovers by itself",
            );
        }
    }
    if let Some(counts) = ledger.counts().ok().filter(|counts| counts.refused > 0) {
        report.warn(
            "service",
            format!(
                "the server has refused {}",
                counted(counts.refused as usize, "run")
            ),
            "ccsync status says why; ccsync retry sends them again",
        );
    }
}
