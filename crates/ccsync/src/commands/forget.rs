//! `ccsync forget`

use base::{
    exit::{Exit, Result},
    sys::{text::counted, time},
};
use reports::{Provenance, jobs};
use serde::Serialize;

use super::{Answer, Block, Report, Text, dispatch::Dispatch, filter::Filter, site::Site};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    pub filter: Filter,
    /// Drop the runs; without it, they are only listed
    #[arg(long)]
    yes: bool,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Forgotten {
    lines: Vec<jobs::Line>,
    #[serde(skip)]
    is_done: bool,
}

impl Report for Forgotten {
    fn write(&self, text: &mut Text) {
        if self.lines.is_empty() {
            return text.line("There is no run to forget.");
        }
        text.0.push(Block::Table(jobs::table(&self.lines)));
        let (verb, leave) = if self.is_done {
            ("Dropped", "have left")
        } else {
            ("--yes would drop", "would leave")
        };
        let runs = counted(self.lines.len(), "run");
        text.line(format!(
            "\n{verb} {runs} from the ledger. Their hours {leave} ccsync usage and ccsync waste. What the server has stays there."
        ));
    }
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<Answer<Forgotten>> {
    if arguments.filter.takes_everything() {
        return Err(
            Exit::Usage.saying("say which runs to forget, for instance with --id or --refused")
        );
    }
    arguments.filter.check()?;
    let mut rows = Vec::new();
    let mut lines = Vec::new();
    let mut kept = 0;
    let ledger = site.ledger()?;
    let from = Provenance::of_ledger(&ledger, Some(&site.settings))?;
    arguments.filter.each(&ledger, |entry| {
        if entry.delivery.may_be_open() {
            kept += 1;
        } else {
            rows.push(entry.row);
            lines.push(jobs::Line::new(entry, &site.settings, &from));
        }
    })?;
    if arguments.yes {
        let mut ledger = Dispatch::open(site)?.ledger;
        ledger.forget(&rows, time::now())?;
        // If a reader is in the way, the next pruning empties it.
        ledger.empty_log()?;
    }
    let mut answer = Answer::well(Forgotten {
        lines,
        is_done: arguments.yes,
    });
    if kept > 0 {
        answer.verdict = Err(Exit::Unhealthy.saying(format!(
            "the ledger keeps {} that the server has, or may have, as running",
            counted(kept, "run")
        )));
    }
    Ok(answer)
}
