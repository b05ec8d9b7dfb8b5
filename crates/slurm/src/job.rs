//! A Slurm job as any of its outputs shows it.

use std::{collections::HashMap, sync::Arc};

use anyhow::ensure;
use base::{
    model::{
        Cores, Ending, Epilogue, Exit, Field, IndexSet, Outcome, RunKey, Shape, Sharing,
        Suspension, hostlist,
    },
    sys::text::cut,
};

use crate::parse::gres::Gpus;

pub const MAX_FIELD: usize = 4096;
/// Hosts, CPU ranges and GPUs of one job in all. The largest machines have about a third of that.
pub const MAX_SIZE: u64 = 1 << 20;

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
            "PENDING" | "CONFIGURING" | "POWER_UP_NODE" | "REQUEUED" | "REQUEUE_HOLD"
            | "REQUEUE_FED" | "SPECIAL_EXIT" | "RESV_DEL_HOLD" | "REVOKED" | "EXPEDITING" => {
                Self::Waiting
            }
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
    /// As Slurm printed it, for the kinds of GPU that only the site knows.
    pub gres: Arc<str>,
    /// All that the node has.
    pub gres_of_node: Arc<str>,
    /// `NodeHostname`, where that is not the node's name.
    pub hostname: Option<String>,
}

impl Allocation {
    pub fn on(host: String) -> Self {
        Self {
            host,
            ..Self::default()
        }
    }
    pub fn size(&self) -> u64 {
        let ranges = match &self.cores {
            Some(Cores::Threads(ids) | Cores::Processors(ids)) => ids.ranges(),
            Some(Cores::BySocket(sockets)) => sockets.iter().map(IndexSet::ranges).sum(),
            None => 0,
        };
        1 + ranges as u64 + u64::from(self.gpus.indices.count())
    }
}

pub fn check_size(size: u64) -> anyhow::Result<()> {
    ensure!(
        size <= MAX_SIZE,
        "it has more than {MAX_SIZE} hosts, CPU ranges and GPUs"
    );
    Ok(())
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub id: u32,
    pub array_id: Option<u32>,
    pub state: State,
    /// Its nodes are still cleaning up, whatever `state` says.
    pub completing: bool,
    pub restarts: u32,
    /// How often its size is known to have changed. Each size is a run, and `start` is that of the last.
    pub resizes: u32,
    /// The start of the job's first run, if this is a later one and Slurm still tells it.
    pub first_start: Option<i64>,
    /// A requeue resets it.
    pub submit: i64,
    /// From then on no hold, dependency or begin time kept it back. 0 if unknown.
    pub eligible: i64,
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
    /// As it has asked for them, or 0.
    pub sockets_per_node: u32,
    pub user: String,
    pub partition: String,
    pub account: String,
    pub name: String,
    pub sharing: Sharing,
    pub is_batch: bool,
    /// It is from a scrontab, and so is requeued after each run.
    pub is_cron: bool,
    /// It has only what the listing tells.
    pub lacks_details: bool,
    pub exit: Option<Exit>,
    /// It is known once the run has ended.
    pub suspension: Option<Suspension>,
    /// None is empty.
    pub fields: Vec<(Field, String)>,
}

pub fn by_id(jobs: impl IntoIterator<Item = Job>) -> HashMap<u32, Job> {
    jobs.into_iter().map(|job| (job.id, job)).collect()
}

/// Slurm has several spellings for a uid without a name.
pub fn user_name(name: &str, uid: u32) -> String {
    if name.is_empty() || (name == "nobody" && uid != 65_534) {
        uid.to_string()
    } else {
        name.to_owned()
    }
}

/// `[days-]hours:minutes:seconds` or `minutes:seconds`, as seconds. 0 for a word such as UNLIMITED.
pub fn duration(text: &str) -> i64 {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let parts = clock.rsplit(':').zip([1, 60, 3600]).chain([(days, 86_400)]);
    let seconds = parts.map(|(count, unit)| Some(i64::from(count.parse::<u32>().ok()?) * unit));
    seconds.sum::<Option<i64>>().unwrap_or(0)
}

/// From a status as `wait` gives it.
pub fn exit_of_status(status: u32) -> Exit {
    match status & 0x7f {
        0 => Exit::Code(status >> 8 & 0xff),
        signal => Exit::Signal(signal),
    }
}

/// From `CODE:SIGNAL`, or from the status that squeue prints in older releases.
pub fn exit(text: &str) -> Option<Exit> {
    match text.split_once(':') {
        None => text.parse().ok().map(exit_of_status),
        Some((code, "0")) => code.parse().ok().map(Exit::Code),
        Some((_, signal)) => signal.parse().ok().map(Exit::Signal),
    }
}

/// Slurm calls every run that it has requeued the same, also one that has ended by itself.
pub fn outcome_before_requeue(exit: Option<Exit>, is_cron: bool) -> Outcome {
    match exit {
        Some(Exit::Code(1..)) => Outcome::Failed,
        Some(Exit::Code(0)) if is_cron => Outcome::Completed,
        _ => Outcome::Preempted,
    }
}

impl Job {
    pub fn key(&self) -> RunKey {
        RunKey::of_slurm(self.id, self.start)
    }

    /// How much its record has to name. Fails above the limit.
    pub fn size(&self) -> anyhow::Result<u64> {
        let of_nodes = self.allocations.iter().map(Allocation::size).sum();
        let size = hostlist::count(&self.node_list)?.max(of_nodes);
        check_size(size)?;
        Ok(size)
    }

    /// A requeue leaves the resize time of the run before in place.
    pub fn note_resize(&mut self, time: i64) {
        if time > self.start && self.start > 0 {
            self.first_start = Some(self.start);
            self.start = time;
            self.resizes = 1;
        }
    }

    /// Slurm counts the time used from before any resize, and without the suspensions.
    pub fn note_time_used(&mut self, used: i64) {
        let seconds = self.end - self.start - used;
        let is_over = self.has_run() && (self.completing || self.ending().is_some());
        self.suspension = (is_over && seconds > 0).then_some(Suspension {
            seconds,
            counted_from: Some(self.start),
            open_since: None,
        });
    }

    /// Whether a resize, and no requeue, has ended the run that began at `start`.
    pub fn was_resized_since(&self, start: i64) -> bool {
        let first = self.first_start.unwrap_or(self.start);
        self.has_run() && (first..self.start).contains(&start)
    }

    pub fn shows_the_run_from(&self, start: i64) -> bool {
        self.has_run() && self.start == start
    }

    pub fn set_field(&mut self, name: Field, value: &str) {
        if !matches!(value, "" | "(null)" | "N/A") && self.field(name).is_none() {
            self.fields.push((name, cut(value, MAX_FIELD).to_owned()));
        }
    }

    pub fn field(&self, name: Field) -> Option<&str> {
        let (_, value) = self.fields.iter().find(|(other, _)| *other == name)?;
        Some(value)
    }

    /// Whether the start time and the nodes are those of a real run.
    pub fn has_run(&self) -> bool {
        // While a requeued job cleans up, it shows its old nodes with times that are new: an estimate
        // and that plus its limit, or twice the time at which it was cancelled.
        let length = self.end - self.start;
        let could_be_requeued =
            self.completing && self.restarts > 0 && (length <= 0 || length == self.time_limit);
        let on_nodes = self.start > 0
            && (!self.node_list.is_empty() || self.completing && !self.allocations.is_empty());
        on_nodes && !matches!(self.state, State::Waiting | State::Unknown) && !could_be_requeued
    }

    pub fn epilogue(&self) -> Epilogue {
        let exit = match (self.state, self.exit) {
            (State::Ended(Outcome::Completed | Outcome::Failed), exit) => exit,
            // For a job that Slurm has ended, a code is Slurm's own and not the job's.
            (State::Ended(Outcome::Cancelled | Outcome::Timeout), exit @ Some(Exit::Signal(_))) => {
                exit
            }
            _ => None,
        };
        Epilogue {
            exit,
            suspension: self.suspension,
            ..Epilogue::default()
        }
    }

    pub fn ending(&self) -> Option<Ending> {
        let State::Ended(outcome) = self.state else {
            return None;
        };
        Some(Ending::known(self.end.max(self.start), outcome))
    }
}
