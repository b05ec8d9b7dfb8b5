//! `ccsync rebind`

use serde_json::json;

use super::{dispatch::Dispatch, output, output::Format, site::Site};
use crate::{
    cli::exit::Result,
    model::Source,
    sys::{text, time},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Make the change; without it, only the two names are shown
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    pub format: Format,
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<()> {
    let answering = site.scheduler.source()?;
    let binding = site.ledger()?.binding()?;
    let owner = binding.source().unwrap_or(&answering);
    let is_changed = arguments.yes && owner != answering;
    if is_changed {
        let mut ledger = Dispatch::open(site)?.ledger;
        ledger
            .edit_binding(|binding| binding.rename(Source::Told(answering.clone()), time::now()))?;
    }
    if arguments.format.json {
        return output::json(
            &json!({"ledger": owner, "scheduler": answering, "changed": is_changed}),
        );
    }
    let sentence = if is_changed {
        format!(
            "The ledger now belongs to {answering}. Go on with: {}",
            site.scheduler.checks(false).restart_command()
        )
    } else if owner == answering {
        format!("The ledger belongs to {answering} already.")
    } else {
        format!(
            "The ledger belongs to {owner}, and {answering} answers. If that is the same scheduler under a new name, add --yes."
        )
    };
    output::print(text::printable(&sentence))
}
