//! What is known of a run only once it is over, beyond the time and the state.
//!
//! The spool and the ledger store this as JSON, so its field names are a format.

use serde::{Deserialize, Serialize};

use super::{Ending, Outcome, SeriesLoads, meta};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(u32),
    Signal(u32),
}

impl Exit {
    pub fn code(self) -> Option<u32> {
        match self {
            Self::Code(code) => Some(code),
            Self::Signal(_) => None,
        }
    }

    pub fn signal(self) -> Option<u32> {
        match self {
            Self::Code(_) => None,
            Self::Signal(signal) => Some(signal),
        }
    }

    pub fn in_words(self) -> String {
        match self {
            Self::Code(code) => format!("it exited with code {code}"),
            Self::Signal(number) => match nix::sys::signal::Signal::try_from(number as i32) {
                Ok(name) => format!("it died of signal {number} ({name})"),
                Err(_) => format!("it died of signal {number}"),
            },
        }
    }
}

/// How a run ended, as further fields of a command's JSON.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EndFields {
    pub exit_code: Option<u32>,
    pub exit_signal: Option<u32>,
    pub end_reason: Option<String>,
}

impl EndFields {
    pub fn new(end: Option<Ending>, epilogue: &Epilogue) -> Self {
        Self {
            exit_code: epilogue.exit.and_then(Exit::code),
            exit_signal: epilogue.exit.and_then(Exit::signal),
            end_reason: end.map(|end| epilogue.reason_for(end)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Epilogue {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit: Option<Exit>,
    /// Why the run was held, evicted or removed, in the scheduler's words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_memory_mb: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspension: Option<Suspension>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_milliseconds: Option<u64>,
    /// HTCondor's mean over the run, in thousandths of a busy GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_load: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_memory_mb: Option<u64>,
    /// From Slurm's peaks: the most that the mean load of its cards can have been, in thousandths.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_ceiling: Option<u32>,
    /// Slurm has been seen to measure the GPUs of these nodes. Otherwise it has 0 for any load.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gpus_are_watched: bool,
    /// The run cannot have had more, not even between two samples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_ceiling_mb: Option<u64>,
    /// Accounting has yet to tell what the run has used.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_usage: bool,
    /// `None` until the server's archive has been read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub series: Option<SeriesLoads>,
}

/// For how long a job was suspended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Suspension {
    pub seconds: i64,
    /// Those include the suspensions of the job's runs from this time on.
    pub counted_from: Option<i64>,
    /// A further suspension lasted from then to the end.
    pub open_since: Option<i64>,
}

/// One thing that an epilogue tells.
#[derive(PartialEq, Eq)]
pub struct Detail {
    /// In `metaData`.
    pub key: Option<&'static str>,
    /// In the text that a job's page shows.
    pub label: &'static str,
    pub value: String,
}

impl Epilogue {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// With what Slurm's accounting has told in `other`.
    pub fn with_usage_of(self, other: &Self) -> Self {
        Self {
            peak_memory_mb: other.peak_memory_mb,
            cpu_milliseconds: other.cpu_milliseconds,
            gpu_ceiling: other.gpu_ceiling,
            gpus_are_watched: other.gpus_are_watched,
            awaits_usage: other.awaits_usage,
            gpu_memory_mb: other.gpu_memory_mb,
            ..self
        }
    }

    pub fn awaiting_usage() -> Self {
        Self {
            awaits_usage: true,
            ..Self::default()
        }
    }

    /// Every ending has one.
    pub fn reason_for(&self, end: Ending) -> String {
        if let Some(reason) = &self.reason {
            return reason.clone();
        }
        let words = match (end.outcome, self.exit) {
            _ if end.inferred => "it vanished, and nothing tells how it ended",
            (Outcome::Completed | Outcome::Failed, Some(exit)) => return exit.in_words(),
            (Outcome::Completed, None) => "it completed",
            (Outcome::Failed, None) => "it failed, and the scheduler does not tell why",
            (Outcome::Cancelled, _) => "it was cancelled",
            (Outcome::Timeout, _) => "it reached its time limit",
            (Outcome::OutOfMemory, _) => "it needed more memory than it was given",
            (Outcome::Preempted, _) => "it was evicted or requeued",
            (Outcome::NodeFail, _) => "one of its nodes failed",
            (Outcome::BootFail, _) => "one of its nodes did not boot",
            (Outcome::Deadline, _) => "it reached its deadline",
        };
        words.into()
    }

    /// None while the run goes on.
    pub fn details(&self, end: Option<Ending>) -> Vec<Detail> {
        let mut details = Vec::new();
        let mut add = |key, label, value| {
            details.push(Detail {
                key: Some(key),
                label,
                value,
            })
        };
        match self.exit {
            Some(Exit::Code(code)) => add(meta::EXIT_CODE, "ExitCode", code.to_string()),
            Some(Exit::Signal(signal)) => add(meta::EXIT_SIGNAL, "ExitSignal", signal.to_string()),
            None => {}
        }
        if let Some(end) = end {
            add(meta::END_REASON, "Reason", self.reason_for(end));
        }
        if let Some(megabytes) = self.peak_memory_mb {
            add(meta::PEAK_MEMORY, "PeakMemoryMB", megabytes.to_string());
        }
        details
    }
}
