//! How far ClusterCockpit has a run, and the only code that changes that. It does no I/O and reads no clock.
//!
//! `turn` takes a delivery and a piece of news to the next state and the next request. Each phase has its
//! function in `starting`, `ending` or `replacing`. `orders` has what reconciliation and commands can ask for.

mod ending;
mod orders;
mod replacing;
mod starting;
mod state;
#[cfg(test)]
mod tests;
mod turn;

use base::model::{Ending, Redaction};
use ledger::{DeliveryColumns, DeliveryState, Schedule, StoredDelivery};
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use self::state::{
    Additions, Attempts, FindReason, Phase, Resend, Sent, StartReply, Stopping, Target, Wait,
    is_default,
};
pub use self::{
    orders::{Order, order},
    state::{Kept, ServerCopy, StoppedBy},
};
use crate::ServerJob;

pub(crate) use self::turn::{Conditions, FAILURES_IN_AN_OUTAGE, News, Request, Situation};

/// A run of the ledger beside its delivery.
pub type Tracked = ledger::Tracked<Delivery>;
/// The same without the run's record.
pub type Outline = ledger::Outline<Delivery>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    #[serde(skip)]
    id: i64,
    #[serde(skip)]
    spares_used: u32,
    #[serde(skip)]
    is_late: bool,
    phase: Phase,
    #[serde(default, skip_serializing_if = "is_default")]
    wait: Wait,
    #[serde(default, skip_serializing_if = "is_default")]
    resend: Resend,
    /// It goes without its script, because something finds it too large.
    #[serde(default, skip_serializing_if = "is_default")]
    is_slim: bool,
    #[serde(default)]
    copy: ServerCopy,
}

/// A delivery in one word, for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Progress {
    Pending,
    Started,
    Delivered,
    Refused,
    Conflict,
    Erased,
}

impl Progress {
    /// Whether the server has all that has happened so far, and agrees.
    pub fn is_up_to_date(self) -> bool {
        matches!(self, Self::Started | Self::Delivered | Self::Erased)
    }

    pub fn of(run: &Tracked) -> Self {
        let delivery = &run.delivery;
        if delivery.is_erased() {
            Self::Erased
        } else if delivery.is_refused() {
            Self::Refused
        } else if delivery.is_backlog(run.end.is_some()) {
            Self::Pending
        } else if delivery.copy.conflict.is_some() {
            Self::Conflict
        } else if delivery.is_done() {
            Self::Delivered
        } else {
            Self::Started
        }
    }
}

impl DeliveryState for Delivery {
    fn read(stored: StoredDelivery) -> ledger::Result<Self> {
        let mut delivery = match stored.state {
            _ if stored.is_erased => Self::in_phase(Phase::Erased),
            Some(state) => serde_json::from_slice(state)?,
            None if stored.is_late => Self::in_phase(Phase::Find(FindReason::Late)),
            None => Self::in_phase(Phase::Start(Attempts::default())),
        };
        delivery.id = stored.id;
        delivery.spares_used = stored.spares_used;
        delivery.is_late = stored.is_late;
        if stored.is_due && matches!(delivery.wait, Wait::Idle | Wait::Commit { .. }) {
            delivery.wait = Wait::Now;
        }
        Ok(delivery)
    }

    fn columns(&self, has_ended: bool) -> ledger::Result<DeliveryColumns> {
        let is_history = self.is_late && has_ended && !matches!(self.phase, Phase::Open(_));
        Ok(DeliveryColumns {
            state: Some(serde_json::to_string(self)?),
            id: self.id,
            spares_used: self.spares_used,
            schedule: match self.wait {
                Wait::Idle => Schedule::Rest,
                Wait::Now => Schedule::SendAt(0),
                Wait::Until(at) | Wait::Retry { at, .. } => Schedule::SendAt(at),
                Wait::Commit { until } => Schedule::WatchUntil(until),
                Wait::Refused(_) => Schedule::Refused,
            },
            failures: self.failures(),
            is_backlog: self.is_backlog(has_ended),
            is_urgent: !is_history && !self.is_replacing(),
            is_done: self.is_done() || self.is_erased(),
            is_to_be_found: self.is_to_be_found(),
            may_be_open: self.may_be_open(),
            has_conflict: self.copy.conflict.is_some(),
            gaps: self.copy.gaps,
        })
    }
}

impl Delivery {
    fn in_phase(phase: Phase) -> Self {
        Self {
            id: 0,
            spares_used: 0,
            is_late: false,
            phase,
            wait: Wait::Idle,
            resend: Resend::Never,
            is_slim: false,
            copy: ServerCopy::default(),
        }
    }

    /// For a run of which only the server's record is at hand.
    pub fn of_record(job: &ServerJob) -> Self {
        let phase = if job.is_running() {
            Phase::Open(Additions::default())
        } else {
            Phase::Done
        };
        Self {
            id: job.job_id,
            copy: ServerCopy {
                cluster: Some(job.cluster.clone()),
                row: Some(job.row),
                gpu_ids: job.content.gpu_ids_by_node(),
                ..ServerCopy::default()
            },
            ..Self::in_phase(phase)
        }
    }

    /// The `jobId` in ClusterCockpit.
    pub fn id(&self) -> i64 {
        self.id
    }

    pub(crate) fn spares_used(&self) -> u32 {
        self.spares_used
    }

    /// The ledger has learned of the run after the event.
    pub fn is_late(&self) -> bool {
        self.is_late
    }

    pub(crate) fn is_slim(&self) -> bool {
        self.is_slim
    }

    pub fn copy(&self) -> &ServerCopy {
        &self.copy
    }

    pub fn is_done(&self) -> bool {
        self.phase == Phase::Done
    }

    pub fn is_erased(&self) -> bool {
        self.phase == Phase::Erased
    }

    pub(crate) fn is_to_be_found(&self) -> bool {
        matches!(self.phase, Phase::Find(_))
    }

    pub(crate) fn is_to_be_deleted(&self) -> bool {
        self.phase == Phase::Replace
    }

    /// A listing has shown it as running, and nothing is left to send.
    pub fn is_open_and_idle(&self) -> bool {
        matches!(self.phase, Phase::Open(_)) && self.is_idle()
    }

    pub fn is_idle(&self) -> bool {
        self.wait == Wait::Idle
    }

    /// The server has said that it has the start, and has yet to list it.
    pub fn is_in_the_cache(&self) -> bool {
        matches!(
            self.phase,
            Phase::AwaitListing {
                reply: StartReply::Taken,
                ..
            }
        )
    }

    /// The next step sends no start, so it needs no CPU and GPU ids.
    pub(crate) fn is_past_its_start(&self) -> bool {
        matches!(
            self.phase,
            Phase::Open(_) | Phase::Amend(_) | Phase::Done | Phase::Erased
        )
    }

    pub fn is_refused(&self) -> bool {
        matches!(self.wait, Wait::Refused(_))
    }

    /// Why it is refused or put off.
    pub fn complaint(&self) -> Option<&str> {
        match &self.wait {
            Wait::Retry { cause, .. } | Wait::Refused(cause) => Some(cause),
            _ => None,
        }
    }

    pub(crate) fn failures(&self) -> u32 {
        match self.wait {
            Wait::Retry { tries, .. } => tries,
            _ => 0,
        }
    }

    pub fn is_replacing(&self) -> bool {
        matches!(self.resend, Resend::Running { .. })
    }

    pub fn was_replaced(&self) -> bool {
        matches!(self.resend, Resend::Replaced(_))
    }

    /// The last try to replace the record has left it, because plots would have been lost.
    pub fn was_kept_for_its_plots(&self) -> bool {
        matches!(self.resend, Resend::KeptForPlots(_))
    }

    pub(crate) fn kept(&self) -> Option<&Kept> {
        match &self.resend {
            Resend::Never => None,
            Resend::Running { kept, .. } | Resend::Replaced(kept) | Resend::KeptForPlots(kept) => {
                Some(kept)
            }
        }
    }

    /// The record that a resend has deleted, or is about to.
    pub(crate) fn old_record(&self) -> Option<ServerJob> {
        ServerJob::deserialize(self.kept()?.old_record.as_ref()?).ok()
    }

    pub fn redact_old_record(&mut self, redaction: &Redaction) {
        let Some(before) = self.old_record() else {
            return;
        };
        let mut after = before.clone();
        after.redact(redaction);
        if after != before
            && let Resend::Running { kept, .. }
            | Resend::Replaced(kept)
            | Resend::KeptForPlots(kept) = &mut self.resend
        {
            kept.old_record = serde_json::to_value(after).ok();
        }
    }

    /// The one that the server is to have, for a run that has this one in the ledger.
    pub fn ending(&self, end: Option<Ending>) -> Option<Ending> {
        let end = end?;
        match self.kept().and_then(|kept| kept.ending) {
            Some(kept) if end.inferred || !kept.inferred => Some(kept),
            _ => Some(end),
        }
    }

    /// Whether the server has, or has said that it has, a record.
    pub fn has_record(&self) -> bool {
        match self.phase {
            Phase::Find(_) | Phase::Start(_) | Phase::Erased => false,
            Phase::AwaitListing { reply, .. } => reply == StartReply::Taken,
            _ => true,
        }
    }

    /// Whether the server may have a job that only this ledger would end or put back.
    pub fn may_be_open(&self) -> bool {
        match self.phase {
            _ if self.is_replacing() => true,
            Phase::Start(_) | Phase::Done | Phase::Erased => false,
            Phase::Find(reason) => reason == FindReason::Lost,
            _ => self.copy.conflict.is_none(),
        }
    }

    fn sent(&self) -> Option<Sent> {
        match self.phase {
            Phase::AwaitListing { sent, .. } => Some(sent),
            _ => None,
        }
    }

    /// When its start went out, if the server may have that in its cache, where no listing shows it.
    pub fn unlisted_since(&self) -> Option<i64> {
        Some(self.sent()?.last_at)
    }

    /// The same, if a listing of the job proves that the server has committed that very start.
    pub(crate) fn only_start_at(&self) -> Option<i64> {
        let Phase::AwaitListing { sent, reply } = self.phase else {
            return None;
        };
        let is_the_only_one =
            reply != StartReply::Contested && !sent.is_in_doubt && !self.is_replacing();
        is_the_only_one.then_some(sent.last_at)
    }

    fn attempts(&self) -> Attempts {
        match self.phase {
            Phase::Find(FindReason::Late) => Attempts::default(),
            Phase::Start(attempts) => attempts,
            Phase::AwaitListing { sent, .. }
            | Phase::Stopping(Stopping {
                target: Target::Unlisted(sent),
                ..
            }) => sent.attempts,
            _ => Attempts::REPEAT,
        }
    }

    /// A start has gone out before the latest, so that the latest is no live one.
    pub(crate) fn is_repeat(&self) -> bool {
        self.attempts().is_repeat
    }

    /// Whether the server still lacks something that has happened.
    fn is_backlog(&self, has_ended: bool) -> bool {
        let lacks_tags = self.sent().is_some_and(|sent| sent.lacks_tags);
        let only_lacks_a_listing = self.is_in_the_cache() && !has_ended && !lacks_tags;
        !self.is_idle() && !self.is_refused() && !only_lacks_a_listing
    }
}
