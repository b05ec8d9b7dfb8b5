//! How and when a run has ended.
//!
//! The spool stores these types as JSON, so their field names are a format.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn from_name(name: &str) -> Option<Self> {
        name.parse().ok()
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

    pub fn not_before(self, start: i64) -> Self {
        Self {
            time: self.time.max(start),
            ..self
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
