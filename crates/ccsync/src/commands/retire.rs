//! `ccsync retire`

use base::{
    exit::{Exit, Result},
    model::{Ending, Epilogue, Fact, Outcome},
    sys::{text::counted, time},
};
use cockpit::Tracked;
use ledger::{Ledger, Selection, scheduler::ServiceState};
use reports::{Provenance, jobs};
use serde::Serialize;
use service::delivery::Until;

use super::{Answer, Block, Report, Text, dispatch::Dispatch, reconcile, site::Site};

const REASON: &str = "ccsync was retired while the job ran, so this record ends early";

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// For going back to cc-slurm-adapter: end only the records whose id is not Slurm's JobId, because the adapter crashes on them
    #[arg(long)]
    spare_ids: bool,
    /// End the records; without it, they are only listed
    #[arg(long)]
    yes: bool,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Retired {
    lines: Vec<jobs::Line>,
    #[serde(skip)]
    is_done: bool,
}

impl Report for Retired {
    fn write(&self, text: &mut Text) {
        if self.lines.is_empty() {
            return text.line("No record would be left running.");
        }
        text.0.push(Block::Table(jobs::table(&self.lines)));
        let verb = if self.is_done {
            "Ended"
        } else {
            "--yes would end"
        };
        let records = counted(self.lines.len(), "record");
        text.line(format!(
            "\n{verb} {records} as cancelled. The jobs themselves run on."
        ));
    }
}

fn open_runs(site: &Site, ledger: &Ledger, arguments: &Arguments) -> Result<Vec<Tracked>> {
    let mut open = Vec::new();
    ledger.each_tracked(Selection::Running, |entry: Tracked| {
        let has_a_spare_id = entry.origin.first_id(&entry.run.key.job) != Some(entry.delivery.id());
        // What a trial has recorded is another bridge's to end.
        if (has_a_spare_id || !arguments.spare_ids) && !site.settings.is_read_only {
            open.push(entry);
        }
    })?;
    Ok(open)
}

/// It counts as inferred, so that the truth takes its place if ccsync comes back.
fn early_ending(entry: &Tracked, now: i64) -> Fact {
    let end = Ending {
        inferred: true,
        ..Ending::known(now, Outcome::Cancelled)
    };
    Fact::ended(entry.run.key.clone(), end).with(Epilogue {
        reason: Some(REASON.into()),
        ..Epilogue::default()
    })
}

fn end_records(site: &Site, arguments: &Arguments) -> Result<Vec<Tracked>> {
    if site.service_state() == ServiceState::Running {
        return Err(
            Exit::TryLater.saying("the service would go on starting records; stop it first")
        );
    }
    let mut dispatch = Dispatch::open(site)?;
    // A run that is over by now gets its true ending, and a job that only the server has comes into the ledger.
    let plan = reconcile::plan(site, &dispatch.ledger, Default::default())?;
    plan.apply(&mut dispatch.ledger, &site.settings, time::now())?;
    if let Err(cause) = plan.completeness() {
        log::warn!("some runs may be over already: {cause}");
    }
    let open = open_runs(site, &dispatch.ledger, arguments)?;
    let facts = Vec::from_iter(open.iter().map(|entry| early_ending(entry, time::now())));
    dispatch
        .ledger
        .record(&site.settings, &facts, time::now())?;
    dispatch.ledger.lift_all_holds()?;
    dispatch.deliver(Until::Finished)?;
    Ok(open)
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<Answer<Retired>> {
    let ledger = site.ledger()?;
    let runs = if arguments.yes {
        end_records(site, arguments)?
    } else {
        open_runs(site, &ledger, arguments)?
    };
    let from = Provenance::of_ledger(&ledger, Some(&site.settings))?;
    let lines = runs
        .into_iter()
        .map(|entry| jobs::Line::new(entry, &site.settings, &from));
    Ok(Answer::well(Retired {
        lines: lines.collect(),
        is_done: arguments.yes,
    }))
}
