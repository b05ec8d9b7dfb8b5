//! Figures and advice, as a job's owner reads them.

use super::{
    consumption::Consumption,
    evidence::{Figure, Kind, Witness},
};
use crate::{
    model::Outcome,
    sys::{
        text::{counted, percent},
        time,
    },
};

/// A shorter run, in seconds, is mostly start-up, and gets no advice.
const SHORTEST_FOR_HINTS: i64 = 300;
const LOW_CPU_USE: f64 = 0.4;
const LOW_GPU_USE: f64 = 0.15;
const LOW_MEMORY_USE: f64 = 0.5;
const LOW_TIME_USE: f64 = 0.1;
/// A figure that has seen less of the allocation gives no advice.
const ENOUGH_SEEN: f64 = 0.5;
const WIDE_DIFFERENCE: f64 = 0.25;

pub struct FigureInWords {
    /// On a job's page.
    pub label: &'static str,
    /// In a sentence.
    pub noun: &'static str,
    pub value: String,
}

/// `schedulers` is the figure that the scheduler gives for the same.
fn describe(figure: Figure, whole: &str, schedulers: Option<Figure>) -> String {
    let (value, share) = (percent(Some(figure.value)), percent(Some(figure.share)));
    let (limit, kind) = match figure.kind {
        Kind::Mean => ("", "the mean"),
        Kind::Peak => ("", "the highest sample"),
        Kind::UpperBound => ("at most ", "the peak"),
    };
    let witness = figure.witness.in_words();
    let mut words = format!(
        "{limit}{value} of {whole}, by {kind} in {witness} (measured for {share} of the allocation)"
    );
    if let Some(other) = schedulers
        && other.witness == Witness::JobAd
        && (other.value - figure.value).abs() > WIDE_DIFFERENCE
    {
        words += &format!(
            "; the job ad says {}, which does not count",
            percent(Some(other.value))
        );
    }
    words
}

fn is_low(figure: Option<Figure>, limit: f64) -> bool {
    figure.is_some_and(|figure| figure.value < limit && figure.share >= ENOUGH_SEEN)
}

impl Consumption<'_> {
    fn gpus_in_words(&self) -> Option<String> {
        let gpus = self.run.gpus;
        let words = describe(self.gpu()?, &gpus.to_string(), self.gpu_by_the_scheduler());
        Some(match self.idle_gpus() {
            Some(1) if gpus > 1 => format!("1 of {gpus} GPUs was idle; in all {words}"),
            Some(idle @ 2..) if idle < gpus => {
                format!("{idle} of {gpus} GPUs were idle; in all {words}")
            }
            _ => words,
        })
    }

    /// Those that are known.
    pub fn figures(&self) -> Vec<FigureInWords> {
        let run = self.run;
        let cpus = run.counted_cpus().to_string();
        let memory = format!("{} MB", run.allotment.memory_mb.unwrap_or(0));
        let time_used = self
            .time()
            .map(|share| format!("{} of {}", percent(Some(share)), time::length(run.walltime)));
        let mut known = Vec::new();
        let mut add = |label, noun, value: Option<String>| {
            known.extend(value.map(|value| FigureInWords { label, noun, value }))
        };
        add(
            "CpuEfficiency",
            "cores:",
            self.cpu()
                .map(|figure| describe(figure, &cpus, self.cpu_by_the_scheduler())),
        );
        add(
            "MemoryEfficiency",
            "memory:",
            self.memory().map(|figure| describe(figure, &memory, None)),
        );
        add("GpuEfficiency", "GPUs:", self.gpus_in_words());
        add(
            "GpuMemoryMB",
            "GPU memory in MB:",
            self.epilogue.gpu_memory_mb.map(|size| size.to_string()),
        );
        add("GpuModel", "GPU model:", run.allotment.gpu_model.clone());
        add("TimeEfficiency", "time:", time_used);
        known
    }

    fn hint_on_gpus(&self) -> Option<String> {
        if is_low(self.gpu(), LOW_GPU_USE) {
            return Some(
                "Its GPUs were mostly idle. See whether the program uses them, or ask for fewer."
                    .into(),
            );
        }
        let idle = self.idle_gpus().filter(|&idle| idle > 0)?;
        Some(format!(
            "It left {} idle. See whether the program can use them all, or ask for fewer.",
            counted(idle as usize, "GPU")
        ))
    }

    /// A mean does not tell how many cores the job needs at its busiest.
    fn hint_on_cores(&self) -> Option<String> {
        let figure = self.cpu().filter(|figure| figure.share >= ENOUGH_SEEN)?;
        let busy = figure.value * f64::from(self.run.counted_cpus());
        let wanted = self.run.wanted_cpus();
        (wanted >= 3 && busy <= LOW_CPU_USE * f64::from(wanted))
            .then(|| format!("On average it kept {busy:.1} of its {wanted} cores busy. See whether it needs them all."))
    }

    /// The memory that the job would surely have done with. A sum over several nodes says nothing of the fullest.
    pub(super) fn enough_memory(&self) -> Option<u64> {
        let ceiling = self
            .epilogue
            .memory_ceiling_mb?
            .max(self.epilogue.peak_memory_mb?);
        (self.run.nodes.len() == 1).then_some((ceiling + ceiling / 4 + 1).next_multiple_of(100))
    }

    fn hint_on_memory(&self) -> Option<String> {
        let allocated = self.run.allotment.memory_mb.filter(|&size| size > 1024)?;
        if self.run.nodes.len() > 1 || !is_low(self.memory(), LOW_MEMORY_USE) {
            return None;
        }
        match self.enough_memory() {
            Some(enough) => (enough < allocated).then(|| format!("Ask for {enough} MB of memory next time.")),
            None => Some("No sample shows half of its memory in use. A short peak can lie between two samples, so ask for less only step by step.".into()),
        }
    }

    fn hint_on_time(&self) -> Option<String> {
        self.time().filter(|&share| share < LOW_TIME_USE)?;
        Some(format!(
            "With a time limit of {} it could start sooner.",
            time::length(2 * self.active)
        ))
    }

    /// Only a run that has completed shows what the job needs.
    pub fn hints(&self) -> Vec<String> {
        let has_completed = self
            .true_end
            .is_some_and(|end| end.outcome == Outcome::Completed);
        if self.active < SHORTEST_FOR_HINTS || !has_completed {
            return Vec::new();
        }
        let hints = [
            self.hint_on_gpus(),
            self.hint_on_cores(),
            self.hint_on_memory(),
            self.hint_on_time(),
        ];
        hints.into_iter().flatten().collect()
    }
}
