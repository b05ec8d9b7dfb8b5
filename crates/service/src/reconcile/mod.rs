//! Compares the server, the ledger and the scheduler, and repairs the ledger so that the sender
//! brings the server into line.
//!
//! The three are read in that order. So a job that runs on the server and that the scheduler no
//! longer has is really over, and did not just start between two looks.

mod audit;
mod late_figures;
mod lost_records;
mod plan;
mod planned_ledger;
mod reconciler;
mod running;
mod scheduler_side;
#[cfg(test)]
mod tests;

use base::model::Source;
use cockpit::{Api, Transport};
use ledger::{Cursor, NextToAsk};

pub use self::{
    plan::{Plan, Repair},
    reconciler::{Memory, Options, Reconciler},
};
use crate::{Error, Result};

impl Reconciler<'_> {
    /// Changes nothing. Each side is repaired even while the other cannot be asked.
    pub fn plan(mut self, server: Option<&mut Api<impl Transport>>, now: i64) -> Result<Plan> {
        let mut plan = Plan::default();
        plan.binding = self.ledger.binding()?;
        let source = self.scheduler.source();
        if let Ok(name) = &source {
            plan.binding.admit(Source::Told(name.clone()), now)?;
            plan.source = Some(name.clone());
        }
        let cluster = server.as_ref().map(|server| server.cluster());
        plan.binding.follow(self.settings.origin, cluster, now);

        // In a trial the server's jobs are another bridge's.
        let mut server = server.filter(|_| !self.settings.is_read_only);
        plan.take_back_from = self.ledger.cursor(Cursor::TakeBackFrom)?;
        plan.blind_times = self.ledger.blind_times()?;
        plan.blind_times
            .retain(|time| time.next != NextToAsk::Nobody);
        let strays = match &mut server {
            Some(server) => self.compare_with_server(server, now, &mut plan),
            None => Ok(Vec::new()),
        };
        let strays = plan.survive(strays.map_err(|error| match error {
            Error::Server(why) => {
                Error::Server(format!("the server's jobs were not compared: {why}"))
            }
            other => other,
        }))?;
        let server = server.filter(|_| strays.is_some());
        if plan.survive(source.map_err(Error::from))?.is_some() {
            let completed = self.complete_figures(&mut plan);
            plan.survive(completed)?;
            let compared = scheduler_side::compare(&mut self, strays, now, &mut plan);
            if plan.survive(compared)?.is_some()
                && let Some(server) = server
            {
                let searched = self.look_for_an_earlier_ledger(server, &mut plan);
                plan.survive(searched)?;
                let taken = self.take_records_back(server, now, &mut plan);
                plan.survive(taken)?;
            }
        }
        Ok(plan)
    }

    fn compare_with_server(
        &mut self,
        api: &mut Api<impl Transport>,
        now: i64,
        plan: &mut Plan,
    ) -> Result<Vec<running::Stray>> {
        let strays = self.compare_running_jobs(api, plan)?;
        let audit = audit::Audit {
            api,
            plan,
            ledger: self.ledger,
            shortest_run: self.settings.shortest_waste,
            origin: self.settings.origin,
            now,
            unarchived: Vec::new(),
        };
        match self.options.since {
            Some(time) => audit.since(time)?,
            None => audit.of_the_latest()?,
        }
        Ok(strays)
    }
}
