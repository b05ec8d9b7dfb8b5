//! A run, which is one stay of a job on its nodes, and the facts that trackers state about it.
//!
//! The spool and the ledger store these types as JSON, so their field names are a format.

use serde::{Deserialize, Serialize};

use crate::index_set::IndexSet;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunKey {
    /// The scheduler's own id: `12.3` or `4711`.
    pub job: String,
    pub start: i64,
    /// Tells apart runs that start in the same second. 0 where that cannot happen.
    pub attempt: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub key: RunKey,
    /// Tells apart two jobs that got the same id. 0 if unknown.
    pub submitted: i64,
    /// Runs of this job that the scheduler counted before this one.
    pub earlier_runs: u32,
    pub array_id: Option<i64>,
    pub user: String,
    pub project: String,
    pub partition: String,
    pub sharing: Sharing,
    /// Seconds, or 0 for no limit.
    pub walltime: i64,
    pub cpus: u32,
    pub gpus: u32,
    pub nodes: Vec<Node>,
    pub meta: Vec<(String, String)>,
    pub tags: Vec<(String, String)>,
}

impl Run {
    pub fn meta(&self, key: &str) -> Option<&str> {
        let (_, value) = self.meta.iter().find(|(name, _)| name == key)?;
        Some(value)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub host: String,
    /// The scheduler's names. The GPU map is applied when the run is sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<String>,
    /// The run holds a part of these GPUs, so that others may hold them too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shares_gpus: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cores: Option<Cores>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
}

/// A node's allocated cores in the scheduler's numbering, which is not that of the OS.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cores {
    /// `(socket * cores per socket + core) * threads per core + thread`
    Threads(IndexSet),
    /// The cores of each socket.
    BySocket(Vec<IndexSet>),
}

/// A node's processors as the scheduler counts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub sockets: u32,
    pub cores_per_socket: u32,
    /// Saved JSON does not tell it.
    pub threads_per_core: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sharing {
    #[serde(rename = "none")]
    Exclusive,
    SingleUser,
    #[default]
    MultiUser,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    Preempted,
    NodeFail,
    BootFail,
    Deadline,
}

impl Outcome {
    pub const ALL: [Self; 9] = [
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
        Self::Timeout,
        Self::OutOfMemory,
        Self::Preempted,
        Self::NodeFail,
        Self::BootFail,
        Self::Deadline,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Timeout => "timeout",
            Self::OutOfMemory => "out_of_memory",
            Self::Preempted => "preempted",
            Self::NodeFail => "node_fail",
            Self::BootFail => "boot_fail",
            Self::Deadline => "deadline",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|outcome| outcome.name() == name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub time: i64,
    pub outcome: Outcome,
    /// Nothing told how or when the run ended.
    pub inferred: bool,
}

impl Ending {
    pub fn known(time: i64, outcome: Outcome) -> Self {
        Self {
            time,
            outcome,
            inferred: false,
        }
    }

    pub fn vanished(last_seen: i64) -> Self {
        Self {
            time: last_seen,
            outcome: Outcome::Failed,
            inferred: true,
        }
    }
}

/// Stating a fact twice is harmless: the ledger keeps the first record and the first true ending.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Ran {
        run: Box<Run>,
        end: Option<Ending>,
        /// Found after the event, so that the ledger or the server may know it already.
        late: bool,
    },
    /// Ends the run if the ledger has it, and invents none.
    Ended { key: RunKey, end: Ending },
}

impl Fact {
    pub fn ran(run: Run, end: Option<Ending>, late: bool) -> Self {
        Self::Ran {
            run: Box::new(run),
            end,
            late,
        }
    }

    pub fn key(&self) -> &RunKey {
        match self {
            Self::Ran { run, .. } => &run.key,
            Self::Ended { key, .. } => key,
        }
    }

    pub fn end(&self) -> Option<Ending> {
        match self {
            Self::Ran { end, .. } => *end,
            Self::Ended { end, .. } => Some(*end),
        }
    }
}
