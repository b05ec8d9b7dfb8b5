//! What a run has used of what it was given. A figure that is not known is `None`, never 0.

use std::ops::AddAssign;

use serde::Serialize;

use super::{Ending, Epilogue, Outcome, Run};
use crate::sys::{text::percent, time};

/// A shorter run, in seconds, is mostly start-up, and gets no advice.
const SHORTEST_FOR_HINTS: i64 = 300;
const LOW_CPU_USE: f64 = 0.4;

/// Of one resource, in its unit times seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub allocated: f64,
    /// The part of that whose use is known.
    pub measured: f64,
    /// The part of that which was not used.
    pub idle: f64,
}

impl Share {
    fn new(allocated: f64, efficiency: Option<f64>) -> Self {
        Self {
            allocated,
            measured: efficiency.map_or(0.0, |_| allocated),
            idle: efficiency.map_or(0.0, |used| allocated * (1.0 - used).max(0.0)),
        }
    }

    pub fn efficiency(self) -> Option<f64> {
        (self.measured > 0.0).then(|| 1.0 - self.idle / self.measured)
    }

    pub fn unmeasured(self) -> Option<f64> {
        (self.allocated > 0.0).then(|| 1.0 - self.measured / self.allocated)
    }
}

/// Memory is in MB.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shares {
    pub cpu: Share,
    pub gpu: Share,
    pub memory: Share,
}

impl Shares {
    pub fn scaled(self, scale: impl Fn(f64) -> f64) -> Self {
        let of = |share: Share| Share {
            allocated: scale(share.allocated),
            measured: scale(share.measured),
            idle: scale(share.idle),
        };
        Self {
            cpu: of(self.cpu),
            gpu: of(self.gpu),
            memory: of(self.memory),
        }
    }
}

impl AddAssign for Share {
    fn add_assign(&mut self, other: Self) {
        self.allocated += other.allocated;
        self.measured += other.measured;
        self.idle += other.idle;
    }
}

impl AddAssign for Shares {
    fn add_assign(&mut self, other: Self) {
        self.cpu += other.cpu;
        self.gpu += other.gpu;
        self.memory += other.memory;
    }
}

/// As further fields of a command's JSON. An efficiency is used over allocated.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Efficiency {
    pub cpu_efficiency: Option<f64>,
    pub memory_efficiency: Option<f64>,
    pub gpu_efficiency: Option<f64>,
    pub time_efficiency: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub memory_mb: Option<u64>,
    pub peak_memory_mb: Option<u64>,
    pub gpu_memory_mb: Option<u64>,
    pub gpu_model: Option<String>,
}

pub struct Figure {
    /// On a job's page.
    pub label: &'static str,
    /// In a sentence.
    pub noun: &'static str,
    pub value: String,
}

pub struct Consumption<'a> {
    run: &'a Run,
    epilogue: &'a Epilogue,
    /// Without suspensions. 0 unless the run has a true ending.
    seconds: i64,
    has_completed: bool,
}

fn ratio(used: Option<f64>, allocated: f64) -> Option<f64> {
    used.filter(|_| allocated > 0.0)
        .map(|used| (used / allocated * 1e4).round() / 1e4)
}

impl<'a> Consumption<'a> {
    pub fn new(run: &'a Run, end: Option<Ending>, epilogue: &'a Epilogue, suspended: i64) -> Self {
        let end = end.filter(|end| !end.inferred);
        Self {
            run,
            epilogue,
            seconds: end.map_or(0, |end| end.time - run.key.start - suspended),
            has_completed: end.is_some_and(|end| end.outcome == Outcome::Completed),
        }
    }

    fn cpu_seconds(&self) -> Option<f64> {
        self.epilogue
            .cpu_milliseconds
            .map(|time| time as f64 / 1000.0)
    }

    fn cpu(&self) -> Option<f64> {
        ratio(
            self.cpu_seconds(),
            self.seconds as f64 * f64::from(self.run.counted_cpus()),
        )
    }

    fn memory(&self) -> Option<f64> {
        ratio(
            self.epilogue.peak_memory_mb.map(|size| size as f64),
            self.run.allotment.memory_mb? as f64,
        )
    }

    /// The load of a card that is shared is not this run's alone.
    fn gpu(&self) -> Option<f64> {
        let is_shared = self.run.allotment.gpu_share.is_some()
            || self.run.nodes.iter().any(|node| node.shares_gpus);
        let load = self.epilogue.gpu_load.filter(|_| !is_shared);
        ratio(load.map(|load| load as f64 / 1000.0), self.run.gpus.into())
    }

    fn time(&self) -> Option<f64> {
        ratio(
            (self.seconds > 0).then_some(self.seconds as f64),
            self.run.walltime as f64,
        )
    }

    pub fn efficiency(&self) -> Efficiency {
        Efficiency {
            cpu_efficiency: self.cpu(),
            memory_efficiency: self.memory(),
            gpu_efficiency: self.gpu(),
            time_efficiency: self.time(),
            cpu_seconds: self.cpu_seconds(),
            memory_mb: self.run.allotment.memory_mb,
            peak_memory_mb: self.epilogue.peak_memory_mb,
            gpu_memory_mb: self.epilogue.gpu_memory_mb,
            gpu_model: self.run.allotment.gpu_model.clone(),
        }
    }

    pub fn shares(&self) -> Shares {
        let seconds = self.seconds as f64;
        let memory = self.run.allotment.memory_mb.unwrap_or(0);
        Shares {
            cpu: Share::new(seconds * f64::from(self.run.counted_cpus()), self.cpu()),
            gpu: Share::new(seconds * self.run.counted_gpus(), self.gpu()),
            memory: Share::new(seconds * memory as f64, self.memory()),
        }
    }

    /// Those that are known.
    pub fn figures(&self) -> Vec<Figure> {
        let Run {
            allotment,
            gpus,
            walltime,
            ..
        } = self.run;
        let of = |share: Option<f64>, whole: String| {
            share.map(|_| format!("{} of {whole}", percent(share)))
        };
        let all = [
            (
                "CpuEfficiency",
                "cores:",
                of(self.cpu(), self.run.counted_cpus().to_string()),
            ),
            (
                "MemoryEfficiency",
                "memory:",
                of(
                    self.memory(),
                    format!("{} MB", allotment.memory_mb.unwrap_or(0)),
                ),
            ),
            ("GpuEfficiency", "GPUs:", of(self.gpu(), gpus.to_string())),
            (
                "GpuMemoryMB",
                "GPU memory in MB:",
                self.epilogue.gpu_memory_mb.map(|size| size.to_string()),
            ),
            ("GpuModel", "GPU model:", allotment.gpu_model.clone()),
            (
                "TimeEfficiency",
                "time:",
                of(self.time(), time::length(*walltime)),
            ),
        ];
        let known = |(label, noun, value)| {
            Some(Figure {
                label,
                noun,
                value: value?,
            })
        };
        all.into_iter().filter_map(known).collect()
    }

    /// Only a run that has completed shows what the job needs.
    pub fn hints(&self) -> Vec<String> {
        let mut hints = Vec::new();
        if self.seconds < SHORTEST_FOR_HINTS || !self.has_completed {
            return hints;
        }
        let is_below =
            |efficiency: Option<f64>, limit: f64| efficiency.is_some_and(|share| share < limit);
        if is_below(self.gpu(), 0.15) {
            hints.push(
                "Its GPUs were mostly idle. See whether the program uses them, or ask for fewer."
                    .into(),
            );
        }
        let cpus = self.run.counted_cpus();
        if let Some(share) = self.cpu()
            && share <= LOW_CPU_USE
            && cpus >= 3
        {
            let enough = (share * f64::from(cpus) * 1.25).ceil().max(1.0);
            hints.push(format!(
                "Of its {cpus} cores, {enough} would have done on average."
            ));
        }
        if let Some(peak) = self.epilogue.peak_memory_mb
            && is_below(self.memory(), 0.5)
            && self.run.allotment.memory_mb > Some(1024)
        {
            let enough = (peak + peak / 4 + 1).next_multiple_of(100);
            hints.push(format!("Ask for {enough} MB of memory in all next time."));
        }
        if is_below(self.time(), 0.1) {
            hints.push(format!(
                "With a time limit of {} it could start sooner.",
                time::length(2 * self.seconds)
            ));
        }
        hints
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn a_wasteful_run_gets_its_figures_and_hints_and_an_unknown_one_none() {
        let mut run = Run {
            cpus: 8,
            gpus: 2,
            walltime: 36_000,
            ..testing::run("1", 0)
        };
        run.allotment.memory_mb = Some(12_000);
        let end = Some(Ending::known(1100, Outcome::Completed));
        let told = Epilogue {
            cpu_milliseconds: Some(2_000_000),
            peak_memory_mb: Some(600),
            gpu_load: Some(40),
            ..Epilogue::default()
        };
        let wasteful = Consumption::new(&run, end, &told, 100);
        let shares = [
            wasteful.cpu(),
            wasteful.memory(),
            wasteful.gpu(),
            wasteful.time(),
        ];
        assert_eq!(shares, [0.25, 0.05, 0.02, 0.0278].map(Some));
        assert_eq!(wasteful.shares().gpu.idle, 1960.0);
        assert_eq!(
            wasteful.hints()[1..3],
            [
                "Of its 8 cores, 3 would have done on average.",
                "Ask for 800 MB of memory in all next time."
            ]
        );

        let silent = Epilogue::default();
        let unknown = Consumption::new(&run, end, &silent, 100);
        assert_eq!([unknown.cpu(), unknown.memory(), unknown.gpu()], [None; 3]);
        assert_eq!(
            (unknown.shares().gpu.idle, unknown.shares().gpu.unmeasured()),
            (0.0, Some(1.0))
        );
    }
}
