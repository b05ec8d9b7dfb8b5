//! `ccsync forget`

use super::{dispatch::Dispatch, filter::Filter, jobs, output, output::Format, site::Site};
use crate::{
    cli::exit::{Exit, Result},
    ledger::{Entry, Sent},
    sys::{text::counted, time},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    pub filter: Filter,
    /// Drop the runs; without it, they are only listed
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    pub format: Format,
}

/// Without the ledger, nobody would end it there or put it back.
fn is_unfinished_on_the_server(entry: &Entry) -> bool {
    let progress = &entry.progress;
    entry.replacing || (progress.sent == Sent::Start && progress.stored.conflict.is_none())
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<()> {
    if arguments.filter.takes_everything() {
        return Err(
            Exit::Usage.saying("say which runs to forget, for instance with --id or --refused")
        );
    }
    arguments.filter.check()?;
    let mut rows = Vec::new();
    let mut lines = Vec::new();
    let mut kept = 0;
    arguments.filter.each(&site.ledger()?, |entry| {
        if is_unfinished_on_the_server(&entry) {
            kept += 1;
        } else {
            rows.push(entry.row);
            lines.push(jobs::Line::new(entry, &site.settings));
        }
    })?;
    if arguments.yes {
        Dispatch::open(site)?.ledger.forget(&rows, time::now())?;
    }
    let runs = counted(rows.len(), "run");
    if arguments.format.json {
        output::json(&lines)?;
    } else if rows.is_empty() {
        output::print("There is no run to forget.")?;
    } else {
        jobs::table(lines, false)?;
        let verb = if arguments.yes {
            "Dropped"
        } else {
            "--yes would drop"
        };
        output::print(format!(
            "\n{verb} {runs} from the ledger. What the server has stays there."
        ))?;
    }
    if kept > 0 {
        return Err(Exit::Unhealthy.saying(format!(
            "the ledger keeps {} that the server still has as running",
            counted(kept, "run")
        )));
    }
    Ok(())
}
