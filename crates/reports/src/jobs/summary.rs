//! Many runs as one thing, such as those of an array or a DAG.

use std::collections::{BTreeMap, HashSet};

use base::{
    model::{Share, Shares},
    sys::text::{counted, percent},
};
use ledger::Entry;
use serde::Serialize;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    jobs: usize,
    pub runs: usize,
    /// The runs in each.
    states: BTreeMap<&'static str, usize>,
    core_hours: f64,
    gpu_hours: f64,
    /// Of the runs that have a figure, each by its size.
    cpu_efficiency: Option<f64>,
    memory_efficiency: Option<f64>,
    gpu_efficiency: Option<f64>,
    peak_memory_mb: Option<u64>,
    #[serde(skip)]
    seen: HashSet<String>,
    #[serde(skip)]
    shares: Shares,
}

impl Summary {
    pub fn add(&mut self, entry: &Entry, now: i64) {
        self.jobs += usize::from(self.seen.insert(entry.run.key.job.clone()));
        self.runs += 1;
        *self.states.entry(entry.state()).or_default() += 1;
        self.core_hours += entry.core_seconds(now) / 3600.0;
        self.gpu_hours += entry.gpu_seconds(now) / 3600.0;
        self.peak_memory_mb = self.peak_memory_mb.max(entry.epilogue.peak_memory_mb);
        self.shares += entry.consumption().shares();
        let Shares { cpu, memory, gpu } = self.shares;
        [
            self.cpu_efficiency,
            self.memory_efficiency,
            self.gpu_efficiency,
        ] = [cpu, memory, gpu].map(Share::efficiency);
    }

    pub fn is_of_several_jobs(&self) -> bool {
        self.jobs > 1
    }

    pub fn sentences(&self) -> [String; 2] {
        let states = Vec::from_iter(
            self.states
                .iter()
                .map(|(state, runs)| format!("{runs} {state}")),
        );
        [
            format!(
                "There are {} with {}: {}.",
                counted(self.jobs, "job"),
                counted(self.runs, "run"),
                states.join(", ")
            ),
            format!(
                "They had {:.2} core-hours and {:.2} GPU-hours. Their efficiency is {} for cores, {} for memory and {} for GPUs.",
                self.core_hours,
                self.gpu_hours,
                percent(self.cpu_efficiency),
                percent(self.memory_efficiency),
                percent(self.gpu_efficiency)
            ),
        ]
    }
}
