//! Tells the log and `ccsync status` how an activity is going, without repeating itself.

use std::time::Duration;

use base::sys::time::{self, Lately};
use ledger::{Ledger, Topic};

use crate::{Error, Result};

/// An activity that keeps working is noted this often, so that an idle service rarely writes.
const HEARTBEAT: Duration = Duration::from_secs(5);

pub struct Reporter {
    topic: Topic,
    problem: Option<String>,
    noted: Lately,
}

impl Reporter {
    pub fn new(topic: Topic) -> Self {
        Self {
            topic,
            problem: None,
            noted: Lately::default(),
        }
    }

    pub fn is_failing(&self) -> bool {
        self.problem.is_some()
    }

    /// Fails only for a damaged ledger, which the next start will set aside.
    pub fn report(&mut self, ledger: &Ledger, result: &Result<()>) -> Result<()> {
        if let Err(Error::Ledger(ledger::Error::Damaged(cause))) = result {
            let message =
                format!("the ledger is damaged, and will be set aside at the next start: {cause}");
            return Err(ledger::Error::Damaged(message).into());
        }
        let problem = result.as_ref().err().map(Error::to_string);
        if problem != self.problem {
            match &problem {
                Some(problem) => log::error!("{}: {problem}", self.topic.into_str()),
                None => log::info!("{} works again", self.topic.activity()),
            }
            self.problem = problem;
            self.noted = Lately::default();
        }
        // On a full disk this fails too, and `ccsync status` looks at the disk itself.
        let note = || ledger.note(self.topic, time::now(), self.problem.as_deref());
        if !self.noted.is_within(HEARTBEAT) && note().is_ok() {
            self.noted = Lately::now();
        }
        Ok(())
    }
}
