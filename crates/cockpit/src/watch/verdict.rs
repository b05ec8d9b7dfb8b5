//! Whether one running job is idle. What was not measured for the whole window never is.

use std::collections::HashSet;

use base::model::{NEXT_TO_NOTHING, Sharing, meta};

use super::{
    Unjudged,
    window::{Reading, Window},
};
use crate::{
    ServerJob,
    hardware::{Resource, topology::NodeKind},
};

/// The system itself works a little on every core.
const IDLE_THREAD: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Idle,
    Busy,
    TooYoung,
    Suspended,
    SharesItsGpus,
    /// It has neither GPUs nor CPUs that are known to be its own.
    NothingOfItsOwn,
    NoGpuIds,
    NoData,
    NoGpuData,
    SomeGpusWithoutData,
    Gaps,
    Unreadable,
}

impl Verdict {
    pub fn is_unmeasured(self) -> bool {
        matches!(
            self,
            Self::NoGpuIds
                | Self::NoData
                | Self::NoGpuData
                | Self::SomeGpusWithoutData
                | Self::Gaps
                | Self::Unreadable
        )
    }

    pub(super) fn needs_attention(self) -> bool {
        self == Self::Idle || self.is_unmeasured()
    }

    /// A clause about the job.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Idle => "some of its GPUs or cores did no work for the whole idle_window",
            Self::Busy => "it has done work within idle_window",
            Self::TooYoung => {
                "it is too young: a job is judged once it has run for idle_window and one measurement more"
            }
            Self::Suspended => "it is suspended",
            Self::SharesItsGpus => {
                "it shares a card or has a MIG instance, whose load is not its own"
            }
            Self::NothingOfItsOwn => "it has no GPUs, and no CPU ids",
            Self::NoGpuIds => "its record has no GPU ids",
            Self::NoData => {
                "its node sends no metrics, so the collector is down or sends another host name"
            }
            Self::NoGpuData => "its node sends metrics, but none under the ids of its GPUs",
            Self::SomeGpusWithoutData => {
                "the server has series for only some GPUs of its node, and then mixes up their ids"
            }
            Self::Gaps => {
                "its metrics have gaps, so the collector was down for a part of the window"
            }
            Self::Unreadable => "the server cannot show its record",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Card {
    pub host: String,
    pub id: String,
    /// The mean of what was measured, from 0 to 1.
    pub load: Option<f64>,
    pub is_measured: bool,
    pub is_idle: bool,
    pub has_full_memory: bool,
}

#[derive(Clone, Debug)]
pub struct WatchedJob {
    /// It has its metadata only if it is idle or unmeasured, and never its script.
    pub job: ServerJob,
    pub verdict: Verdict,
    pub cards: Vec<Card>,
    /// The CPUs on cores of which it has used no thread.
    pub idle_cpus: u32,
    pub cpu_load: Option<f64>,
    /// The start of the window.
    pub idle_since: i64,
}

fn cards_of(job: &ServerJob, window: &Window) -> Vec<Card> {
    let mut cards = Vec::new();
    for Resource {
        hostname,
        accelerators,
        ..
    } in &job.content.resources
    {
        for id in accelerators {
            let reading = window.card(hostname, id);
            cards.push(Card {
                host: hostname.clone(),
                id: id.clone(),
                load: reading.map(|reading| reading.mean),
                is_measured: reading.is_some_and(|reading| reading.is_whole),
                is_idle: reading
                    .is_some_and(|reading| reading.is_whole && reading.highest <= NEXT_TO_NOTHING),
                has_full_memory: window.has_full_memory(hostname, id),
            });
        }
    }
    cards
}

/// The readings of the job's own threads, core by core.
fn cores_of(job: &ServerJob, window: &Window) -> Vec<Vec<Option<Reading>>> {
    let is_exclusive = job.sharing() == Some(Sharing::Exclusive);
    let mut cores = Vec::new();
    for node in &job.content.resources {
        let is_own = |thread: &&u32| {
            node.hwthreads.contains(thread) || (node.hwthreads.is_empty() && is_exclusive)
        };
        for threads in window
            .topology
            .of_host(&node.hostname)
            .into_iter()
            .flat_map(NodeKind::cores)
        {
            cores.push(Vec::from_iter(
                threads
                    .iter()
                    .filter(is_own)
                    .map(|&thread| window.thread(&node.hostname, thread)),
            ));
        }
    }
    cores.retain(|threads| !threads.is_empty());
    cores
}

fn verdict_on_cards(cards: &[Card], window: &Window) -> Verdict {
    if cards.iter().any(|card| card.is_idle) {
        return Verdict::Idle;
    }
    match cards.iter().find(|card| !card.is_measured) {
        None if cards.is_empty() => Verdict::NoGpuIds,
        None => Verdict::Busy,
        Some(card) if card.load.is_some() => Verdict::Gaps,
        Some(card) if window.hosts_with_some_cards.contains(&card.host) => {
            Verdict::SomeGpusWithoutData
        }
        Some(card) if window.has_threads_of(&card.host) => Verdict::NoGpuData,
        Some(_) => Verdict::NoData,
    }
}

fn verdict_on_threads(threads: &[Option<Reading>], idle: usize) -> Verdict {
    if threads.is_empty() {
        Verdict::NothingOfItsOwn
    } else if 2 * idle >= threads.len() {
        Verdict::Idle
    } else if threads.iter().any(Option::is_none) {
        Verdict::NoData
    } else if threads.iter().flatten().any(|reading| !reading.is_whole) {
        Verdict::Gaps
    } else {
        Verdict::Busy
    }
}

impl WatchedJob {
    /// A job with GPUs is judged by them, because it rarely needs all its cores.
    pub(super) fn new(
        job: ServerJob,
        window: &Window,
        shared_cards: &HashSet<(String, String)>,
    ) -> Self {
        let cards = cards_of(&job, window);
        let cores = cores_of(&job, window);
        let is_idle = |thread: &Option<Reading>| {
            thread.is_some_and(|reading| reading.is_whole && reading.highest <= IDLE_THREAD)
        };
        let idle_cpus: usize = cores
            .iter()
            .filter(|threads| threads.iter().all(is_idle))
            .map(Vec::len)
            .sum();
        let threads = cores.concat();
        let loads = Vec::from_iter(threads.iter().flatten().map(|reading| reading.mean));
        let is_shared = |card: &Card| shared_cards.contains(&(card.host.clone(), card.id.clone()));
        let verdict = if job.start_time + window.step > window.from {
            Verdict::TooYoung
        } else if cards.iter().any(is_shared) {
            Verdict::SharesItsGpus
        } else if job.content.num_acc > 0 {
            verdict_on_cards(&cards, window)
        } else {
            verdict_on_threads(&threads, idle_cpus)
        };
        Self {
            job,
            verdict,
            cards,
            idle_cpus: idle_cpus as u32,
            cpu_load: (!loads.is_empty()).then(|| loads.iter().sum::<f64>() / loads.len() as f64),
            idle_since: window.from,
        }
    }

    /// `whole` is the job with its metadata.
    pub(super) fn reconsider(&mut self, mut whole: ServerJob, unjudged: &Unjudged) {
        if (whole.job_id, whole.start_time) != (self.job.job_id, self.job.start_time) {
            self.verdict = Verdict::Unreadable;
            return;
        }
        whole.meta_data.remove(meta::JOB_SCRIPT);
        let run = whole.as_tracked().entry.run;
        let is_divided = |card: &Card| unjudged.hosts_with_divided_gpus.contains(&card.host);
        if unjudged.suspended.contains(&run.key.job) {
            self.verdict = Verdict::Suspended;
        } else if run.has_parts_of_gpus() || self.cards.iter().any(is_divided) {
            self.verdict = Verdict::SharesItsGpus;
        }
        self.job = whole;
    }

    /// It tells this run from all others of the cluster.
    pub fn key(&self) -> String {
        format!("{}/{}", self.job.job_id, self.job.start_time)
    }

    pub fn idle_cards(&self) -> impl Iterator<Item = &Card> {
        self.cards
            .iter()
            .filter(|card| card.is_idle && self.verdict == Verdict::Idle)
    }

    pub fn unmeasured_gpus(&self) -> usize {
        let measured = self.cards.iter().filter(|card| card.is_measured).count();
        if self.verdict.needs_attention() {
            (self.job.content.num_acc as usize).saturating_sub(measured)
        } else {
            0
        }
    }
}
