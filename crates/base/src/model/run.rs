//! A run, which is one stay of a job on its nodes.
//!
//! The spool and the ledger store these types as JSON, so their field names are a format.

use serde::{Deserialize, Serialize};

use super::{IndexSet, cluster_and_proc};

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
    /// When the first of those began, if Slurm has told it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_start: Option<i64>,
    pub array_id: Option<i64>,
    pub user: String,
    pub project: String,
    pub partition: String,
    pub sharing: Sharing,
    /// Seconds, or 0 for no limit.
    pub walltime: i64,
    pub cpus: u32,
    /// Where Slurm counts others than `cpus`, as it does on nodes whose CPUs are whole cores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accounted_cpus: Option<u32>,
    pub gpus: u32,
    #[serde(skip_serializing_if = "Allotment::is_empty")]
    pub allotment: Allotment,
    pub nodes: Vec<Node>,
    /// It ran in another pool.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub flocked: bool,
    /// The scheduler has told neither its project nor its GPUs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lacks_details: bool,
    pub meta: Vec<(String, String)>,
    pub tags: Vec<(String, String)>,
}

/// What only reports need to know of what a run was given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allotment {
    /// Of all its nodes together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mb: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_model: Option<String>,
    /// In cards, for shards, MPS and cards that HTCondor divides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_share: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qos: Option<String>,
    /// Slurm's price of an hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub billing: Option<u32>,
    /// Where Slurm has added threads of the same cores to those that the job has asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked_cpus: Option<u32>,
    /// How often HTCondor has named a card, where it has named one several times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_parts: Option<u32>,
    /// The job of the DAGMan that has submitted it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dag: Option<i64>,
    /// From when the job could have started this run, if the scheduler tells it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_at: Option<i64>,
}

impl Allotment {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl RunKey {
    /// For Slurm, which counts no attempts.
    pub fn of_slurm(job: u32, start: i64) -> Self {
        Self {
            job: job.to_string(),
            start,
            attempt: 0,
        }
    }
}

impl Node {
    /// One of which nothing else is known.
    pub fn named(host: String) -> Self {
        Self {
            host,
            ..Self::default()
        }
    }
}

/// Such as `1g.5gb`, or `NVIDIA A100 MIG 3g.20gb`.
fn names_a_mig_profile(model: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    model
        .split_once("g.")
        .is_some_and(|(before, after)| before.ends_with(is_digit) && after.starts_with(is_digit))
}

impl Run {
    /// As the scheduler's own reports count them.
    pub fn counted_cpus(&self) -> u32 {
        self.accounted_cpus.unwrap_or(self.cpus)
    }

    pub fn submit_time(&self) -> Option<i64> {
        self.meta(super::meta::SUBMIT_TIME)?.parse().ok()
    }

    pub fn wait_seconds(&self) -> Option<i64> {
        let ready_at = self.allotment.ready_at.filter(|&time| time > 0)?;
        Some(self.key.start - ready_at).filter(|&wait| wait >= 0)
    }

    pub fn wanted_cpus(&self) -> u32 {
        self.allotment.asked_cpus.unwrap_or(self.counted_cpus())
    }

    pub fn is_of_htcondor(&self) -> bool {
        cluster_and_proc(&self.key.job).is_some()
    }

    /// Slurm gives a suspended job's cores to others. An HTCondor run keeps its slot, and its owner can write that time.
    pub fn seconds_on_its_cores(&self, held: i64, suspended: i64) -> i64 {
        if self.is_of_htcondor() {
            held
        } else {
            (held - suspended).max(0)
        }
    }

    /// Others may work on its cards too, so a card's load is not this run's.
    pub fn has_parts_of_gpus(&self) -> bool {
        let model = self.allotment.gpu_model.as_deref().unwrap_or_default();
        let has_an_instance = |node: &Node| node.gpus.iter().any(|name| name.starts_with("MIG"));
        self.allotment.gpu_share.is_some()
            || names_a_mig_profile(model)
            || self
                .nodes
                .iter()
                .any(|node| node.shares_gpus || has_an_instance(node))
    }

    pub fn counted_gpus(&self) -> f64 {
        self.allotment.gpu_share.unwrap_or(self.gpus.into())
    }

    pub fn meta(&self, key: &str) -> Option<&str> {
        let (_, value) = self.meta.iter().find(|(name, _)| name == key)?;
        Some(value)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    /// With its domain, if the scheduler has one.
    pub host: String,
    /// The name that the OS has, if the scheduler tells another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    /// The scheduler's names. The GPU map is applied when the run is sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<String>,
    /// The PCI addresses of the first of `gpus`, in their order, where the scheduler tells them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpu_addresses: Vec<String>,
    /// The slots of a parallel job, until the collector has told what they hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<String>,
    /// The run holds a part of these GPUs, so that others may hold them too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shares_gpus: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cores: Option<Cores>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
}

/// A node's allocated cores, in the scheduler's numbering.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cores {
    /// `(socket * cores per socket + core) * threads per core + thread`
    Threads(IndexSet),
    /// The cores of each socket.
    BySocket(Vec<IndexSet>),
    /// The numbers of the OS.
    Processors(IndexSet),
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

/// A tag, as ClusterCockpit has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tag {
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    /// 1.3 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
}
