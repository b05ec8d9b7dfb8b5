//! `ccsync rebind`

use base::{
    exit::Result,
    model::Source,
    sys::{text, time},
};
use serde::Serialize;

use super::{Answer, Report, Text, dispatch::Dispatch, site::Site};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Make the change; without it, only the two names are shown
    #[arg(long)]
    yes: bool,
}

#[derive(Serialize)]
pub struct Rebinding {
    ledger: String,
    scheduler: String,
    changed: bool,
    #[serde(skip)]
    sentence: String,
}

impl Report for Rebinding {
    fn write(&self, text: &mut Text) {
        text.line(text::printable(&self.sentence));
    }
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<Answer<Rebinding>> {
    let answering = site.scheduler.source()?;
    let binding = site.ledger()?.binding()?;
    let owner = binding.source().unwrap_or(&answering);
    let is_changed = arguments.yes && owner != answering;
    if is_changed {
        let mut ledger = Dispatch::open(site)?.ledger;
        ledger
            .edit_binding(|binding| binding.rename(Source::Told(answering.clone()), time::now()))?;
    }
    let sentence = if is_changed {
        format!(
            "The ledger now belongs to {answering}. Next, run: {}",
            site.scheduler.checks(false).restart_command()
        )
    } else if owner == answering {
        format!("The ledger belongs to {answering} already.")
    } else {
        format!(
            "The ledger belongs to {owner}, but the scheduler is called {answering}. If it is the same scheduler under a new name, add --yes."
        )
    };
    Ok(Answer::well(Rebinding {
        ledger: owner.into(),
        scheduler: answering.clone(),
        changed: is_changed,
        sentence,
    }))
}
