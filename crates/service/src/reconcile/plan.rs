//! The repairs that a comparison has found, and the making of them.

use std::collections::{BTreeMap, HashMap, HashSet};

use base::{
    config::Settings,
    model::{Binding, Ending, Fact, Gap, Run, RunKey, Source},
    sys::text::counted,
};
use cockpit::{Outline, delivery::Order};
use ledger::{BlindTime, Counter, Cursor, HistorySpan, LateFigure, Ledger, Provenance, Switch};
use strum::IntoStaticStr;

use crate::{Error, Result};

/// Programs read the names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Repair {
    Added,
    Ended,
    Inferred,
    Reopened,
    TakenBack,
    Corrected,
    StartAgain,
    StopAgain,
    Missing,
    TakenOver,
    Trial,
    Conflict,
    LeftAlone,
    Unowned,
}

impl Repair {
    /// For people. It follows the name of the job.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Added => "was missing from the ledger",
            Self::Ended => "ended while ccsync was not watching",
            Self::Inferred => "is gone, and nothing tells how: closed when last seen",
            Self::Reopened => "was closed by a guess, and still runs: opened again",
            Self::TakenBack => "was missing from the ledger: taken back from the server",
            Self::Corrected => "has a guessed ending on the server: corrected",
            Self::StartAgain => "is not running on the server: its start is sent again",
            Self::StopAgain => "is still running on the server: its stop is sent again",
            Self::TakenOver => {
                "was left open on the server, and nothing tells how it ended: closed"
            }
            Self::Trial => "has a trial job from a resend: removed",
            Self::LeftAlone => "is older than the scheduler's queue: left open",
            Self::Missing => "was delivered, but the server has lost it: sent again",
            Self::Conflict => "is wrong on the server: left to ccsync resend",
            Self::Unowned => {
                "has no source, and the scheduler does not know it: left open, unless --force is given"
            }
        }
    }

    pub fn changes_something(self) -> bool {
        !matches!(self, Self::LeftAlone | Self::Unowned)
    }
}

/// What the server has shown of a new ledger.
#[derive(Clone, Copy)]
pub(super) enum Beginning {
    First,
    /// The lost ledger may have had undelivered runs from this time on.
    AfterALoss {
        since: i64,
    },
}

#[derive(Default)]
pub struct Plan {
    pub repairs: Vec<(RunKey, Repair)>,
    /// The ledger's, as it will be under the present settings.
    pub binding: Binding,
    /// The name of the scheduler, if it has answered.
    pub(super) source: Option<String>,
    pub(super) facts: Vec<Fact>,
    /// By row, each with the run as it was compared.
    orders: BTreeMap<i64, (Outline, Order)>,
    /// The rows of runs that the server has twice.
    doubled: HashSet<i64>,
    /// The endings of runs that only the server has, as running.
    left_open: Vec<Fact>,
    /// By row.
    pub(super) figures: Vec<(i64, LateFigure)>,
    /// Those for which somebody is still to be asked, as they will be afterwards.
    pub(super) blind_times: Vec<BlindTime>,
    /// What `Cursor::TakeBackFrom` will be afterwards.
    pub(super) take_back_from: Option<i64>,
    pub(super) beginning: Option<Beginning>,
    pub(super) history: Option<HistorySpan>,
    /// The last delivery that the audit has seen.
    pub(super) verified: Option<i64>,
    pub(super) counters: HashMap<Counter, usize>,
    /// Why a part of the comparison could not be made.
    failure: Option<Error>,
}

impl Plan {
    /// Keeps the first failure, to be reported afterwards. Only a damaged ledger ends the planning.
    pub(super) fn survive<T>(&mut self, step: Result<T>) -> Result<Option<T>> {
        match step {
            Ok(value) => return Ok(Some(value)),
            Err(damage @ Error::Ledger(ledger::Error::Damaged(_))) => return Err(damage),
            Err(error) => self.failure.get_or_insert(error),
        };
        Ok(None)
    }

    /// For a blind time that the history has covered. A scheduler that has crashed forgets runs that we had sent.
    pub(super) fn take_back_since(&mut self, time: i64) {
        self.take_back_from = Some(time.min(self.take_back_from.unwrap_or(time)));
    }

    /// For a run that is absent from the queue. The ledger has it only if its ending is inferred.
    pub(super) fn close(&mut self, repair: Repair, fact: Fact) {
        self.repairs.push((fact.key().clone(), repair));
        match repair {
            Repair::Inferred => self.facts.push(fact),
            Repair::Ended | Repair::TakenOver => self.left_open.push(fact),
            _ => {}
        }
    }

    pub(super) fn send_again(&mut self, run: &Outline, repair: Repair) {
        let earlier = self.orders.insert(run.row, (run.clone(), Order::FindAgain));
        if earlier.is_none_or(|(_, order)| order != Order::FindAgain) {
            self.repairs.push((run.key.clone(), repair));
        }
    }

    pub(super) fn note_double(&mut self, run: &Outline, other_id: i64) {
        let conflict = format!("the server has it a second time, as {other_id}");
        self.note_conflict(run, Some(conflict));
        self.doubled.insert(run.row);
    }

    /// Unless the run has an order already.
    fn note(&mut self, run: &Outline, order: Order) {
        self.orders.entry(run.row).or_insert((run.clone(), order));
    }

    /// `None` if the server's record is right.
    pub(super) fn note_conflict(&mut self, run: &Outline, conflict: Option<String>) {
        if self.doubled.contains(&run.row) {
            return;
        }
        if conflict.is_some() {
            self.repairs.push((run.key.clone(), Repair::Conflict));
        }
        if conflict != run.delivery.copy().conflict {
            self.note(run, Order::NoteConflict(conflict));
        }
    }

    pub(super) fn note_gap(&mut self, run: &Outline, gap: Gap) {
        if !run.delivery.copy().gaps.has(gap) {
            self.note(run, Order::NoteGap(gap));
        }
    }

    /// The runs that it would state, some of them more than once.
    pub fn stated_runs(&self) -> impl Iterator<Item = (&Run, Option<Ending>)> {
        let facts = self.facts.iter().chain(&self.left_open);
        facts.filter_map(|fact| match fact {
            Fact::Ran { run, end, .. } => Some((&**run, *end)),
            Fact::Ended { .. } => None,
        })
    }

    pub fn apply(&self, ledger: &mut Ledger, settings: &Settings, now: i64) -> Result<()> {
        if let Some(name) = &self.source {
            ledger.edit_binding(|binding| binding.admit(Source::Told(name.clone()), now))??;
        }
        for facts in self.facts.chunks(1000) {
            ledger.record_as(Provenance::Past, settings, facts, now)?;
        }
        ledger.record_as(Provenance::LeftOpen, settings, &self.left_open, now)?;
        let rows = Vec::from_iter(self.orders.keys().copied());
        ledger.change_deliveries(&rows, now, |run: Outline| {
            let (compared, order) = self.orders.get(&run.row)?;
            // The sender or a command may have got further since.
            let is_as_compared = compared.delivery == run.delivery;
            is_as_compared.then(|| run.delivery.obey(order.clone()))
        })?;
        for figures in self.figures.chunks(1000) {
            ledger.note_late_figures(figures, now)?;
        }
        if let Some(time) = self.take_back_from {
            ledger.set_cursor(Cursor::TakeBackFrom, time)?;
        }
        for time in &self.blind_times {
            ledger.update_blind_time(time)?;
        }
        match self.beginning {
            Some(Beginning::First) => ledger.set_switch(Switch::MayFollowALostLedger, false)?,
            Some(Beginning::AfterALoss { since }) => {
                log::warn!(
                    "the server has records of this scheduler that this ledger never sent, so an earlier ledger was lost; ccsync reads the scheduler's history to find its runs"
                );
                ledger.look_back_to(since, now)?;
            }
            None => {}
        }
        ledger.set_damaged_runs_aside(now)?;
        if let Some(span) = self.history {
            ledger.note_history_read(span)?;
        }
        if let Some(sequence) = self.verified {
            ledger.set_cursor(Cursor::Verified, sequence)?;
        }
        for (&counter, &count) in &self.counters {
            ledger.set_counter(counter, count)?;
        }
        Ok(())
    }

    fn left_alone(&self) -> usize {
        let kinds = self.repairs.iter().map(|(_, repair)| *repair);
        kinds.filter(|&kind| kind == Repair::LeftAlone).count()
    }

    pub fn is_complete(&self) -> bool {
        !self.has_failed() && self.left_alone() == 0
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Fails if a part of the comparison could not be made, or a run was left alone.
    pub fn completeness(self) -> Result<()> {
        match (self.left_alone(), self.failure) {
            (_, Some(failure)) => Err(failure),
            (0, None) => Ok(()),
            (left, None) => Err(Error::Unresolved(format!(
                "the scheduler's queue is younger than {}; if the old queue is gone for good, run: ccsync reconcile --force",
                counted(left, "running job")
            ))),
        }
    }
}
