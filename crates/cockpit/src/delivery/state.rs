//! The parts of a delivery's state. The ledger stores them as JSON, so the names are a format.

use base::model::{Ending, Gaps, Tag};
use serde::{Deserialize, Serialize};
use strum::{EnumCount, IntoStaticStr};

/// What is to happen next for the server to have the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, EnumCount)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    /// The server may have it already, under any id, and is asked first.
    Find(FindReason),
    Start(Attempts),
    /// The start may have arrived. The server lists the job only after its next commit.
    AwaitListing {
        sent: Sent,
        reply: StartReply,
    },
    /// A listing has shown the job as ours, and as running.
    Open(Additions),
    /// The stop may have arrived.
    Stopping(Stopping),
    /// The job is stopped, and its tags or its ending's details may still be missing.
    Amend(Additions),
    Done,
    /// The server's record is to be deleted and sent again.
    Replace,
    /// `ccsync erase` has removed its user. Nothing is sent for it any more.
    Erased,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum FindReason {
    /// The ledger has learned of the run after the event.
    Late,
    /// A start has gone out before.
    Lost,
}

/// What has become of the earlier starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Attempts {
    /// One has gone out before, so that the next is no live one.
    pub is_repeat: bool,
    /// The tries that the server has lost for certain.
    pub misses: u32,
}

impl Attempts {
    pub const REPEAT: Self = Self {
        is_repeat: true,
        misses: 0,
    };

    pub fn repeated(self) -> Self {
        Self {
            is_repeat: true,
            ..self
        }
    }
}

/// A start that has gone out, once or several times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Sent {
    pub attempts: Attempts,
    pub first_at: i64,
    pub last_at: i64,
    /// A try before the last may have arrived.
    pub is_in_doubt: bool,
    /// It had the ending and the tags, so that nothing is left to add.
    pub was_complete: bool,
    pub lacks_tags: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StartReply {
    None,
    /// The server has said that it has the start.
    Taken,
    /// Some job has our id, and only the next commit shows whether the server has this run too.
    Contested,
}

/// The tags and the details of the ending, which follow a start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Additions {
    pub lacks_tags: bool,
    pub failed_tags: u32,
    pub failed_edits: u32,
}

impl Additions {
    pub fn new(lacks_tags: bool) -> Self {
        Self {
            lacks_tags,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stopping {
    pub target: Target,
    #[serde(default)]
    pub sent_at: i64,
    /// A second was added to a run of no length, for a server before 1.4.3.
    #[serde(default)]
    pub is_lengthened: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Target {
    Listed,
    /// The job of this start, in the server's cache. Only a site's own `commit_wait` allows that.
    Unlisted(Sent),
}

/// What the next step waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Wait {
    /// For a change of the run.
    #[default]
    Idle,
    Now,
    Until(i64),
    Commit {
        until: i64,
    },
    /// After failures in a row that concerned this run alone.
    Retry {
        at: i64,
        tries: u32,
        cause: String,
    },
    /// For `ccsync retry`.
    Refused(String),
}

/// Whether the server's record has been replaced.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Resend {
    #[default]
    Never,
    Running {
        step: ReplaceStep,
        kept: Kept,
    },
    Replaced(Kept),
    /// The record stays, because the metric store no longer has all that its plots show.
    KeptForPlots(Kept),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ReplaceStep {
    AskForData,
    /// By `--force`, or because the server has said that no plot is lost.
    Delete,
    /// Plots would be lost, so only the trial jobs are deleted.
    GiveUp,
}

/// What a record had before it was replaced.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kept {
    pub tags: Vec<Tag>,
    /// That of the old record, if it is better than the ledger's.
    pub ending: Option<Ending>,
    /// As the server has it.
    pub old_record: Option<serde_json::Value>,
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

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What the server has, or may have, of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerCopy {
    /// `None` until a start is sent or found.
    pub cluster: Option<String>,
    /// In the server's database, which may give it to another job once this one is deleted.
    pub row: Option<i64>,
    /// Of user, project and resources. `None` also for a run that format 1 delivered.
    pub digest: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub gaps: Gaps,
    /// For each node. It is empty if the server has none, and for a run that format 1 delivered.
    #[serde(skip_serializing_if = "is_default")]
    pub gpu_ids: Vec<Vec<String>>,
    /// An older bridge, or a ledger that is gone, has sent the start.
    #[serde(skip_serializing_if = "is_default")]
    pub is_inherited: bool,
    pub stopped_by: StoppedBy,
    /// How it differs from the ledger's.
    #[serde(skip_serializing_if = "is_default")]
    pub conflict: Option<String>,
}
