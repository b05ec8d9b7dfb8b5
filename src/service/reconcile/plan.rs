//! The repairs that a comparison has found, and the making of them.

use crate::{
    config::Settings,
    ledger,
    ledger::{Ledger, Sent, Topic},
    model::{Fact, RunKey},
    service::{Error, Result},
    sys::text::counted,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    Added,
    Ended,
    Inferred,
    StartAgain,
    StopAgain,
    TakenOver,
    LeftAlone,
}

impl Repair {
    /// For programs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Ended => "ended",
            Self::Inferred => "inferred",
            Self::StartAgain => "start_again",
            Self::StopAgain => "stop_again",
            Self::TakenOver => "taken_over",
            Self::LeftAlone => "left_alone",
        }
    }

    /// For people. It follows the name of the job.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Added => "was missing from the ledger",
            Self::Ended => "ended while we were not looking",
            Self::Inferred => "is gone, and nothing tells how: closed when last seen",
            Self::StartAgain => "is not running on the server: its start is sent again",
            Self::StopAgain => "is still running on the server: its stop is sent again",
            Self::TakenOver => {
                "was left open on the server, and nothing tells how it ended: closed"
            }
            Self::LeftAlone => "is older than the scheduler's queue: left open",
        }
    }
}

#[derive(Default)]
pub struct Plan {
    pub repairs: Vec<(RunKey, Repair)>,
    pub(super) facts: Vec<Fact>,
    pub(super) send_again: Vec<(i64, Sent)>,
    /// The server's ids for runs in `facts`.
    pub(super) ids: Vec<(RunKey, i64)>,
    pub(super) history_from: Option<i64>,
    /// Why a part of the comparison could not be made.
    failure: Option<Error>,
}

impl Plan {
    /// Keeps the first failure, to be reported afterwards. Only a damaged ledger ends the planning.
    pub(super) fn note_failure(&mut self, error: Error) -> Result<()> {
        if matches!(error, Error::Ledger(ledger::Error::Damaged(_))) {
            return Err(error);
        }
        self.failure.get_or_insert(error);
        Ok(())
    }

    /// For an ending that nothing proves but the run's absence from the queue.
    pub(super) fn close(&mut self, is_in_view: bool, repair: Repair, fact: Fact) {
        let key = fact.key().clone();
        if is_in_view {
            self.repairs.push((key, repair));
            self.facts.push(fact);
        } else {
            self.repairs.push((key, Repair::LeftAlone));
        }
    }

    pub fn apply(&self, ledger: &mut Ledger, settings: &Settings, now: i64) -> Result<()> {
        for facts in self.facts.chunks(1000) {
            ledger.record(settings, facts, now)?;
        }
        for (key, id) in &self.ids {
            ledger.mark_started_as(key, *id)?;
        }
        for &(row, sent) in &self.send_again {
            ledger.send_again(row, sent, now)?;
        }
        if let Some(time) = self.history_from {
            ledger.note(Topic::History, time, None)?;
        }
        Ok(())
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Fails if a part of the comparison could not be made, or a run was left alone.
    pub fn completeness(self) -> Result<()> {
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        match self
            .repairs
            .iter()
            .filter(|(_, repair)| *repair == Repair::LeftAlone)
            .count()
        {
            0 => Ok(()),
            left => Err(Error::Unresolved(format!(
                "the scheduler's queue is younger than {}; if the old queue is gone for good, run: ccsync reconcile --force",
                counted(left, "running job")
            ))),
        }
    }
}
