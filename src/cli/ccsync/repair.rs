//! `ccsync reconcile` and `ccsync retry`

use std::collections::HashSet;

use serde_json::json;

use super::{dispatch::Dispatch, jobs::has_id, output, output::Format, site::Site};
use crate::{
    cli::exit::{Exit, Result},
    cockpit::Api,
    ledger::{Ledger, Selection, Sent, Topic},
    model::RunKey,
    scheduler::ServiceState,
    service::reconcile::{Plan, Reconciler, Repair},
    sys::{state_dir, time},
};

#[derive(clap::Args)]
pub struct Reconcile {
    /// Show the repairs, and make none
    #[arg(long)]
    dry_run: bool,
    /// Also close runs that are older than the schedd's job queue, after its spool was lost for good
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Retry {
    /// Only this job, by the scheduler's id or by ClusterCockpit's
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    format: Format,
}

fn plan(site: &Site, ledger: &Ledger, service_runs: bool, force: bool) -> Result<Plan> {
    let mut server = site.settings.server().as_ref().map(Api::connect);
    let mut reconciler = Reconciler {
        settings: &site.settings,
        scheduler: &*site.scheduler,
        server: server.as_mut(),
        service: if service_runs {
            ServiceState::Running
        } else {
            ServiceState::Stopped
        },
        force,
    };
    Ok(reconciler.plan(ledger, time::now())?)
}

pub fn reconcile(site: &Site, arguments: &Reconcile) -> Result<()> {
    let directory = &site.settings.state_dir;
    if arguments.dry_run {
        let ledger = match Ledger::open(directory)? {
            Some(ledger) => ledger,
            None => Ledger::in_memory()?,
        };
        let plan = plan(
            site,
            &ledger,
            state_dir::is_locked(directory),
            arguments.force,
        )?;
        show(&plan, arguments.format)?;
        return Ok(plan.completeness()?);
    }
    let mut dispatch = Dispatch::open(site)?;
    let plan = plan(
        site,
        &dispatch.ledger,
        dispatch.service_runs(),
        arguments.force,
    )?;
    plan.apply(&mut dispatch.ledger, &site.settings, time::now())?;
    show(&plan, arguments.format)?;
    plan.completeness()?;
    dispatch
        .ledger
        .note(Topic::Reconciliation, time::now(), None)?;
    dispatch.deliver()
}

fn show(plan: &Plan, format: Format) -> Result<()> {
    if format.json {
        let line = |(key, repair): &(RunKey, Repair)| json!({"schedulerJobId": key.job, "startTime": key.start, "repair": repair.name()});
        output::json(&Vec::from_iter(plan.repairs.iter().map(line)))?;
    } else if !plan.repairs.is_empty() {
        let row = |(key, repair): &(RunKey, Repair)| {
            [
                key.job.clone(),
                time::local(key.start),
                repair.explanation().into(),
            ]
        };
        output::table(["JOB", "START", "THE RUN"], plan.repairs.iter().map(row))?;
    } else if !plan.has_failed() {
        output::print("Nothing to repair.")?;
    }
    Ok(())
}

pub fn retry(site: &Site, arguments: &Retry) -> Result<()> {
    site.ledger()?;
    let mut dispatch = Dispatch::open(site)?;
    let mut refused = dispatch.ledger.list(Selection::Refused)?;
    refused.retain(|entry| arguments.id.as_ref().is_none_or(|id| has_id(entry, id)));
    if let (Some(id), []) = (&arguments.id, &refused[..]) {
        return Err(Exit::Unhealthy.saying(format!(
            "no refused run has the id {id}; ccsync jobs --undelivered lists them"
        )));
    }
    let rows: HashSet<i64> = refused.iter().map(|entry| entry.row).collect();
    for &row in &rows {
        dispatch.ledger.send_again(row, Sent::Stop, time::now())?;
    }
    dispatch.deliver()?;
    let mut left = dispatch.ledger.list(Selection::Undelivered)?;
    left.retain(|entry| rows.contains(&entry.row));
    if arguments.format.json {
        output::json(&json!({"retried": rows.len(), "delivered": rows.len() - left.len()}))?;
    } else {
        output::print(format!(
            "{} of {} refused runs are delivered now.",
            rows.len() - left.len(),
            rows.len()
        ))?;
    }
    if let Some(entry) = left.first() {
        let reason = entry
            .progress
            .message
            .as_deref()
            .unwrap_or("no server is configured");
        return Err(Exit::Unhealthy.saying(format!(
            "job {} is still not delivered: {reason}",
            entry.run.key.job
        )));
    }
    Ok(())
}
