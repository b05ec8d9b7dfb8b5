//! Chooses the witness of each figure, and counts idle time only where that witness proves it.

use serde::Serialize;

use super::{
    evidence::{Figure, Kind, Load, Witness},
    share::{Share, Shares},
};
use crate::model::{Ending, Epilogue, Run};

/// As further fields of a command's JSON. An efficiency is used over allocated.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Efficiency {
    pub cpu_efficiency: Option<f64>,
    pub memory_efficiency: Option<f64>,
    /// `None` if only an upper bound above 0 is known.
    pub gpu_efficiency: Option<f64>,
    pub time_efficiency: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub memory_mb: Option<u64>,
    pub peak_memory_mb: Option<u64>,
    pub gpu_memory_mb: Option<u64>,
    pub gpu_model: Option<String>,
    pub cpu_figure: Option<Figure>,
    pub memory_figure: Option<Figure>,
    pub gpu_figure: Option<Figure>,
    /// The cards that the series show as idle.
    pub idle_gpus: Option<u32>,
}

pub struct Consumption<'a> {
    pub(super) run: &'a Run,
    pub(super) epilogue: &'a Epilogue,
    /// `None` for a guess too, because figures need the true length.
    pub(super) true_end: Option<Ending>,
    /// The seconds for which it has held its nodes. 0 while it runs.
    held: i64,
    /// The part of that for which its cores are charged.
    pub(super) active: i64,
}

fn rounded(share: f64) -> f64 {
    (share * 1e4).round() / 1e4
}

fn ratio(used: f64, allocated: f64) -> Option<f64> {
    (allocated > 0.0).then(|| rounded(used / allocated))
}

/// `wanted` is the part of the allocation that the job has asked for. Only that can be wasted.
fn share_of(allocated: f64, figure: Option<Figure>, wanted: f64) -> Share {
    let Some(figure) = figure else {
        return Share {
            allocated,
            ..Share::default()
        };
    };
    let seen = allocated * figure.share;
    let idle = seen * (wanted - figure.value).max(0.0);
    // A bound proves that the rest was idle, and not that this much was used.
    let measured = if figure.kind == Kind::UpperBound {
        idle
    } else {
        seen
    };
    Share {
        allocated,
        measured,
        idle,
    }
}

impl<'a> Consumption<'a> {
    pub fn new(run: &'a Run, end: Option<Ending>, epilogue: &'a Epilogue, suspended: i64) -> Self {
        let held = end.map_or(0, |end| end.time - run.key.start).max(0);
        Self {
            run,
            epilogue,
            true_end: end.filter(|end| !end.inferred),
            held,
            active: run.seconds_on_its_cores(held, suspended),
        }
    }

    fn schedulers_figure(&self, used: f64, allocated: f64, kind: Kind) -> Option<Figure> {
        let witness = if self.run.is_of_htcondor() {
            Witness::JobAd
        } else {
            Witness::Accounting
        };
        Some(Figure {
            value: ratio(used, allocated)?,
            kind,
            witness,
            share: 1.0,
        })
    }

    /// Nothing tells when a run was suspended. So all that time is taken out of what looks idle.
    fn series_figure(&self, loads: &[Load], allocated: f64) -> Option<Figure> {
        let suspended = (self.held - self.active) as u64;
        let mut judged = 0;
        let mut busy = 0;
        for load in loads {
            judged += load
                .seen
                .saturating_sub(suspended * u64::from(load.units))
                .max(load.busy);
            busy += load.busy;
        }
        (judged > 0 && allocated > 0.0).then(|| Figure {
            value: busy as f64 / judged as f64,
            kind: Kind::Mean,
            witness: Witness::Series,
            share: (judged as f64 / allocated).min(1.0),
        })
    }

    fn cpu_seconds(&self) -> Option<f64> {
        Some(self.epilogue.cpu_milliseconds? as f64 / 1000.0)
    }

    pub(super) fn cpu_by_the_scheduler(&self) -> Option<Figure> {
        let allocated = self.active as f64 * f64::from(self.run.counted_cpus());
        self.schedulers_figure(self.cpu_seconds()?, allocated, Kind::Mean)
    }

    fn cpu_by_the_series(&self) -> Option<Figure> {
        let load = self.epilogue.series.as_ref()?.cpus?;
        let threads = self.run.cpus.max(load.units);
        let figure = self.series_figure(&[load], self.active as f64 * f64::from(threads))?;
        // Where Slurm counts cores, one busy thread is a busy CPU.
        let threads_for_a_cpu =
            f64::from(self.run.cpus) / f64::from(self.run.counted_cpus().max(1));
        Some(Figure {
            value: figure.value * threads_for_a_cpu.max(1.0),
            ..figure
        })
    }

    /// Slurm counts CPU time exactly, and the owner of an HTCondor job can write it.
    pub(super) fn cpu(&self) -> Option<Figure> {
        self.true_end?;
        if self.run.is_of_htcondor() {
            self.cpu_by_the_series().or(self.cpu_by_the_scheduler())
        } else {
            self.cpu_by_the_scheduler().or(self.cpu_by_the_series())
        }
    }

    pub(super) fn memory(&self) -> Option<Figure> {
        self.true_end?;
        let (peak, allocated) = (self.epilogue.peak_memory_mb?, self.run.allotment.memory_mb?);
        self.schedulers_figure(peak as f64, allocated as f64, Kind::Peak)
    }

    pub(super) fn gpu_by_the_scheduler(&self) -> Option<Figure> {
        if let Some(load) = self.epilogue.gpu_load {
            return self.schedulers_figure(load as f64 / 1000.0, self.run.gpus.into(), Kind::Mean);
        }
        let ceiling = self
            .epilogue
            .gpu_ceiling
            .filter(|_| self.epilogue.gpus_are_watched)?;
        let suspended = (self.held - self.active) as f64;
        let highest = f64::from(ceiling) / 1000.0 * self.held as f64 + suspended;
        self.schedulers_figure(
            highest.min(self.held as f64),
            self.held as f64,
            Kind::UpperBound,
        )
    }

    pub(super) fn gpu_loads(&self) -> &[Load] {
        self.epilogue
            .series
            .as_ref()
            .map_or(&[], |series| &series.gpus)
    }

    /// The load of a card that is shared is not this run's alone.
    pub(super) fn gpu(&self) -> Option<Figure> {
        self.true_end?;
        if self.run.gpus == 0 || self.run.has_parts_of_gpus() {
            return None;
        }
        let allocated = self.held as f64 * f64::from(self.run.gpus);
        self.series_figure(self.gpu_loads(), allocated)
            .or(self.gpu_by_the_scheduler())
    }

    /// Those that were seen for most of the run, and did nothing.
    pub(super) fn idle_gpus(&self) -> Option<u32> {
        self.gpu()
            .filter(|figure| figure.witness == Witness::Series)?;
        let suspended = (self.held - self.active) as u64;
        let is_well_seen =
            |load: &&Load| 2 * load.seen >= (self.held as u64 + suspended) * u64::from(load.units);
        let idle = self
            .gpu_loads()
            .iter()
            .filter(is_well_seen)
            .filter(|load| load.is_idle());
        Some(idle.map(|load| load.units).sum())
    }

    pub(super) fn time(&self) -> Option<f64> {
        self.true_end.filter(|_| self.active > 0)?;
        ratio(self.active as f64, self.run.walltime as f64)
    }

    pub fn efficiency(&self) -> Efficiency {
        let short = |figure: Figure| Figure {
            value: rounded(figure.value),
            share: rounded(figure.share),
            ..figure
        };
        let [cpu, memory, gpu] =
            [self.cpu(), self.memory(), self.gpu()].map(|figure| figure.map(short));
        let exact_gpu = gpu.filter(|figure| figure.kind == Kind::Mean || figure.value == 0.0);
        Efficiency {
            cpu_efficiency: cpu.map(|figure| figure.value),
            memory_efficiency: memory.map(|figure| figure.value),
            gpu_efficiency: exact_gpu.map(|figure| figure.value),
            time_efficiency: self.time(),
            cpu_seconds: self.cpu_seconds(),
            memory_mb: self.run.allotment.memory_mb,
            peak_memory_mb: self.epilogue.peak_memory_mb,
            gpu_memory_mb: self.epilogue.gpu_memory_mb,
            gpu_model: self.run.allotment.gpu_model.clone(),
            cpu_figure: cpu,
            memory_figure: memory,
            gpu_figure: gpu,
            idle_gpus: self.idle_gpus(),
        }
    }

    pub fn shares(&self) -> Shares {
        let (held, active) = (self.held as f64, self.active as f64);
        let cpus = f64::from(self.run.counted_cpus());
        let memory = self.run.allotment.memory_mb.unwrap_or(0) as f64;
        let wanted = f64::from(self.run.wanted_cpus()) / cpus.max(1.0);
        Shares {
            cpu: share_of(active * cpus, self.cpu(), wanted),
            gpu: share_of(held * self.run.counted_gpus(), self.gpu(), 1.0),
            memory: share_of(active * memory, self.memory(), 1.0),
        }
    }
}
