//! What is known of a run only once it is over, beyond the time and the state.
//!
//! The spool and the ledger store this as JSON, so its field names are a format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(u32),
    Signal(u32),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Epilogue {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit: Option<Exit>,
    /// Why the run was held or evicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_memory_mb: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspension: Option<Suspension>,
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
pub struct Detail {
    /// In `metaData`.
    pub key: &'static str,
    /// In the text that a job's page shows.
    label: &'static str,
    pub value: String,
}

impl Epilogue {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn details(&self) -> Vec<Detail> {
        let mut details = Vec::new();
        let mut add = |key, label, value| details.push(Detail { key, label, value });
        match self.exit {
            Some(Exit::Code(code)) => add("exitCode", "ExitCode", code.to_string()),
            Some(Exit::Signal(signal)) => add("exitSignal", "ExitSignal", signal.to_string()),
            None => {}
        }
        if let Some(reason) = &self.reason {
            add("endReason", "Reason", reason.clone());
        }
        if let Some(megabytes) = self.peak_memory_mb {
            add("peakMemoryMB", "PeakMemoryMB", megabytes.to_string());
        }
        details
    }

    /// For the end of the info text. Each line begins with a line break.
    pub fn lines(&self) -> String {
        let line = |detail: &Detail| format!("\n{}={}", detail.label, detail.value);
        self.details().iter().map(line).collect()
    }
}
