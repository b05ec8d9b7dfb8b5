//! The repairs that a comparison has found, and the making of them.

use anyhow::{Result, ensure};

use crate::{
    cli::exit::Exit,
    config::settings::Settings,
    ledger::{
        Ledger, Sent, Topic, {self},
    },
    model::{Fact, RunKey},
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
    /// The name for programs, and the words for people.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Added => ("added", "was missing from the ledger"),
            Self::Ended => ("ended", "ended while we were not looking"),
            Self::Inferred => (
                "inferred",
                "is gone, and nothing tells how: closed when last seen",
            ),
            Self::StartAgain => (
                "start_again",
                "is not running on the server: its start is sent again",
            ),
            Self::StopAgain => (
                "stop_again",
                "is still running on the server: its stop is sent again",
            ),
            Self::TakenOver => (
                "taken_over",
                "was left open on the server, and nothing tells how it ended: closed",
            ),
            Self::LeftAlone => (
                "left_alone",
                "is older than the scheduler's queue: left open",
            ),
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
    pub(super) failures: Vec<String>,
}

impl Plan {
    /// Notes a failure to be reported afterwards. Only a damaged ledger ends the planning.
    pub(super) fn unless_failed<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if ledger::is_damage(&error) => Err(error),
            result => Ok(result
                .map_err(|error| self.failures.push(format!("{error:#}")))
                .ok()),
        }
    }

    /// For an ending that nothing proves but the run's absence from the queue.
    pub(super) fn close(&mut self, is_in_view: bool, repair: Repair, fact: Fact) {
        self.repairs.push((
            fact.key().clone(),
            if is_in_view {
                repair
            } else {
                Repair::LeftAlone
            },
        ));
        self.facts.extend(is_in_view.then_some(fact));
    }

    pub fn apply(&self, ledger: &mut Ledger, settings: &Settings, now: i64) -> Result<()> {
        for facts in self.facts.chunks(1000) {
            ledger.record(settings, facts, now)?;
        }
        self.ids
            .iter()
            .try_for_each(|(key, id)| ledger.mark_started_as(key, *id))?;
        self.send_again
            .iter()
            .try_for_each(|&(row, sent)| ledger.send_again(row, sent, now))?;
        self.history_from
            .map_or(Ok(()), |time| ledger.note(Topic::History, time, None))
    }

    /// Fails if a part of the comparison could not be made.
    pub fn completeness(&self) -> Result<()> {
        self.failures
            .first()
            .map_or(Ok(()), |failure| Err(Exit::Unavailable.saying(failure)))?;
        let left = self
            .repairs
            .iter()
            .filter(|(_, repair)| *repair == Repair::LeftAlone)
            .count();
        ensure!(
            left == 0,
            "the scheduler's queue is younger than {}; if the old queue is gone for good, run: ccsync reconcile --force",
            counted(left, "running job")
        );
        Ok(())
    }
}
