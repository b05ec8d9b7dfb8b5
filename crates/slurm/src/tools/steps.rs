//! What the steps of ended runs have used, from `sacct`.

use std::{collections::HashMap, ops::Range, time::Duration};

use anyhow::{Context, Result};
use base::{
    model::{Epilogue, Run},
    sys::command::Tools,
};

use super::{controller::Release, sacct};
use crate::{job, parse::gres};

/// Each costs slurmdbd a query.
pub const JOBS_PER_CALL: usize = 200;
const FIRST_RELEASE_WITH_EVERY_CARD: Release = Release(24, 5, 1);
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
    /// The sum of its tasks' highest samples, in percent of one GPU.
    gpu_peak: Option<u32>,
}

/// By job.
#[derive(Default)]
pub struct Steps {
    steps: HashMap<String, Vec<Step>>,
    runs: HashMap<String, Vec<Range<i64>>>,
    /// An older Slurm tells only the load of a task's last card.
    has_every_card: bool,
}

/// `None` for a line that sacct would not print.
fn row(line: &str) -> Option<(&str, bool, Step)> {
    let [id, start, end, cpu, usage] = Vec::from_iter(line.split('|'))[..] else {
        return None;
    };
    let (whole_seconds, thousandths) = cpu.split_once('.').unwrap_or((cpu, "0"));
    let total = job::duration(whole_seconds) as u64 * 1000 + thousandths.parse::<u64>().ok()?;
    // At some sites only the samples have a step's time, and a killed step's total lacks its children.
    let sampled = gres::tres_time(usage, "cpu").map_or(0, job::duration) as u64 * 1000;
    let step = Step {
        span: start.parse().unwrap_or(0)..end.parse().unwrap_or(i64::MAX),
        cpu_milliseconds: total.max(sampled),
        memory_kb: gres::tres_kilobytes(usage, "mem").filter(|&size| size > 0),
        gpu_memory_kb: gres::tres_kilobytes(usage, "gres/gpumem").filter(|&size| size > 0),
        gpu_peak: gres::tres_count(usage, "gres/gpuutil"),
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

/// The plain number of an array's last task would fetch the steps of the whole array.
fn id_for_sacct(run: &Run) -> String {
    match run.array_id {
        Some(array) if array.to_string() == run.key.job => run.written_id(),
        _ => run.key.job.clone(),
    }
}

/// In thousandths. A peak is a sum over cards for NVIDIA and a mean for AMD, so each card may have had all of it.
fn gpu_ceiling(steps: &[&Step], seconds: i64) -> Option<u32> {
    let mut percent_seconds = 0;
    for step in steps {
        percent_seconds += i64::from(step.gpu_peak?) * (step.span.end - step.span.start).max(1);
    }
    Some(
        (10 * percent_seconds.unsigned_abs())
            .div_ceil(seconds.max(1).unsigned_abs())
            .min(1000) as u32,
    )
}

impl Steps {
    pub fn ask(tools: &Tools, runs: &[&Run], release: Release) -> Result<Self> {
        let format = "JobIDRaw,Start,End,TotalCPU,TRESUsageInTot";
        let jobs = Vec::from_iter(runs.iter().map(|run| id_for_sacct(run)));
        let choice = ["--parsable2", "--jobs", &jobs.join(",")];
        let mut steps = Self::parse(&sacct(&tools.within(TIME_FOR_A_CALL), format, &choice)?)?;
        steps.has_every_card = release >= FIRST_RELEASE_WITH_EVERY_CARD;
        Ok(steps)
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
    pub fn usage_of(&self, run: &Run, end: i64) -> Option<Epilogue> {
        let key = &run.key;
        let runs = self.runs.get(&key.job)?;
        runs.iter()
            .find(|span| (end..i64::MAX).contains(&span.end))?;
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
        let sees_all_cards = run.gpus == 1 || (run.gpus > 1 && self.has_every_card);
        let cpu_milliseconds = steps.iter().map(|step| step.cpu_milliseconds).sum();
        Some(Epilogue {
            // Any process takes some, so 0 is that of a node that was lost, or of a site that gathers none.
            cpu_milliseconds: Some(cpu_milliseconds).filter(|&time| time > 0),
            peak_memory_mb: peak_megabytes(&steps, |step| step.memory_kb),
            gpu_ceiling: gpu_ceiling(&steps, end - key.start).filter(|_| sees_all_cards),
            gpus_are_watched: gpu_memory_mb.is_some(),
            gpu_memory_mb,
            ..Epilogue::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    fn usage(rows: &str, start: i64, end: i64) -> Option<Epilogue> {
        let run = Run {
            gpus: 1,
            ..testing::run("7", start)
        };
        Steps::parse(rows).unwrap().usage_of(&run, end)
    }

    #[test]
    fn sums_the_steps_of_each_run_alone() {
        let rows = "7|100|200|05:00.500|\n7.batch|100|200|00:00.500|mem=2048K,gres/gpumem=0,gres/gpuutil=0\n\
             7.0|100|150|02:00|mem=10M,gres/gpumem=1.50G,gres/gpuutil=80\n7.1|150|200|03:00|mem=30M,gres/gpuutil=0\n\
             7|300|400|00:01|\n7.batch|300|400|00:01|gres/gpumem=0,gres/gpuutil=0\n7|500|Unknown|00:00:00|\n";
        let first = usage(rows, 100, 200).unwrap();
        assert_eq!(
            [
                first.cpu_milliseconds,
                first.peak_memory_mb,
                first.gpu_memory_mb
            ],
            [Some(300_500), Some(32), Some(1536)]
        );
        assert_eq!(
            (first.gpu_ceiling, first.gpus_are_watched),
            (Some(400), true)
        );
        let second = usage(rows, 300, 400).unwrap();
        assert_eq!(
            (
                second.cpu_milliseconds,
                second.gpu_ceiling,
                second.gpus_are_watched
            ),
            (Some(1000), Some(0), false)
        );
        assert_eq!(usage(rows, 120, 200), Some(Epilogue::default()));
        assert_eq!(usage(rows, 500, 600), None);
    }

    #[test]
    fn takes_cpu_time_from_the_samples_where_the_total_lacks_it() {
        let rows = "7|100|200|00:00:00|\n7.0|100|200|00:00:00|cpu=00:01:30,mem=1M\n";
        assert_eq!(
            usage(rows, 100, 200).unwrap().cpu_milliseconds,
            Some(90_000)
        );
    }

    #[test]
    fn asks_for_an_arrays_last_task_alone() {
        let mut run = Run {
            array_id: Some(14),
            ..testing::run("14", 1)
        };
        run.meta = vec![("slurmInfo".into(), "JobId=14\nArrayTaskId=7".into())];
        assert_eq!(id_for_sacct(&run), "14_7");
    }
}
