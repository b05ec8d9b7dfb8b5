//! The findings of the checks.

use anyhow::Result;
use serde::Serialize;

use crate::cli::ccsync::output::{
    Format, {self},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    check: &'static str,
    result: Verdict,
    message: String,
    remedy: Option<String>,
}

#[derive(Debug, Default)]
pub struct Report(Vec<Finding>);

impl Report {
    pub fn pass(&mut self, check: &'static str, message: impl Into<String>) {
        self.0.push(Finding {
            check,
            result: Verdict::Ok,
            message: message.into(),
            remedy: None,
        });
    }

    pub fn warn(
        &mut self,
        check: &'static str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.0.push(Finding {
            check,
            result: Verdict::Warning,
            message: message.into(),
            remedy: Some(remedy.into()),
        });
    }

    pub fn fail(
        &mut self,
        check: &'static str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.0.push(Finding {
            check,
            result: Verdict::Failed,
            message: message.into(),
            remedy: Some(remedy.into()),
        });
    }

    /// Notes only a failure.
    pub fn attempt<T>(
        &mut self,
        check: &'static str,
        result: Result<T, impl Into<anyhow::Error>>,
        remedy: &str,
    ) -> Option<T> {
        result
            .map_err(|cause| self.fail(check, format!("{:#}", cause.into()), remedy))
            .ok()
    }

    pub fn has_failed(&self, check: &str) -> bool {
        self.failures().any(|finding| finding.check == check)
    }

    pub fn failures(&self) -> impl Iterator<Item = &Finding> {
        self.0
            .iter()
            .filter(|finding| finding.result == Verdict::Failed)
    }

    pub fn print(&self, format: Format) -> Result<()> {
        if format.json {
            return output::json(&self.0);
        }
        let rows = |finding: &Finding| {
            let verdict = ["ok", "warning", "FAILED"][finding.result as usize];
            let remedy = finding
                .remedy
                .as_ref()
                .map(|remedy| [String::new(), String::new(), format!("-> {remedy}")]);
            [[
                finding.check.into(),
                verdict.into(),
                finding.message.clone(),
            ]]
            .into_iter()
            .chain(remedy)
        };
        output::table(["CHECK", "RESULT", "FINDING"], self.0.iter().flat_map(rows))
    }
}
