//! `ccsync check`: everything between the scheduler and a job page with metrics, in that order.

mod local;
mod matching;
mod server;

use anyhow::{Result, bail};
use serde::Serialize;

use super::{
    output::{self, Format},
    site::{self, Site},
};
use crate::{exit::Exit, state};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    result: Verdict,
    message: String,
    remedy: Option<String>,
}

#[derive(Debug, Default)]
struct Report(Vec<Finding>);

impl Report {
    fn pass(&mut self, check: &'static str, message: impl Into<String>) {
        self.0.push(Finding { check, result: Verdict::Ok, message: message.into(), remedy: None });
    }

    fn warn(&mut self, check: &'static str, message: impl Into<String>, remedy: impl Into<String>) {
        self.0.push(Finding {
            check,
            result: Verdict::Warning,
            message: message.into(),
            remedy: Some(remedy.into()),
        });
    }

    fn fail(&mut self, check: &'static str, message: impl Into<String>, remedy: impl Into<String>) {
        self.0.push(Finding {
            check,
            result: Verdict::Failed,
            message: message.into(),
            remedy: Some(remedy.into()),
        });
    }

    /// Notes only a failure.
    fn attempt<T>(
        &mut self,
        check: &'static str,
        result: Result<T, impl Into<anyhow::Error>>,
        remedy: &str,
    ) -> Option<T> {
        result.map_err(|cause| self.fail(check, format!("{:#}", cause.into()), remedy)).ok()
    }

    fn has_failed(&self, check: &str) -> bool {
        self.0.iter().any(|finding| finding.check == check && finding.result == Verdict::Failed)
    }

    fn examine(&mut self, arguments: &site::Arguments) -> Option<()> {
        let mend = "mend the configuration; docs/settings.md lists every setting";
        let site = self.attempt("configuration", Site::read(arguments), mend)?;
        let site = local::configuration(self, site);
        self.attempt("state", state::become_its_user(&site.settings.state_dir), "run this as root")?;
        local::state_directory(self, &site);
        local::service(self, &site);
        local::become_the_units_user(self, &site, arguments)?;
        let machines = local::scheduler(self, &site);
        let hardware = self.attempt(
            "topology",
            crate::courier::Hardware::new(&site.settings),
            "mend the file, or unset topology to use the server's",
        )?;
        self.attempt(
            "gpu-map",
            hardware.map_health(),
            "mend the file, or write a new one with ccsync gpu-map",
        );
        let topology = server::examine(self, site.settings.server.as_ref()?)?;
        let mut machines = machines?;
        machines.retain(|machine| !site.settings.ignore.covers_host(&machine.host));
        matching::hosts(self, &machines, &topology);
        if !self.has_failed("gpu-map") {
            matching::gpus(self, &machines, &topology, &hardware);
        }
        matching::processors(self, &machines, hardware.topology.as_ref().unwrap_or(&topology));
        Some(())
    }
}

pub fn run(arguments: &site::Arguments, format: Format) -> Result<()> {
    let mut report = Report::default();
    let is_complete = report.examine(arguments).is_some();
    if format.json {
        output::json(&report.0)?;
    } else {
        let rows = |finding: &Finding| {
            let verdict = ["ok", "warning", "FAILED"][finding.result as usize];
            let remedy =
                finding.remedy.iter().map(|remedy| [String::new(), String::new(), format!("-> {remedy}")]);
            Vec::from_iter(
                [[finding.check.into(), verdict.into(), finding.message.clone()]].into_iter().chain(remedy),
            )
        };
        output::table(["CHECK", "RESULT", "FINDING"], report.0.iter().flat_map(rows))?;
    }
    match report.0.iter().filter(|finding| finding.result == Verdict::Failed).count() {
        0 => Ok(()),
        count => bail!(Exit::Unhealthy.saying(format!(
            "failed checks: {count}{}",
            if is_complete { "" } else { "; further checks depend on them" }
        ))),
    }
}
