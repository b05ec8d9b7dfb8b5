//! The cheap view of the queue: one line for each job, with no field that its owner can write.

use anyhow::{Context, Result, ensure};

use super::job::{self, Job, State};
use crate::text::excerpt;

/// Slurm rewrites a dependency in its own words, so that is no free text either.
const FORMAT: &str = "JobID:|,State:|,Dependency:|,RestartCnt:|,SubmitTime:|,StartTime:|,EndTime:|,TimeLimit:|,\
                      NumCPUs:|,ArrayJobID:|,ArrayTaskID:|,UserID:|,UserName:|,Partition:|,NodeList:|";
pub const ARGUMENTS: [&str; 5] = ["--all", "--local", "--states=all", "--Format", FORMAT];

fn row(line: &str) -> Option<Job> {
    let mut fields = line.split('|').map(str::trim);
    let mut next = || fields.next();
    let mut job = Job { id: next()?.parse().ok()?, state: State::from_word(next()?), ..Job::default() };
    job.completing = job.state == State::Completing;
    job.set_field("dependency", next()?);
    job.restarts = next()?.parse().ok()?;
    [job.submit, job.start, job.end] = [next()?, next()?, next()?].map(|time| time.parse().unwrap_or(0));
    if job.state != State::Waiting {
        job.time_limit = job::duration(next()?);
        job.cpus = next()?.parse().unwrap_or(0);
        let (array, task) = (next()?, next()?);
        job.array_id = array.parse().ok().filter(|_| task != "N/A");
        job.set_field("array_task", task);
        let uid = next()?.parse().ok()?;
        job.user = job::user_name(next()?, uid);
        (job.partition, job.node_list) = (next()?.into(), next()?.into());
    }
    Some(job)
}

pub fn parse(output: &str) -> Result<Vec<Job>> {
    let mut lines = output.lines();
    // The heading tells an empty queue from a command that printed nothing.
    ensure!(lines.next().is_some_and(|line| line.starts_with("JOBID|")), "squeue printed no heading");
    ensure!(output.ends_with('\n'), "the output of squeue is cut short");
    lines
        .map(|line| row(line).with_context(|| format!("cannot read this line of squeue: {}", excerpt(line))))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_line() {
        let jobs = parse(
            "JOBID|STATE|\n9|RUNNING|(null)|1|90|100|NONE|1-02:03:04|4|7|2|2011|nobody|gpu|g[01-02]|\n",
        )
        .unwrap();
        let expected = Job {
            id: 9,
            array_id: Some(7),
            state: State::Running,
            restarts: 1,
            submit: 90,
            start: 100,
            time_limit: 93_784,
            cpus: 4,
            user: "2011".into(),
            partition: "gpu".into(),
            node_list: "g[01-02]".into(),
            fields: vec![("array_task", "2".into())],
            ..Job::default()
        };
        assert_eq!(jobs, [expected]);
    }

    #[test]
    fn takes_no_failure_for_an_empty_queue() {
        assert_eq!(parse("JOBID|STATE|\n").unwrap(), []);
        for output in ["", "slurm_load_jobs error\n", "JOBID|\n9|RUNN", "JOBID|\n9|RUNNING|\n"] {
            assert!(parse(output).is_err(), "{output}");
        }
    }
}
