//! What `ccsync check` tests for HTCondor alone.

use std::path::Path;

use self::knobs::Reading;
use crate::{
    config::{
        knobs,
        knobs::Knobs,
        schema,
        schema::{Form, INLINE_TOKEN_KNOB},
    },
    scheduler::{Checks, Report, Scheduler},
    sys::{text, users},
};

const RESTART: &str = "condor_restart -daemon schedd";

pub struct ScheddChecks<'a> {
    pub schedd: &'a dyn Scheduler,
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
            format!("{knob} is no knob of ccsync"),
            remedy,
        );
    }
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
        plugin(report, knobs);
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
            report.pass("plugin", "loaded, and its courier is running");
        } else if !report.has_failed("plugin") {
            report.fail(
                "plugin",
                "the schedd has not started the courier",
                format!(
                    "{RESTART}, which a reconfig does not replace; then see SchedLog and CcsyncLog"
                ),
            );
        }
    }

    fn recovery(&self, report: &mut Report) {
        if let Err(cause) = self.schedd.check_history() {
            report.warn("history", cause, "set both, or a run that ends while the service is down for long cannot be recovered");
        } else if knobs::value_of(self.knobs, "JOB_EPOCH_HISTORY").is_none() {
            report.warn(
                "history",
                "it has only each job's last run, so an earlier one cannot be recovered",
                "set JOB_EPOCH_HISTORY = $(SPOOL)/epoch_history",
            );
        }
    }

    fn restart_command(&self) -> &'static str {
        RESTART
    }
}
