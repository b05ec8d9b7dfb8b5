//! What reconciliation and the administrator can ask of a delivery.

use base::model::Gap;
use ledger::Ledger;

use super::{
    Delivery, Outline,
    state::{FindReason, Phase, ReplaceStep, Resend, Wait},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    Retry,
    /// The server is to be asked, and to get whatever it lacks.
    FindAgain,
    /// `None` ends a conflict.
    NoteConflict(Option<String>),
    NoteGap(Gap),
    Replace {
        force: bool,
    },
}

/// Gives an order to each of these runs.
pub fn order(ledger: &mut Ledger, rows: &[i64], order: &Order, now: i64) -> ledger::Result<()> {
    ledger.change_deliveries(rows, now, |run: Outline| {
        Some(run.delivery.obey(order.clone()))
    })
}

impl Delivery {
    pub fn obey(mut self, order: Order) -> Self {
        match order {
            _ if self.is_erased() => {}
            Order::NoteConflict(conflict) => self.copy.conflict = conflict,
            Order::NoteGap(gap) => self.copy.gaps.add(gap),
            Order::Retry => self.wait = Wait::Now,
            Order::FindAgain if self.phase == Phase::Replace => self.wait = Wait::Now,
            Order::FindAgain => {
                self.lose_track();
                self.wait = Wait::Now;
            }
            Order::Replace { force: true } => self.begin_replacing(ReplaceStep::Delete),
            Order::Replace { force: false } => self.begin_replacing(ReplaceStep::AskForData),
        }
        self
    }

    pub(super) fn lose_track(&mut self) {
        self.phase = Phase::Find(FindReason::Lost);
        self.copy.row = None;
    }

    pub(super) fn begin_replacing(&mut self, step: ReplaceStep) {
        self.phase = Phase::Replace;
        self.wait = Wait::Now;
        self.go_to_step(step);
    }

    pub(super) fn go_to_step(&mut self, step: ReplaceStep) {
        let kept = self.kept().cloned().unwrap_or_default();
        self.resend = Resend::Running { step, kept };
    }
}
