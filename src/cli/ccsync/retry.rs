//! `ccsync retry`

use std::collections::HashSet;

use serde_json::json;

use super::{dispatch::Dispatch, filter::has_id, output, output::Format, site::Site};
use crate::{
    cli::exit::{Exit, Result},
    ledger::{Selection, Sent},
    sys::time,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Only this job, by the scheduler's id or by ClusterCockpit's
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<()> {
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
    let runs: Vec<_> = rows.iter().map(|&row| (row, Sent::Stop)).collect();
    dispatch.ledger.send_again(&runs, time::now())?;
    dispatch.deliver()?;
    let mut left = dispatch.ledger.list(Selection::Undelivered)?;
    left.retain(|entry| rows.contains(&entry.row) && entry.delivery() != "conflict");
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
