//! `ccsync status`

use anyhow::{Result, bail};

use super::output::{self};
use crate::{
    cli::{
        ccsync::{output::Format, site::Site},
        exit::Exit,
    },
    ledger::Ledger,
    service::status::Status,
    sys::{text::printable, time},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Print Prometheus metrics instead, and exit 0
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<()> {
    // Without a ledger to read there is still something to say, such as that the disk is full.
    let (ledger, failure) = match site.ledger() {
        Ok(ledger) => (ledger, None),
        Err(failure) if Exit::of(&failure) == Exit::NoPermission => return Err(failure),
        Err(failure) => (Ledger::in_memory()?, Some(failure)),
    };
    let mut status = Status::gather(&site.settings, site.token(), &ledger, time::now())?;
    failure.inspect(|failure| status.add_problem("ledger", format!("{failure:#}")));
    if !site.has_server() {
        status.add_problem(
            "configuration",
            "no server is configured, so runs are recorded but not sent; run ccsync check".into(),
        );
    }
    if arguments.prometheus {
        return output::print(status.metrics().trim_end());
    }
    if arguments.format.json {
        output::json(&status)?
    } else {
        show(&status)?
    }
    if !status.is_healthy() {
        bail!(Exit::Unhealthy.saying(format!(
            "problems: {}, refused runs: {}",
            status.problems.len(),
            status.refused
        )));
    }
    Ok(())
}

fn show(status: &Status) -> Result<()> {
    let ago = |time: Option<i64>| {
        time.map_or("never".into(), |time| {
            format!(
                "{} ({} ago)",
                time::local(time),
                time::length(status.time - time)
            )
        })
    };
    let waiting = if status.backlog > 0 {
        format!(", the oldest for {}", time::length(status.backlog_age))
    } else {
        String::new()
    };
    let rows = [
        ("last poll", ago(status.last_poll)),
        ("last delivery", ago(status.last_delivery)),
        ("last reconciliation", ago(status.last_reconciliation)),
        ("running", status.running.to_string()),
        ("backlog", format!("{}{waiting}", status.backlog)),
        ("refused", status.refused.to_string()),
    ];
    let service = format!(
        "{} ({})",
        if status.alive { "alive" } else { "not running" },
        status.scheduler
    );
    output::table(
        ["service", &service],
        rows.map(|(label, value)| [label.into(), value]),
    )?;
    for problem in &status.problems {
        output::print(format!(
            "PROBLEM {}: {}",
            problem.topic,
            printable(&problem.message)
        ))?;
    }
    if status.refused > 0 {
        output::print(
            "\nMend the cause of these, then run ccsync retry. ccsync jobs --undelivered --json lists all.",
        )?;
        let rows = status.refused_runs.iter().map(|run| {
            [
                run.scheduler_job_id.clone(),
                run.job_id.to_string(),
                run.reason.clone(),
            ]
        });
        output::table(["JOB", "COCKPIT ID", "THE SERVER'S REASON"], rows)?;
    }
    Ok(())
}
