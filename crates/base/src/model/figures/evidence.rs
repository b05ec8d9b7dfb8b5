//! A figure, and what stands behind it.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

/// A card or core with a load up to this does no work.
pub const NEXT_TO_NOTHING: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Kind {
    Mean,
    /// The highest sample. A higher value can lie between two samples.
    Peak,
    /// The mean was at most this.
    UpperBound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Witness {
    Series,
    Accounting,
    JobAd,
}

impl Witness {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Series => "ClusterCockpit's series",
            Self::Accounting => "Slurm's accounting",
            Self::JobAd => "the job ad",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Figure {
    /// Used over allocated, on the share that was seen.
    pub value: f64,
    pub kind: Kind,
    pub witness: Witness,
    /// The part of the allocation that the witness has seen.
    pub share: f64,
}

/// What the server's series show of some cards or threads. The ledger stores it, so the names are a format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// The number of cards or threads.
    pub units: u32,
    /// In seconds, for all units together.
    pub seen: u64,
    /// The part of that in which they worked.
    pub busy: u64,
}

impl Load {
    pub fn is_idle(self) -> bool {
        self.seen > 0 && self.busy as f64 <= (NEXT_TO_NOTHING * self.seen as f64).ceil()
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.units += other.units;
        self.seen += other.seen;
        self.busy += other.busy;
    }
}

/// What the archive has of a run's own cards and threads. It is empty if the archive has nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SeriesLoads {
    /// One for each card. For a run on several nodes the server gives only one for each node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Load>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Load>,
}
