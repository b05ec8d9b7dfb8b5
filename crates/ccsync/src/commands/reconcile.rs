//! `ccsync reconcile`

use std::collections::{BTreeMap, HashMap};

use base::{
    exit::{Exit, Result},
    model::{Run, RunKey},
    sys::{
        text::{self, counted},
        time,
    },
};
use cockpit::{Api, Index};
use ledger::{Ledger, Topic};
use serde::Serialize;
use service::{
    delivery::Until,
    reconcile::{Memory, Options, Plan, Reconciler, Repair},
};

use super::{Answer, Report, Text, dispatch::Dispatch, site::Site};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Show the repairs, and make none
    #[arg(long)]
    dry_run: bool,
    /// Also compare the runs that ended at or after this time, and send what the server lacks
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<i64>,
    /// Also close running jobs in ClusterCockpit that no known scheduler has sent, and in HTCondor runs that are older than the job queue.
    /// A job of another schedd or Slurm cluster is never touched
    #[arg(long)]
    force: bool,
}

/// What a repair does to the server's record.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Add,
    Close,
    Leave,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    id: String,
    scheduler_job_id: String,
    start_time: i64,
    repair: &'static str,
    server: Action,
    #[serde(skip)]
    kind: Repair,
}

pub fn plan(site: &Site, ledger: &Ledger, options: Options) -> Result<Plan> {
    let mut server = site.settings.server().as_ref().map(Api::connect);
    let reconciler = Reconciler {
        settings: &site.settings,
        scheduler: &*site.scheduler,
        ledger,
        service: site.service_state(),
        options,
        memory: &mut Memory::default(),
    };
    Ok(reconciler.plan(server.as_mut(), time::now())?)
}

/// For the runs that are new to the ledger, and that the server has from elsewhere.
fn actions_on_known_jobs<'a>(site: &Site, plan: &'a Plan) -> HashMap<&'a RunKey, Action> {
    let mut actions = HashMap::new();
    let Some(mut server) = site.settings.server().as_ref().map(Api::connect) else {
        return actions;
    };
    let mut index = Index::new(plan.binding.clone(), site.settings.origin);
    let mut runs = Vec::from_iter(plan.stated_runs());
    runs.sort_by_key(|(run, end)| (run.key.start, end.is_some()));
    for (run, end) in runs {
        match index.records(&mut server, run).map(|mut jobs| jobs.pop()) {
            Ok(Some(job)) if job.is_running() && end.is_some() => {
                actions.insert(&run.key, Action::Close)
            }
            Ok(Some(_)) => actions.insert(&run.key, Action::Leave),
            Ok(None) => continue,
            Err(failure) => {
                log::warn!(
                    "the server may have some of the runs that are shown as added: {failure}"
                );
                break;
            }
        };
    }
    actions
}

fn lines<'a>(site: &Site, ledger: &Ledger, plan: &'a Plan) -> Vec<Line> {
    let stated: HashMap<&RunKey, &Run> =
        plan.stated_runs().map(|(run, _)| (&run.key, run)).collect();
    let written_id = |key: &RunKey| match stated.get(key) {
        Some(run) => run.written_id(),
        None => ledger.written_id(key),
    };
    let known = actions_on_known_jobs(site, plan);
    let line = |(key, repair): &'a (RunKey, Repair)| {
        let server = match repair {
            Repair::Added => known.get(key).copied().unwrap_or(Action::Add),
            Repair::StartAgain | Repair::Missing | Repair::Reopened | Repair::Corrected => {
                Action::Add
            }
            Repair::Ended
            | Repair::Inferred
            | Repair::StopAgain
            | Repair::TakenOver
            | Repair::Trial => Action::Close,
            Repair::Conflict | Repair::LeftAlone | Repair::Unowned | Repair::TakenBack => {
                Action::Leave
            }
        };
        Line {
            id: written_id(key),
            scheduler_job_id: key.job.clone(),
            start_time: key.start,
            repair: repair.into_str(),
            server,
            kind: *repair,
        }
    };
    plan.repairs.iter().map(line).collect()
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Repairs {
    lines: Vec<Line>,
    #[serde(skip)]
    has_failed: bool,
}

impl Repairs {
    fn new(site: &Site, ledger: &Ledger, plan: &Plan) -> Self {
        Self {
            lines: lines(site, ledger, plan),
            has_failed: plan.has_failed(),
        }
    }
}

impl Report for Repairs {
    fn write(&self, text: &mut Text) {
        match (&self.lines[..], self.has_failed) {
            ([], true) => {}
            ([], false) => text.line("Nothing to repair."),
            (lines, _) => write_by_kind(lines, text),
        }
    }
}

fn write_by_kind(lines: &[Line], text: &mut Text) {
    let mut kinds: BTreeMap<(Action, Repair), Vec<&str>> = BTreeMap::new();
    for line in lines {
        kinds
            .entry((line.server, line.kind))
            .or_default()
            .push(&line.id);
    }
    let row = |((action, repair), jobs): ((Action, Repair), Vec<&str>)| {
        let action = match action {
            Action::Add => "add",
            Action::Close => "close",
            Action::Leave => "leave alone",
        };
        [
            action.into(),
            jobs.len().to_string(),
            repair.explanation().into(),
            text::some_of(&jobs, 5),
        ]
    };
    text.table(
        ["ON THE SERVER", "RUNS", "EACH RUN", "JOBS (--json has all)"],
        kinds.into_iter().map(row),
    )
}

/// Fails if something is left to do.
fn verdict(site: &Site, plan: Plan, conflicts: usize) -> Result<()> {
    plan.completeness()?;
    if conflicts > 0 {
        let records = counted(conflicts, "record");
        return Err(Exit::Unhealthy.saying(format!(
            "{records} on the server must be wrong; see: {} resend --undelivered",
            site.settings.invocation
        )));
    }
    Ok(())
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<Answer<Repairs>> {
    let options = Options {
        force: arguments.force,
        since: arguments.since,
    };
    if arguments.dry_run {
        let ledger = match Ledger::open(&site.settings.state_dir)? {
            Some(ledger) => ledger,
            None => Ledger::in_memory()?,
        };
        let plan = plan(site, &ledger, options)?;
        return Ok(Answer {
            report: Repairs::new(site, &ledger, &plan),
            verdict: verdict(site, plan, 0),
        });
    }
    let mut dispatch = Dispatch::open(site)?;
    let plan = plan(site, &dispatch.ledger, options)?;
    let report = Repairs::new(site, &dispatch.ledger, &plan);
    plan.apply(&mut dispatch.ledger, &site.settings, time::now())?;
    // What could be planned is delivered, whatever else is wrong.
    let delivered = dispatch.deliver(Until::Finished);
    let conflicts = dispatch.ledger.counts()?.conflicts as usize;
    if plan.is_complete() {
        dispatch
            .ledger
            .note(Topic::Reconciliation, time::now(), None)?;
    }
    Ok(Answer {
        report,
        verdict: verdict(site, plan, conflicts).and(delivered),
    })
}
