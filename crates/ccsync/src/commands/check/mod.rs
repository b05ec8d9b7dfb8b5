//! `ccsync check`: everything between the scheduler and a job page with metrics, in that order.
//!
//! A step that returns `None` has failed in a way that makes the later ones pointless.

mod broker;
mod data;
mod matching;
mod ownership;
mod server;
mod service;
mod tokens;

use base::{
    exit::{Exit, Result},
    model::Machine,
    sys::{state_dir, text::counted, users},
};
use cockpit::hardware::Hardware;
use ledger::scheduler::{Checks, Finding, Report, Scheduler, Verdict};

use self::matching::Advertised;
use super::{
    Answer, Text,
    site::{self, NotFound, Site},
    sites::{Reach, Sites},
};

fn find_site(report: &mut Report, arguments: &site::Arguments) -> Option<Site> {
    let site = Site::read(arguments);
    let remedy = match site {
        Err(NotFound::Ambiguous) => {
            "ccsync check --scheduler htcondor; ccsync check --scheduler slurm"
        }
        _ => "fix the configuration; the manual's settings.md lists every setting",
    };
    report.attempt("configuration", site, remedy)
}

fn machines(
    report: &mut Report,
    scheduler: &dyn Scheduler,
    checks: &dyn Checks,
) -> Option<Vec<Machine>> {
    let answers = scheduler
        .queue()
        .and_then(|queue| Ok((queue, scheduler.machines()?)));
    let (queue, machines) = match answers {
        Ok(answers) => answers,
        Err(cause) => {
            let remedy = checks.remedy_for(&format!("{cause:#}")).unwrap_or_else(|| {
                let user = users::own_name();
                format!("the scheduler must be up, and its commands must work for {user}")
            });
            report.fail("scheduler", cause, remedy);
            return None;
        }
    };
    report.pass(
        "scheduler",
        format!(
            "it has {} with {}",
            counted(machines.len(), "host"),
            counted(queue.on_nodes.len(), "running job")
        ),
    );
    checks.recovery(report);
    checks.ids(report);
    checks.efficiency(report);
    Some(machines)
}

fn examine(report: &mut Report, site: Site, is_installed_service: bool) -> Option<()> {
    let Site {
        mut settings,
        scheduler,
    } = site;
    let checks = scheduler.checks(is_installed_service);
    checks.configuration(report);
    let cluster = report.attempt(
        "configuration",
        scheduler.cluster_on_server(),
        "fix the configuration of slurm-sync",
    );
    settings.cluster = cluster.flatten();
    if !report.has_failed("configuration") {
        report.pass(
            "configuration",
            format!("the settings for {} can be used", settings.origin.title()),
        );
    }

    report.attempt(
        "state",
        state_dir::become_its_user(&settings.state_dir),
        "run this as root",
    )?;
    service::state_directory(report, &settings, &*checks)?;
    checks.confinement(report)?;
    let binding = ownership::source(report, &settings, &*scheduler)?;
    service::is_alive(report, &settings, &*checks);
    service::is_working(report, &settings, &*checks);
    service::metrics_file(report, &settings);

    let machines = machines(report, &*scheduler, &*checks);
    let hardware = report.attempt(
        "topology",
        Hardware::new(&settings),
        "fix the file, or unset topology to use the server's",
    )?;
    report.attempt(
        "gpu-map",
        hardware.map_health(),
        "fix the file, or write a new one with ccsync gpu-map",
    );
    if settings.is_read_only {
        report.warn(
            "configuration",
            "read_only is on, so runs are recorded, and nothing is sent",
            "when the trial is over, unset read_only (CCSYNC_READ_ONLY) and restart the service",
        );
    }
    broker::examine(report, &settings);
    let server = settings.server()?;
    tokens::examine(report, &settings)?;
    let topology = server::examine(report, &server)?;
    server::tags(report, &settings);
    ownership::shared_submit_id(report, &server, settings.origin, &binding);

    let mut machines = machines?;
    machines.retain(|machine| !settings.ignore.covers_machine(machine));
    matching::hosts(report, &machines, &topology);
    if !report.has_failed("gpu-map") {
        let addresses = report.attempt(
            "gpus",
            scheduler.gpu_addresses(),
            "the scheduler's commands must work",
        )?;
        let advertised = Advertised {
            addresses: addresses.unwrap_or_default(),
            are_recorded: settings.htcondor.machine_attributes.gpu_addresses,
        };
        matching::gpus(report, &machines, &topology, &hardware, &advertised);
    }
    matching::processors(
        report,
        &machines,
        hardware.topology.as_ref().unwrap_or(&topology),
    );
    data::examine(report, &server, &settings);
    Some(())
}

impl super::Report for Vec<Finding> {
    fn write(&self, text: &mut Text) {
        let mut rows = Vec::new();
        for finding in self {
            let verdict = match finding.result {
                Verdict::Ok => "ok",
                Verdict::Warning => "warning",
                Verdict::Failed => "FAILED",
            };
            rows.push([
                finding.check.into(),
                verdict.into(),
                finding.message.clone(),
            ]);
            if let Some(remedy) = &finding.remedy {
                rows.push([String::new(), String::new(), format!("-> {remedy}")]);
            }
        }
        text.table(["CHECK", "RESULT", "FINDING"], rows)
    }
}

pub type Findings = Answer<Vec<Finding>>;

/// The inner error tells why the settings cannot be read.
pub fn find_sites(arguments: &site::Arguments) -> Result<std::result::Result<Sites, Findings>> {
    let mut report = Report::default();
    match find_site(&mut report, arguments) {
        Some(general) => Sites::of(general, arguments, Reach::SlurmdbdToo).map(Ok),
        None => Ok(Err(conclude(report, false))),
    }
}

pub fn run(site: &Site, arguments: &site::Arguments) -> Findings {
    let mut report = Report::default();
    let is_complete = examine(&mut report, site.clone(), arguments.are_the_usual()).is_some();
    conclude(report, is_complete)
}

fn conclude(report: Report, is_complete: bool) -> Findings {
    let verdict = match report.failures().count() {
        0 => Ok(()),
        count if is_complete => {
            Err(Exit::Unhealthy.saying(format!("{} failed", counted(count, "check"))))
        }
        count => Err(Exit::Unhealthy.saying(format!(
            "{} failed, so the later checks were not run",
            counted(count, "check")
        ))),
    };
    Answer {
        report: report.findings,
        verdict,
    }
}
