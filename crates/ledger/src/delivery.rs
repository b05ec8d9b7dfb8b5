//! How far ClusterCockpit has a run. Only `cockpit::transition` changes it.
//!
//! The ledger stores this as JSON, so the names are a format.

use base::model::{Ending, Gaps, Tag};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The server may have it already, under any id, and is asked first.
    ToFind,
    #[default]
    ToStart,
    /// The start may have arrived.
    StartSent,
    /// The server has said that it has the start. It lists the job only after its next commit.
    StartTaken,
    /// Some job has our id, and only the next commit shows whether the server has this run too.
    Contested,
    /// A listing has shown the job as ours.
    Seen,
    /// The stop may have arrived.
    StopSent,
    /// It was stopped before any listing showed it, so its tags and its ending are still to be added.
    StoppedUnseen,
    Delivered,
    /// The server's record is to be deleted and sent again.
    ToReplace,
    /// `ccsync erase` has removed its user. Nothing is sent for it any more.
    Erased,
}

/// When the sender has to turn to a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Duty {
    /// At its end, if ever.
    #[default]
    Rest,
    SendAt(i64),
    /// After the server's next commit, and at the latest at this time.
    WatchUntil(i64),
    /// After `ccsync retry`.
    Refused,
}

/// Who ended the job on the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoppedBy {
    /// Nobody yet, or a request whose answer we did not see.
    #[default]
    Unknown,
    OurRequest,
    /// An older bridge, or a ledger that is gone. It saw the end, which we have only from history.
    Predecessor,
    /// cc-slurm-adapter, whose one record of the job includes this later run. It gets none of its own.
    OneRecordForAll,
}

/// What the server has, or may have, of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stored {
    /// `None` until a start is sent or found.
    pub cluster: Option<String>,
    /// In the server's database, which may give it to another job once this one is deleted.
    pub row: Option<i64>,
    /// Of user, project and resources. `None` also for a run that format 1 delivered.
    pub digest: Option<i64>,
    pub gaps: Gaps,
    /// For each node. It is empty if the server has none, and for a run that format 1 delivered.
    pub gpu_ids: Vec<Vec<String>>,
    /// An older bridge, or a ledger that is gone, has sent the start.
    pub is_inherited: bool,
    pub stopped_by: StoppedBy,
    /// How it differs from the ledger's.
    pub conflict: Option<String>,
}

/// The tries to get one start into the server's listings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sending {
    pub first_at: i64,
    pub last_at: i64,
    /// A try before the last may have arrived.
    pub is_in_doubt: bool,
    /// It was whole, so that nothing is left to add.
    pub was_complete: bool,
    /// The tries that the server has lost for certain.
    pub misses: u32,
    /// The tags and edits that it has failed to take.
    pub failed_additions: u32,
}

/// What `ccsync resend` has asked for, and what the deleted record had.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Replacement {
    pub is_under_way: bool,
    /// By `--force`, or because the server has said that no plot is lost.
    pub may_delete: bool,
    pub tags: Vec<Tag>,
    /// That of the old record, if it is better than the ledger's.
    pub ending: Option<Ending>,
    /// As the server has it.
    pub old_record: Option<serde_json::Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delivery {
    /// The `jobId` in ClusterCockpit.
    pub id: i64,
    pub spares_used: u32,
    pub stage: Stage,
    #[serde(skip)]
    pub duty: Duty,
    /// It was found after the event.
    pub is_late: bool,
    /// A start has gone out before, so that the next is no live one.
    pub is_repeat: bool,
    /// It goes without its script, because something finds it too large.
    pub is_slim: bool,
    pub has_tags_to_add: bool,
    pub sending: Option<Sending>,
    pub stored: Stored,
    pub replacement: Option<Replacement>,
    /// Failures in a row that concerned this run alone.
    pub tries: u32,
    /// Why it is refused, put off or not replaced.
    pub message: Option<String>,
    /// Counts its changes, so that no writer overwrites what it has not read.
    #[serde(skip)]
    pub(super) version: i64,
}

impl Delivery {
    pub fn is_refused(&self) -> bool {
        self.duty == Duty::Refused
    }

    pub fn is_replacing(&self) -> bool {
        matches!(&self.replacement, Some(replacement) if replacement.is_under_way)
    }

    /// The one that the server is to have, for a run that has this one in the ledger.
    pub fn ending(&self, end: Option<Ending>) -> Option<Ending> {
        let kept = self.replacement.as_ref().and_then(|old| old.ending);
        end.map(|end| kept.unwrap_or(end))
    }

    /// Whether the server has, or has said that it has, a record.
    pub fn has_record(&self) -> bool {
        use Stage::*;
        !matches!(
            self.stage,
            ToFind | ToStart | StartSent | Contested | Erased
        )
    }

    /// Whether the server may have a job that only this ledger would end or put back.
    pub fn may_be_open(&self) -> bool {
        match self.stage {
            _ if self.is_replacing() => true,
            Stage::ToStart | Stage::Delivered | Stage::Erased => false,
            Stage::ToFind => self.is_repeat,
            _ => self.stored.conflict.is_none(),
        }
    }

    /// When its start went out, if the server may have that in its cache, where no listing shows it.
    pub fn unlisted_since(&self) -> Option<i64> {
        let is_unlisted = matches!(
            self.stage,
            Stage::StartSent | Stage::StartTaken | Stage::Contested
        );
        let sending = self.sending.as_ref().filter(|_| is_unlisted)?;
        Some(sending.last_at)
    }

    /// Whether the server still lacks something that has happened.
    pub fn is_backlog(&self, has_ended: bool) -> bool {
        let only_lacks_a_listing =
            self.stage == Stage::StartTaken && !has_ended && !self.has_tags_to_add;
        !matches!(self.duty, Duty::Rest | Duty::Refused) && !only_lacks_a_listing
    }
}
