//! What the steps of ended runs have used, from `sacct`.

use std::{collections::HashMap, ops::Range, time::Duration};

use anyhow::{Context, Result};
use base::{
    model::{Epilogue, RunKey},
    sys::command::Tools,
};

use super::sacct;
use crate::{job, parse::gres};

/// Each costs slurmdbd a query.
pub const JOBS_PER_CALL: usize = 200;
const TIME_FOR_A_CALL: Duration = Duration::from_secs(15);
/// Seconds for which a step may outlast its run, while it is killed.
const LONGEST_AFTERMATH: i64 = 120;

#[derive(Clone, Debug, Default)]
struct Step {
    /// It ends at `i64::MAX` while it goes on.
    span: Range<i64>,
    cpu_milliseconds: u64,
    /// The peaks of all its tasks together.
    memory_kb: Option<u64>,
    gpu_memory_kb: Option<u64>,
    /// In percent of one GPU.
    gpu_load: Option<u32>,
}

/// By job.
#[derive(Default)]
pub struct Steps {
    steps: HashMap<String, Vec<Step>>,
    runs: HashMap<String, Vec<Range<i64>>>,
}

/// `None` for a line that sacct would not print.
fn row(line: &str) -> Option<(&str, bool, Step)> {
    let [id, start, end, cpu, usage] = Vec::from_iter(line.split('|'))[..] else {
        return None;
    };
    let (whole_seconds, thousandths) = cpu.split_once('.').unwrap_or((cpu, "0"));
    let step = Step {
        span: start.parse().unwrap_or(0)..end.parse().unwrap_or(i64::MAX),
        cpu_milliseconds: job::duration(whole_seconds) as u64 * 1000
            + thousandths.parse::<u64>().ok()?,
        memory_kb: gres::tres_kilobytes(usage, "mem").filter(|&size| size > 0),
        gpu_memory_kb: gres::tres_kilobytes(usage, "gres/gpumem").filter(|&size| size > 0),
        gpu_load: gres::tres_count(usage, "gres/gpuutil"),
    };
    Some((id.split('.').next()?, id.contains('.'), step))
}

/// The most that the steps which ran together can have had.
fn peak_megabytes(steps: &[&Step], size: fn(&Step) -> Option<u64>) -> Option<u64> {
    let mut changes = Vec::new();
    for step in steps {
        let Some(size) = size(step) else { continue };
        changes.push((step.span.start, size as i64));
        changes.push((step.span.end.max(step.span.start + 1), -(size as i64)));
    }
    changes.sort_unstable();
    let levels = changes.iter().scan(0, |level, (_, change)| {
        *level += change;
        Some(*level)
    });
    Some(levels.max()?.unsigned_abs().div_ceil(1024))
}

impl Steps {
    pub fn ask(tools: &Tools, jobs: &[&str]) -> Result<Self> {
        let format = "JobIDRaw,Start,End,TotalCPU,TRESUsageInTot";
        let choice = ["--parsable2", "--jobs", &jobs.join(",")];
        Self::parse(&sacct(&tools.within(TIME_FOR_A_CALL), format, &choice)?)
    }

    fn parse(output: &str) -> Result<Self> {
        let mut all = Self::default();
        for line in output.lines() {
            match row(line).context("cannot read the output of sacct")? {
                (job, true, step) => all.steps.entry(job.into()).or_default().push(step),
                (job, false, whole) => all.runs.entry(job.into()).or_default().push(whole.span),
            }
        }
        Ok(all)
    }

    /// The queue forgets it at a requeue.
    pub fn first_start(&self, job: &str) -> Option<i64> {
        let starts = self.runs.get(job)?.iter().map(|run| run.start);
        starts.filter(|&start| start > 0).min()
    }

    /// `None` while accounting has not heard of the end of the run, or of one of its steps.
    pub fn usage_of(&self, key: &RunKey, end: i64) -> Option<Epilogue> {
        let runs = self.runs.get(&key.job)?;
        runs.iter().find(|run| (end..i64::MAX).contains(&run.end))?;
        let of_job = self.steps.get(&key.job).into_iter().flatten();
        let overlaps = |step: &&Step| step.span.start <= end && step.span.end >= key.start;
        let steps = Vec::from_iter(of_job.filter(overlaps));
        if steps.iter().any(|step| step.span.end == i64::MAX) {
            return None;
        }
        // A step that goes on through a resize cannot be divided.
        let is_inside =
            |step: &&Step| step.span.start >= key.start && step.span.end <= end + LONGEST_AFTERMATH;
        if steps.is_empty() || !steps.iter().all(is_inside) {
            return Some(Epilogue::default());
        }
        let gpu_memory_mb = peak_megabytes(&steps, |step| step.gpu_memory_kb);
        let load = |step: &&Step| {
            i64::from(step.gpu_load.unwrap_or(0)) * (step.span.end - step.span.start)
        };
        let gpu_load = 10 * steps.iter().map(load).sum::<i64>() / (end - key.start).max(1);
        let cpu_milliseconds = steps.iter().map(|step| step.cpu_milliseconds).sum();
        Some(Epilogue {
            // Any process takes some, so 0 is that of a node that was lost, or of a site that gathers none.
            cpu_milliseconds: Some(cpu_milliseconds).filter(|&time| time > 0),
            peak_memory_mb: peak_megabytes(&steps, |step| step.memory_kb),
            // Slurm has 0 for both also where it cannot see the GPUs.
            gpu_load: gpu_memory_mb.map(|_| gpu_load.unsigned_abs()),
            gpu_memory_mb,
            ..Epilogue::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_the_steps_of_each_run_alone() {
        let steps = Steps::parse(
            "7|100|200|05:00.500|\n7.batch|100|200|00:00.500|mem=2048K,gres/gpumem=0,gres/gpuutil=0\n\
             7.0|100|150|02:00|mem=10M,gres/gpumem=1.50G,gres/gpuutil=80\n7.1|150|200|03:00|mem=30M\n\
             7|300|400|00:01|\n7.batch|300|400|00:01|gres/gpumem=0,gres/gpuutil=0\n8|100|Unknown|00:00:00|\n",
        )
        .unwrap();
        let figures = |job, start, end| {
            let told = steps.usage_of(&RunKey::of_slurm(job, start), end)?;
            let of_cpus = [told.cpu_milliseconds, told.peak_memory_mb];
            Some((of_cpus, [told.gpu_load, told.gpu_memory_mb]))
        };
        let all = ([Some(300_500), Some(32)], [Some(400), Some(1536)]);
        assert_eq!(figures(7, 100, 200), Some(all));
        assert_eq!(figures(7, 300, 400), Some(([Some(1000), None], [None; 2])));
        assert_eq!(figures(7, 120, 200), Some(([None; 2], [None; 2])));
        assert_eq!(figures(8, 100, 200), None);
    }
}
