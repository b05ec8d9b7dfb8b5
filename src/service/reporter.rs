//! Tells the log and `ccsync status` how an activity is going, without repeating itself.

use std::time::{Duration, Instant};

use super::{Error, Result};
use crate::{
    ledger,
    ledger::{Ledger, Topic},
    sys::time,
};

/// An activity that keeps working is noted this often, so that an idle service rarely writes.
const HEARTBEAT: Duration = Duration::from_secs(5);

pub struct Reporter {
    topic: Topic,
    problem: Option<String>,
    noted_at: Option<Instant>,
}

impl Reporter {
    pub fn new(topic: Topic) -> Self {
        Self {
            topic,
            problem: None,
            noted_at: None,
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
            self.noted_at = None;
        }
        if self.noted_at.is_none_or(|time| time.elapsed() >= HEARTBEAT) {
            // On a full disk this fails too, and `ccsync status` looks at the disk itself.
            if ledger
                .note(self.topic, time::now(), self.problem.as_deref())
                .is_ok()
            {
                self.noted_at = Some(Instant::now());
            }
        }
        Ok(())
    }
}
