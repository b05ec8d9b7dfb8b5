//! `ccsync retry`

use base::{
    exit::{Exit, Result},
    model::WrittenId,
    sys::time,
};
use cockpit::{
    Delivery, Tracked,
    delivery::{self, Order},
};
use ledger::{Ledger, Selection};
use serde::Serialize;
use service::delivery::Until;

use super::{Answer, Report, Text, dispatch::Dispatch, filter::has_id, site::Site, sites::Sites};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Only this job, by the scheduler's id or by ClusterCockpit's
    #[arg(long)]
    id: Option<WrittenId>,
}

/// Those of the job.
fn refused_rows(ledger: &Ledger, id: WrittenId) -> Result<Vec<i64>> {
    let mut rows = Vec::new();
    ledger.each_tracked(Selection::Near(id), |entry: Tracked| {
        if entry.delivery.is_refused() && has_id(&entry, id) {
            rows.push(entry.row);
        }
    })?;
    Ok(rows)
}

#[derive(Serialize)]
pub struct Retries {
    retried: usize,
    delivered: usize,
}

impl Report for Retries {
    fn write(&self, text: &mut Text) {
        match self.retried {
            0 => text.line("The server has refused no run."),
            retried => text.line(format!(
                "{} of {retried} refused runs are delivered now.",
                self.delivered
            )),
        }
    }
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<Answer<Retries>> {
    site.ledger()?;
    let mut dispatch = Dispatch::open(site)?;
    let ledger = &mut dispatch.ledger;
    let rows = match arguments.id {
        None => ledger.refused_rows()?,
        Some(id) => refused_rows(ledger, id)?,
    };
    delivery::order(ledger, &rows, &Order::Retry, time::now())?;
    dispatch.deliver(Until::Finished)?;

    let retried = rows.len();
    let mut left = Vec::new();
    for row in rows {
        if !dispatch.ledger.is_settled(row)? {
            left.push(row);
        }
    }
    let mut answer = Answer::well(Retries {
        retried,
        delivered: retried - left.len(),
    });
    if let Some(&row) = left.first()
        && let Some(entry) = dispatch.ledger.tracked::<Delivery>(row)?
    {
        let reason = entry
            .delivery
            .complaint()
            .unwrap_or("no server is configured");
        answer.verdict = Err(Exit::Unhealthy.saying(format!(
            "job {} is still not delivered: {reason}",
            entry.run.written_id()
        )));
    }
    Ok(answer)
}

pub fn check_id_is_refused(sites: &Sites, arguments: &Arguments) -> Result<()> {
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
    Ok(())
}
