//! `ccsync forget`

use super::{dispatch::Dispatch, filter::Filter, jobs, output, output::Format, site::Site};
use crate::{
    cli::exit::{Exit, Result},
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
        if entry.delivery.may_be_open() {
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
            "the ledger keeps {} that the server has, or may have, as running",
            counted(kept, "run")
        )));
    }
    Ok(())
}
