//! A scheduler's machines, and how much of each is in use.

use serde::Serialize;
use strum::IntoStaticStr;

use super::Shape;

/// The states that ClusterCockpit knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum MachineState {
    #[default]
    Idle,
    Mixed,
    Allocated,
    Reserved,
    /// Also drained or draining.
    Down,
}

impl MachineState {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Amount {
    pub used: u64,
    pub total: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub host: String,
    /// A Slurm node's name or `NodeHostname`, whichever `host` is not, if they differ.
    pub other_name: Option<String>,
    pub partitions: Vec<String>,
    pub state: MachineState,
    /// More exactly, for one that is `Down`.
    pub condition: Option<Condition>,
    /// Why it takes no jobs, in the words of the scheduler or its administrator.
    pub reason: Option<String>,
    pub cpus: Amount,
    pub memory_mb: Amount,
    pub gpus: Amount,
    /// The scheduler's names.
    pub gpu_names: Vec<String>,
    /// A Slurm node's `Gres`.
    pub gres: String,
    pub jobs: u32,
    pub shape: Option<Shape>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Condition {
    /// It still has jobs, and gets no more.
    Draining,
    Drained,
    PoweredDown,
}

impl Condition {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
