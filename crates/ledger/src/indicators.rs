//! The numbers and switches that the service leaves for commands. They share the table of the cursors.

use strum::IntoStaticStr;

use crate::{Ledger, Result};

/// What a reconciliation or the watch has counted. The ledger stores the names, so they are a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Counter {
    /// The running jobs that it left alone for lack of an owner.
    Strays,
    /// The records in the history that it could not use.
    Skipped,
    /// The runs that the server could not list, when there last were any.
    Unverified,
    IdleGpus,
    UnmeasuredGpus,
}

/// The ledger stores the names, so they are a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Switch {
    /// The server takes its jobs from the events' subject.
    ServerHearsEvents,
    /// The service was started with a server.
    ServiceDelivers,
    /// The ledger is new, and the server has yet to show whether it has earlier records of our source.
    MayFollowALostLedger,
}

impl Ledger {
    pub fn counter(&self, counter: Counter) -> Result<usize> {
        let number = self.number(counter.into())?.unwrap_or(0);
        Ok(usize::try_from(number).unwrap_or(0))
    }

    pub fn counter_if_set(&self, counter: Counter) -> Result<Option<i64>> {
        self.number(counter.into())
    }

    pub fn set_counter(&self, counter: Counter, count: usize) -> Result<()> {
        self.set_number(counter.into(), count as i64)
    }

    /// `None` until the service has set it.
    pub fn switch(&self, switch: Switch) -> Result<Option<bool>> {
        Ok(self.number(switch.into())?.map(|number| number != 0))
    }

    pub fn set_switch(&self, switch: Switch, is_on: bool) -> Result<()> {
        self.set_number(switch.into(), is_on.into())
    }
}
