//! A scheduler's part in `ccsync check`, and the report that all checks write to.

use std::fmt::Display;

use serde::Serialize;

/// In the order in which they are made. `None` means that later checks would make no sense.
pub trait Checks {
    fn configuration(&self, report: &mut Report);

    /// Whether the user that we are now, for the state directory's sake, can be the service's.
    fn state_owner(&self, report: &mut Report) -> Option<()>;

    /// What the service is allowed to do. Root may be the service's user afterwards.
    fn confinement(&self, report: &mut Report) -> Option<()>;

    fn service(&self, report: &mut Report, is_running: bool);

    /// What to do about this error of the scheduler's commands, if its cause is a known one.
    fn remedy_for(&self, _error: &str) -> Option<String> {
        None
    }

    /// Whether runs can be missed, and whether missed runs can be recovered.
    fn recovery(&self, report: &mut Report);

    /// Whether the scheduler is set up to tell each run's CPUs and GPUs.
    fn ids(&self, _: &mut Report) {}

    /// What must be switched on for each figure of what a run has used.
    fn efficiency(&self, report: &mut Report);

    /// The command after which the service has new settings.
    fn restart_command(&self) -> &'static str;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub result: Verdict,
    pub message: String,
    pub remedy: Option<String>,
}

#[derive(Debug, Default)]
pub struct Report {
    pub findings: Vec<Finding>,
}

impl Report {
    fn add(
        &mut self,
        check: &'static str,
        result: Verdict,
        message: impl Display,
        remedy: Option<String>,
    ) {
        self.findings.push(Finding {
            check,
            result,
            message: format!("{message:#}"),
            remedy,
        });
    }

    pub fn pass(&mut self, check: &'static str, message: impl Display) {
        self.add(check, Verdict::Ok, message, None);
    }

    pub fn warn(&mut self, check: &'static str, message: impl Display, remedy: impl Into<String>) {
        self.add(check, Verdict::Warning, message, Some(remedy.into()));
    }

    pub fn fail(&mut self, check: &'static str, message: impl Display, remedy: impl Into<String>) {
        self.add(check, Verdict::Failed, message, Some(remedy.into()));
    }

    /// Notes only a failure.
    pub fn attempt<T>(
        &mut self,
        check: &'static str,
        result: Result<T, impl Display>,
        remedy: &str,
    ) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(cause) => {
                self.fail(check, cause, remedy);
                None
            }
        }
    }

    pub fn has_failed(&self, check: &str) -> bool {
        self.failures().any(|finding| finding.check == check)
    }

    pub fn failures(&self) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .filter(|finding| finding.result == Verdict::Failed)
    }
}
