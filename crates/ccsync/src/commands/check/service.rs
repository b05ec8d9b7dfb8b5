//! The checks of the service and its files.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use base::{
    config::Settings,
    sys::{files, state_dir, text::counted, time, users},
};
use ledger::{
    Ledger, Topic,
    scheduler::{Checks, Report},
};
use service::status;
use strum::VariantArray;

/// `None` if the directory is another user's, so that nothing in it can be seen.
pub fn state_directory(
    report: &mut Report,
    settings: &Settings,
    checks: &dyn Checks,
) -> Option<()> {
    let directory = &settings.state_dir;
    let shown = directory.display();
    let existing = files::nearest_existing(directory);
    let uid = users::effective_uid();
    let user = users::name_of(uid);
    if !files::may_write(existing) && users::controlling_uid(directory) != uid {
        report.fail(
            "state",
            format!("{user} cannot write to {}", existing.display()),
            "run this as root",
        );
        return None;
    }
    if checks.state_owner(report).is_none() {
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
        report.pass("state", format!("{user} can use {shown}"));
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

/// Whether it is running, and has not got stuck.
pub fn is_alive(report: &mut Report, settings: &Settings, checks: &dyn Checks) {
    let is_locked = state_dir::is_locked(&settings.state_dir);
    let ledger = Ledger::open(&settings.state_dir).ok().flatten();
    // A poll that fails has a finding of its own.
    let ledger = ledger.filter(|ledger| matches!(ledger.problem(Topic::Intake), Ok(None)));
    let last_poll = ledger.and_then(|ledger| ledger.last_success(Topic::Intake).ok()?);
    match status::why_stalled(settings, last_poll, time::now()) {
        Some(problem) if is_locked => report.fail(
            "service",
            problem,
            format!("if that does not help: {}", checks.restart_command()),
        ),
        _ => checks.service(report, is_locked),
    }
}

/// The other checks try the settings as they are now. This tells how the service itself is doing.
pub fn is_working(report: &mut Report, settings: &Settings, checks: &dyn Checks) {
    let directory = &settings.state_dir;
    let Ok(Some(ledger)) = Ledger::open(directory) else {
        return;
    };
    let is_alive = state_dir::is_locked(directory);
    let is_older = is_alive && ledger.is_a_converted_copy();
    if is_older {
        report.warn(
            "service",
            "an older version of ccsync is still running",
            checks.restart_command(),
        );
    }
    let mut problems = Vec::new();
    for &topic in Topic::VARIANTS {
        if is_alive && let Ok(Some(problem)) = ledger.problem(topic) {
            problems.push(format!("{} fails: {problem}", topic.activity()));
        }
    }
    let changed = state_dir::changed_settings(directory, &settings.fingerprint);
    if !changed.is_empty() {
        let restart = checks.restart_command();
        let cause = format!(
            "the settings have changed since it was started ({})",
            changed.join(", ")
        );
        match problems.first() {
            Some(problem) => report.fail("service", format!("{cause}, and {problem}"), restart),
            None => report.warn("service", cause, restart),
        }
    } else {
        for problem in problems {
            report.warn(
                "service",
                problem,
                "fix the problems that the checks below find; the service then recovers by itself",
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
