//! `ccsync retry`

use serde_json::json;

use super::{
    dispatch::Dispatch,
    filter::has_id,
    output::{self, Format},
    site::Site,
    sites::Sites,
};
use crate::{
    cli::exit::{Exit, Result},
    cockpit::transition::{self, Order},
    ledger::{Ledger, Selection},
    model::WrittenId,
    service::delivery::Until,
    sys::time,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Only this job, by the scheduler's id or by ClusterCockpit's
    #[arg(long)]
    id: Option<WrittenId>,
    #[command(flatten)]
    format: Format,
}

/// Those of the job.
fn refused_rows(ledger: &Ledger, id: WrittenId) -> Result<Vec<i64>> {
    let mut rows = Vec::new();
    ledger.each(Selection::Near(id), |entry| {
        if entry.delivery.is_refused() && has_id(&entry, id) {
            rows.push(entry.row);
        }
    })?;
    Ok(rows)
}

fn retry(site: &Site, arguments: &Arguments) -> Result<()> {
    site.ledger()?;
    let mut dispatch = Dispatch::open(site)?;
    let ledger = &mut dispatch.ledger;
    let rows = match arguments.id {
        None => ledger.refused_rows()?,
        Some(id) => refused_rows(ledger, id)?,
    };
    transition::order(ledger, &rows, &Order::Retry, time::now())?;
    dispatch.deliver(Until::Finished)?;

    let retried = rows.len();
    let mut left = Vec::new();
    for row in rows {
        if !dispatch.ledger.is_settled(row)? {
            left.push(row);
        }
    }
    let delivered = retried - left.len();
    if arguments.format.json {
        output::json(&json!({"retried": retried, "delivered": delivered}))?;
    } else if retried == 0 {
        output::print("The server has refused no run.")?;
    } else {
        output::print(format!(
            "{delivered} of {retried} refused runs are delivered now."
        ))?;
    }

    if let Some(&row) = left.first()
        && let Some(entry) = dispatch.ledger.entry(row)?
    {
        let reason = entry
            .delivery
            .message
            .as_deref()
            .unwrap_or("no server is configured");
        return Err(Exit::Unhealthy.saying(format!(
            "job {} is still not delivered: {reason}",
            entry.run.written_id()
        )));
    }
    Ok(())
}

pub fn run(sites: &Sites, arguments: &Arguments) -> Result<()> {
    if let Some(id) = arguments.id {
        let mut refused = 0;
        for (_, ledger) in sites.ledgers()? {
            refused += refused_rows(&ledger, id)?.len();
        }
        if refused == 0 {
            return Err(Exit::Unhealthy.saying(format!(
                "no refused run has the id {id}; ccsync explain {id} says where the job is"
            )));
        }
    }
    sites.each_with_server(arguments.format, |site| retry(site, arguments))
}
