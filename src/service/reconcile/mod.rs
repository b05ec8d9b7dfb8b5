//! Compares the server, the ledger and the scheduler, and repairs the ledger so that the sender
//! brings the server into line.
//!
//! The three are read in that order. So a job that runs on the server and that the scheduler no
//! longer has is really over, and did not just start between two looks.

mod ended;
mod memory;
mod plan;
mod planned_ledger;
mod running;
mod scheduler_side;
#[cfg(test)]
mod tests;

use self::running::Stray;
pub use self::{
    memory::Memory,
    plan::{Plan, Repair},
};
use super::{Error, Result};
use crate::{
    cockpit::{Api, Transport, audit::Audit},
    config::Settings,
    ledger::Ledger,
    model::Source,
    scheduler::{Runs, ServiceState},
};

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Closes runs that are older than the queue, and jobs of no known owner.
    pub force: bool,
    /// Compares all runs that ended from this time on, in the history and on the server.
    pub since: Option<i64>,
}

pub struct Reconciler<'a, T> {
    pub settings: &'a Settings,
    pub scheduler: &'a dyn Runs,
    pub server: Option<&'a mut Api<T>>,
    pub service: ServiceState,
    pub options: Options,
    pub memory: &'a mut Memory,
}

impl<T: Transport> Reconciler<'_, T> {
    /// Changes nothing. Each side is repaired even while the other cannot be asked.
    pub fn plan(&mut self, ledger: &Ledger, now: i64) -> Result<Plan> {
        let mut plan = Plan::new(ledger.binding()?);
        let source = self.scheduler.source();
        if let Ok(name) = &source {
            plan.binding.admit(Source::Told(name.clone()), now)?;
        }
        plan.binding.follow(
            self.settings.origin,
            self.server.as_ref().map(|server| server.cluster()),
            now,
        );

        let mut strays = None;
        match self.compare_with_server(ledger, now, &mut plan) {
            Ok(found) => strays = Some(found),
            Err(Error::Server(cause)) => plan.note_failure(Error::Server(format!(
                "the server's jobs were not compared: {cause}"
            )))?,
            Err(error) => plan.note_failure(error)?,
        }
        let compared = match source {
            Ok(name) => {
                plan.source = Some(name);
                scheduler_side::Comparison {
                    scheduler: self.scheduler,
                    ledger,
                    settings: self.settings,
                    service: self.service,
                    options: self.options,
                    memory: self.memory,
                }
                .make(strays, now, &mut plan)
            }
            Err(error) => Err(error.into()),
        };
        if let Err(error) = compared {
            plan.note_failure(error)?;
        }
        Ok(plan)
    }

    fn compare_with_server(
        &mut self,
        ledger: &Ledger,
        now: i64,
        plan: &mut Plan,
    ) -> Result<Vec<Stray>> {
        // In a trial the server's jobs are another bridge's.
        let Some(server) = self
            .server
            .as_deref_mut()
            .filter(|_| !self.settings.is_read_only)
        else {
            return Ok(Vec::new());
        };
        let binding = plan.binding.clone();
        let strays = running::Comparison {
            server,
            ledger,
            settings: self.settings,
            binding: &binding,
            memory: self.memory,
        }
        .make(plan)?;
        let mut audit = Audit {
            api: server,
            binding: &binding,
            origin: self.settings.origin,
            now,
            metrics: None,
        };
        match self.options.since {
            Some(since) => ended::verify_since(&mut audit, ledger, since, plan)?,
            None => ended::verify_the_latest(&mut audit, ledger, plan)?,
        }
        Ok(strays)
    }
}
