//! A Slurm job as any of its outputs shows it, and the record of its run.

use super::gres::{self, Gpus};
use crate::{
    run::{Cores, Ending, Node, Outcome, Run, RunKey, Shape, Sharing},
    text::cut,
};

const MAX_FIELD: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// Also while its nodes boot, because Slurm resets the start time when they are up.
    #[default]
    Waiting,
    Running,
    /// It has ended or was requeued, and Slurm does not say which.
    Completing,
    Ended(Outcome),
    /// A word from a later release.
    Unknown,
}

impl State {
    pub fn from_word(word: &str) -> Self {
        match word {
            "PENDING" | "CONFIGURING" | "POWER_UP_NODE" | "REQUEUED" | "REQUEUE_HOLD" | "REQUEUE_FED"
            | "SPECIAL_EXIT" | "RESV_DEL_HOLD" | "REVOKED" | "EXPEDITING" => Self::Waiting,
            "RUNNING" | "SUSPENDED" | "STOPPED" | "SIGNALING" | "RESIZING" => Self::Running,
            "COMPLETING" | "STAGE_OUT" => Self::Completing,
            "COMPLETED" => Self::Ended(Outcome::Completed),
            "FAILED" | "LAUNCH_FAILED" => Self::Ended(Outcome::Failed),
            "CANCELLED" => Self::Ended(Outcome::Cancelled),
            "TIMEOUT" => Self::Ended(Outcome::Timeout),
            "OUT_OF_MEMORY" => Self::Ended(Outcome::OutOfMemory),
            "PREEMPTED" => Self::Ended(Outcome::Preempted),
            "NODE_FAIL" => Self::Ended(Outcome::NodeFail),
            "BOOT_FAIL" => Self::Ended(Outcome::BootFail),
            "DEADLINE" => Self::Ended(Outcome::Deadline),
            _ => Self::Unknown,
        }
    }
}

/// What a job holds on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocation {
    pub host: String,
    /// `None` if Slurm did not print them, or cut them off.
    pub cores: Option<Cores>,
    pub shape: Option<Shape>,
    pub gpus: Gpus,
}

impl Allocation {
    fn threads(&self) -> Option<u32> {
        match self.cores.as_ref()? {
            Cores::Threads(ids) => Some(ids.count()),
            Cores::BySocket(sockets) => {
                self.shape?.threads_per_core?.checked_mul(sockets.iter().map(|cores| cores.count()).sum())
            }
        }
    }
}

/// The fields that a site can put into `metaData` or tags.
pub const SITE_FIELDS: [&str; 8] =
    ["qos", "wckey", "reservation", "features", "comment", "container", "work_dir", "command"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub id: u32,
    pub array_id: Option<u32>,
    pub state: State,
    /// Its nodes are still cleaning up, whatever `state` says.
    pub completing: bool,
    pub restarts: u32,
    /// A requeue resets it.
    pub submit: i64,
    /// Only an estimate while the job waits, as is `end` until it has ended.
    pub start: i64,
    pub end: i64,
    /// Seconds, or 0 for none.
    pub time_limit: i64,
    /// While the job is completing, only the nodes that are not done yet.
    pub node_list: String,
    pub allocations: Vec<Allocation>,
    /// The allocations came with GRES strings, so they have all GPUs, even if that is none.
    pub shows_gres: bool,
    pub cpus: u32,
    pub tasks: u32,
    pub user: String,
    pub partition: String,
    pub account: String,
    pub name: String,
    pub sharing: Sharing,
    pub is_batch: bool,
    pub script: Option<String>,
    /// Those of `SITE_FIELDS`, and a few more. None is empty.
    pub fields: Vec<(&'static str, String)>,
}

/// The site's choices for what goes into a record.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub default_project: String,
    pub meta: Vec<String>,
    pub tags: Vec<String>,
}

/// Slurm has several spellings for a uid without a name.
pub fn user_name(name: &str, uid: u32) -> String {
    if name.is_empty() || (name == "nobody" && uid != 65_534) { uid.to_string() } else { name.to_owned() }
}

/// `[days-]hours:minutes:seconds` or `minutes:seconds`, as seconds. 0 for a word such as UNLIMITED.
pub fn duration(text: &str) -> i64 {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let parts = clock.rsplit(':').zip([1, 60, 3600]).chain([(days, 86_400)]);
    parts
        .map(|(count, unit)| Some(i64::from(count.parse::<u32>().ok()?) * unit))
        .sum::<Option<i64>>()
        .unwrap_or(0)
}

impl Job {
    pub fn key(&self) -> RunKey {
        RunKey { job: self.id.to_string(), start: self.start, attempt: 0 }
    }

    pub fn set_field(&mut self, name: &'static str, value: &str) {
        if !matches!(value, "" | "(null)" | "N/A") && self.field(name).is_none() {
            self.fields.push((name, cut(value, MAX_FIELD).to_owned()));
        }
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(other, _)| *other == name).map(|(_, value)| value.as_str())
    }

    /// Whether the start time and the nodes are those of a real run.
    pub fn has_run(&self) -> bool {
        // While a requeued job cleans up, it shows its old nodes with times that are new: an estimate
        // and that plus its limit, or twice the time at which it was cancelled.
        let length = self.end - self.start;
        let could_be_requeued =
            self.completing && self.restarts > 0 && (length <= 0 || length == self.time_limit);
        let on_nodes =
            self.start > 0 && (!self.node_list.is_empty() || self.completing && !self.allocations.is_empty());
        on_nodes && !matches!(self.state, State::Waiting | State::Unknown) && !could_be_requeued
    }

    pub fn ending(&self) -> Option<Ending> {
        let State::Ended(outcome) = self.state else { return None };
        Some(Ending::known(self.end.max(self.start), outcome))
    }

    /// Slurm forgets which GPUs a job had the moment it ends. The count is still to be found.
    pub fn gpu_count(&self, nodes: u32) -> u32 {
        let held = self.allocations.iter().map(|node| node.gpus.count()).fold(0, u32::saturating_add);
        let in_tres = |name| gres::tres_count(self.field(name)?, "gres/gpu");
        let asked =
            |name, times: u32| Some(gres::parse(self.field(name)?).ok()?.count().saturating_mul(times));
        let requests = [
            asked("per_job", 1),
            asked("per_node", nodes),
            asked("per_task", self.tasks),
            in_tres("asked_tres"),
        ];
        if held > 0 || self.shows_gres {
            return held;
        }
        in_tres("tres").or(asked("held", 1)).or(requests.into_iter().max().flatten()).unwrap_or(0)
    }

    fn info(&self) -> String {
        let fields = [
            ("ArrayTaskId", "array_task"),
            ("HetJobId", "het_job"),
            ("QOS", "qos"),
            ("TRES", "tres"),
            ("Command", "command"),
            ("WorkDir", "work_dir"),
        ];
        let lines =
            fields.into_iter().filter_map(|(label, name)| Some(format!("\n{label}={}", self.field(name)?)));
        format!("JobId={}\nRestarts={}{}", self.id, self.restarts, lines.collect::<String>())
    }

    pub fn run(&self, rules: &Rules) -> anyhow::Result<Run> {
        let node = |held: &Allocation| Node {
            host: held.host.clone(),
            gpus: held.gpus.indices.iter().map(|index| index.to_string()).collect(),
            shares_gpus: held.gpus.shared,
            cores: held.cores.clone(),
            shape: held.shape,
        };
        let mut nodes: Vec<Node> = self.allocations.iter().map(node).collect();
        if nodes.is_empty() {
            nodes.extend(
                crate::hostlist::expand(&self.node_list)?
                    .into_iter()
                    .map(|host| Node { host, ..Node::default() }),
            );
        }
        let threads = self.allocations.iter().try_fold(0u32, |sum, node| sum.checked_add(node.threads()?));
        let in_tres = || gres::tres_count(self.field("tres")?, "cpu");
        let chosen = |names: &[String]| -> Vec<(String, String)> {
            names.iter().filter_map(|name| Some((name.clone(), self.field(name)?.to_owned()))).collect()
        };
        let standard = [
            ("jobName", Some(self.name.clone())),
            ("slurmInfo", Some(self.info())),
            ("jobScript", self.script.clone()),
            ("dependency", self.field("dependency").map(str::to_owned)),
            ("containerImage", self.field("container").map(str::to_owned)),
        ];
        let standard = standard.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        Ok(Run {
            key: self.key(),
            submitted: 0,
            earlier_runs: self.restarts,
            array_id: self.array_id.map(i64::from),
            user: self.user.clone(),
            project: if self.account.is_empty() { &rules.default_project } else { &self.account }.clone(),
            partition: self.partition.clone(),
            sharing: self.sharing,
            walltime: self.time_limit,
            cpus: threads.filter(|&threads| threads > 0).or_else(in_tres).unwrap_or(self.cpus),
            gpus: self.gpu_count(nodes.len() as u32),
            nodes,
            meta: standard.chain(chosen(&rules.meta)).collect(),
            tags: chosen(&rules.tags),
        })
    }
}
