//! `ccsync reconcile` and `ccsync retry`

use std::collections::HashSet;

use anyhow::{Result, bail};
use serde_json::json;

use super::output::{self};
use crate::{
    cli::{
        ccsync::{
            jobs::has_id,
            outlet::Outlet,
            output::Format,
            site::{Configured, Site},
        },
        exit::{Exit, OrExit},
    },
    cockpit::Api,
    ledger::{Ledger, Selection, Sent, Topic},
    model::RunKey,
    service::reconcile::{Plan, Reconciler, Repair},
    slurm::cluster::Cluster,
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
    let mut scheduler = match &site.configured {
        Configured::Slurm(config) if !service_runs => {
            Box::new(Cluster::with_own_poll(config, ledger)?)
        }
        _ => site.scheduler(),
    };
    let mut server = site.settings.server.as_ref().map(Api::connect);
    Reconciler {
        settings: &site.settings,
        scheduler: &mut *scheduler,
        server: server.as_mut(),
        force,
    }
    .plan(ledger, time::now())
}

pub fn reconcile(site: &Site, arguments: &Reconcile) -> Result<()> {
    let service_runs = state_dir::is_locked(&site.settings.state_dir);
    let plan_for = |ledger: &Ledger| {
        plan(site, ledger, service_runs, arguments.force).or_exit(Exit::Unavailable)
    };
    if arguments.dry_run {
        let plan =
            plan_for(&Ledger::open(&site.settings.state_dir)?.map_or_else(Ledger::in_memory, Ok)?)?;
        return show(&plan, arguments.format);
    }
    let mut outlet = Outlet::open(site)?;
    let plan = plan_for(&outlet.ledger)?;
    plan.apply(&mut outlet.ledger, &site.settings, time::now())?;
    show(&plan, arguments.format)?;
    outlet
        .ledger
        .note(Topic::Reconciliation, time::now(), None)?;
    outlet.deliver()
}

/// Fails afterwards if the plan is not complete.
fn show(plan: &Plan, format: Format) -> Result<()> {
    let (repairs, completeness) = (&plan.repairs, plan.completeness());
    if format.json {
        let line = |(key, repair): &(RunKey, Repair)| json!({"schedulerJobId": key.job, "startTime": key.start, "repair": repair.describe().0});
        output::json(&Vec::from_iter(repairs.iter().map(line)))?;
    } else if !repairs.is_empty() {
        let row = |(key, repair): &(RunKey, Repair)| {
            [
                key.job.clone(),
                time::local(key.start),
                repair.describe().1.into(),
            ]
        };
        output::table(["JOB", "START", "THE RUN"], repairs.iter().map(row))?;
    } else if completeness.is_ok() {
        output::print("Nothing to repair.")?;
    }
    completeness.or_exit(Exit::Unhealthy)
}

pub fn retry(site: &Site, arguments: &Retry) -> Result<()> {
    site.ledger()?;
    let mut outlet = Outlet::open(site)?;
    let mut refused = outlet.ledger.list(Selection::Refused)?;
    refused.retain(|entry| arguments.id.as_ref().is_none_or(|id| has_id(entry, id)));
    if let (Some(id), []) = (&arguments.id, &refused[..]) {
        bail!(Exit::Unhealthy.saying(format!(
            "no refused run has the id {id}; ccsync jobs --undelivered lists them"
        )));
    }
    let rows: HashSet<i64> = refused.iter().map(|entry| entry.row).collect();
    rows.iter()
        .try_for_each(|&row| outlet.ledger.send_again(row, Sent::Stop, time::now()))?;
    outlet.deliver()?;
    let mut left = outlet.ledger.list(Selection::Undelivered)?;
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
        bail!(Exit::Unhealthy.saying(format!(
            "job {} is still not delivered: {reason}",
            entry.run.key.job
        )));
    }
    Ok(())
}
