//! What `ccsync check` tests for HTCondor alone.

mod ids;

use std::{
    fs,
    path::{Path, PathBuf},
};

use base::{
    config::{
        knobs::{self, Knobs},
        schema::{self, Form, INLINE_TOKEN_KNOB},
    },
    sys::{text, time, users},
};
use ledger::scheduler::{Checks, Report, Scheduler};

use self::knobs::Reading;
use crate::tools::{access, config_val, history::History};

const RESTART: &str = "condor_restart -daemon schedd";

pub struct ScheddChecks<'a> {
    pub schedd: &'a dyn Scheduler,
    pub history: History<'a>,
    pub knobs: &'a Knobs,
    pub reading: &'a Reading,
}

fn unknown_knobs(report: &mut Report, knobs: &Knobs) {
    for knob in knobs.keys() {
        if !knob.starts_with("CCSYNC_") || schema::find(Form::Knob, knob).is_some() {
            continue;
        }
        let remedy = match text::nearest(knob, schema::names(Form::Knob)) {
            Some(known) => format!("did you mean {known}?"),
            None => "remove it, unless another knob uses it".into(),
        };
        report.warn(
            "configuration",
            format!("{knob} is not a knob of ccsync"),
            remedy,
        );
    }
}

fn is_ours(plugin: &Path) -> bool {
    plugin
        .file_name()
        .is_some_and(|name| name == "libccsync.so")
}

fn paths(list: &str) -> Vec<PathBuf> {
    text::items(list).map(PathBuf::from).collect()
}

fn plugins_in_directory(knobs: &Knobs) -> Vec<PathBuf> {
    let entries =
        knobs::value_of(knobs, "PLUGIN_DIR").and_then(|directory| fs::read_dir(directory).ok());
    let paths = entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "so"))
        .collect()
}

/// The schedd loads the first of `SCHEDD.PLUGINS`, `PLUGINS` and `PLUGIN_DIR` that is set, and no other.
fn plugin(report: &mut Report, knobs: &Knobs, general: &str) {
    let lists = [
        paths(knobs::value_of(knobs, "PLUGINS").unwrap_or_default()),
        paths(general),
        plugins_in_directory(knobs),
    ];
    let loaded = if lists[0].is_empty() {
        &lists[2]
    } else {
        &lists[0]
    };
    match loaded.iter().find(|path| is_ours(path)) {
        None => {
            return report.fail(
                "plugin",
                "libccsync.so is not in SCHEDD.PLUGINS",
                format!("add its full path there, then: {RESTART}"),
            );
        }
        Some(path) if !path.is_file() => report.fail(
            "plugin",
            format!("{} does not exist", path.display()),
            "fix the path in SCHEDD.PLUGINS",
        ),
        Some(_) => {}
    }
    let others = lists
        .iter()
        .flatten()
        .filter(|path| !is_ours(path) && !loaded.contains(path));
    let hidden: Vec<String> = others.map(|path| path.display().to_string()).collect();
    if !hidden.is_empty() {
        report.warn(
            "plugin",
            format!(
                "SCHEDD.PLUGINS keeps the schedd from loading {}",
                text::some_of(&hidden, 3)
            ),
            "if it needs them, add them to that line",
        );
    }
}

impl ScheddChecks<'_> {
    fn reach_of_epochs(&self, report: &mut Report) {
        let more = "to keep more, raise MAX_EPOCH_HISTORY_LOG or MAX_EPOCH_HISTORY_ROTATIONS";
        match self.history.oldest_epoch() {
            Ok(Some(oldest)) => report.pass(
                "history",
                format!(
                    "the epoch history reaches back {}, to {}; {more}",
                    time::length(time::now() - oldest),
                    time::local(oldest)
                ),
            ),
            Ok(None) => report.pass(
                "history",
                "the epoch history is switched on, and has no run yet",
            ),
            Err(cause) => report.warn(
                "history",
                cause,
                "the file JOB_EPOCH_HISTORY must be readable for the schedd's user",
            ),
        }
    }
}

impl Checks for ScheddChecks<'_> {
    fn configuration(&self, report: &mut Report) {
        let Self { knobs, reading, .. } = self;
        for problem in &reading.problems {
            report.fail(
                "configuration",
                problem,
                format!("set it in HTCondor's config.d, then: {RESTART}"),
            );
        }
        unknown_knobs(report, knobs);
        if knobs::value_of(knobs, INLINE_TOKEN_KNOB).is_some() {
            report.warn(
                "configuration",
                "every user can read CCSYNC_APIKEY with condor_config_val",
                "move the token into a file, and set CCSYNC_APIKEY_FILE",
            );
        }
        plugin(
            report,
            knobs,
            &config_val::general_plugins(&reading.settings.tools),
        );
    }

    fn state_owner(&self, report: &mut Report) -> Option<()> {
        if users::effective_uid() != users::ROOT {
            return Some(());
        }
        let directory = self.reading.settings.state_dir.display();
        report.fail(
            "state",
            format!("{directory} belongs to root, and the schedd writes as condor"),
            format!("install -d -o condor -m 700 {directory}"),
        );
        None
    }

    /// The courier may do whatever its user may.
    fn confinement(&self, _: &mut Report) -> Option<()> {
        Some(())
    }

    fn service(&self, report: &mut Report, is_running: bool) {
        if is_running {
            report.pass(
                "plugin",
                "the schedd has loaded the plugin, and the courier that sends its runs is running",
            );
        } else if !report.has_failed("plugin") {
            report.fail(
                "plugin",
                "the schedd is not running, or has not started the courier",
                format!(
                    "if you have just restarted the schedd, wait ten seconds; otherwise run {RESTART} (condor_reconfig is not enough), and if that does not help, see SchedLog and CcsyncLog"
                ),
            );
        }
    }

    fn remedy_for(&self, error: &str) -> Option<String> {
        access::is_a_refusal(error).then(access::remedy)
    }

    fn recovery(&self, report: &mut Report) {
        if let Err(cause) = self.schedd.check_history() {
            report.warn("history", cause, "set HISTORY and JOB_EPOCH_HISTORY, or a run that ends while the service is down for long cannot be recovered");
        } else if knobs::value_of(self.knobs, "JOB_EPOCH_HISTORY").is_none() {
            report.warn(
                "history",
                "the history has only each job's last run, so earlier runs cannot be recovered after an outage",
                "set JOB_EPOCH_HISTORY = $(SPOOL)/epoch_history",
            );
        } else {
            self.reach_of_epochs(report);
        }
    }

    fn ids(&self, report: &mut Report) {
        ids::examine(report, &self.reading.settings, self.knobs);
    }

    fn efficiency(&self, report: &mut Report) {
        let attributes =
            knobs::value_of(self.knobs, "SYSTEM_JOB_MACHINE_ATTRS").unwrap_or_default();
        let names_models =
            text::items(attributes).any(|name| name.eq_ignore_ascii_case("GPUs_DeviceName"));
        let for_models = if names_models {
            ""
        } else {
            "; a GPU's model needs GPUs_DeviceName in SYSTEM_JOB_MACHINE_ATTRS"
        };
        report.pass("efficiency", format!("HTCondor reports each run's CPU time and memory; if you have GPUs, their load comes from the server's metrics, or from nodes that use feature:GPUsMonitor{for_models}"));
    }

    fn restart_command(&self) -> &'static str {
        RESTART
    }
}
