//! The cheap view of the queue: one line for each job, with no field that its owner can write.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    slurm::{
        field::Field,
        job,
        job::{Job, State},
    },
    sys::{command::Tools, text::excerpt},
};

/// Slurm rewrites a dependency in its own words, so that is no free text either.
const FORMAT: &str = "JobID:|,State:|,Dependency:|,RestartCnt:|,SubmitTime:|,StartTime:|,EndTime:|,TimeLimit:|,\
                      NumCPUs:|,ArrayJobID:|,ArrayTaskID:|,UserID:|,UserName:|,Partition:|,NodeList:|,exit_code:|";
const ALL_BUT_PENDING: &str = "running,suspended,completing,completed,cancelled,failed,timeout,node_fail,preempted,boot_fail,deadline,out_of_memory";

const LONG_QUEUE: usize = 500;
const WHOLE_QUEUE_LIFE: Duration = Duration::from_secs(60);

pub fn all_jobs(tools: &Tools) -> Result<Vec<Job>> {
    ask(tools, Scope::All)
}

/// Printing a line costs squeue far more than fetching it, so this is cheap even with a long queue.
pub fn started_jobs(tools: &Tools) -> Result<Vec<Job>> {
    ask(tools, Scope::Started)
}

/// Lists the queue for polls, and leaves out the pending jobs of a long one where that is safe.
#[derive(Default)]
pub struct Lister {
    /// When a long queue was last listed whole.
    whole_at: Option<Instant>,
    /// Its pending jobs that have a dependency.
    dependent: Vec<Job>,
    /// The jobs that had started and not ended at the last poll.
    unfinished: HashSet<u32>,
}

impl Lister {
    pub fn list(&mut self, tools: &Tools) -> Result<Vec<Job>> {
        self.list_from(|scope| ask(tools, scope))
    }

    fn list_from(&mut self, mut ask: impl FnMut(Scope) -> Result<Vec<Job>>) -> Result<Vec<Job>> {
        let jobs = match self.without_the_backlog(&mut ask)? {
            Some(jobs) => jobs,
            None => {
                let all = ask(Scope::All)?;
                self.remember_the_backlog(&all);
                all
            }
        };
        let is_unfinished = |job: &&Job| !matches!(job.state, State::Waiting | State::Ended(_));
        self.unfinished = jobs
            .iter()
            .filter(is_unfinished)
            .map(|job| job.id)
            .collect();
        Ok(jobs)
    }

    /// `None` if the whole queue is needed.
    fn without_the_backlog(
        &self,
        ask: &mut impl FnMut(Scope) -> Result<Vec<Job>>,
    ) -> Result<Option<Vec<Job>>> {
        if self
            .whole_at
            .is_none_or(|time| time.elapsed() >= WHOLE_QUEUE_LIFE)
        {
            return Ok(None);
        }
        let mut jobs = ask(Scope::Started)?;
        let started: HashSet<u32> = jobs.iter().map(|job| job.id).collect();
        // Only the whole queue tells whether a job that has dropped out was requeued.
        if !self.unfinished.is_subset(&started) {
            return Ok(None);
        }
        jobs.extend(
            self.dependent
                .iter()
                .filter(|job| !started.contains(&job.id))
                .cloned(),
        );
        Ok(Some(jobs))
    }

    fn remember_the_backlog(&mut self, all: &[Job]) {
        let pending = || all.iter().filter(|job| job.state == State::Waiting);
        self.whole_at = if pending().count() > LONG_QUEUE {
            Some(Instant::now())
        } else {
            None
        };
        self.dependent = pending()
            .filter(|job| job.field(Field::Dependency).is_some())
            .cloned()
            .collect();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    All,
    Started,
}

fn ask(tools: &Tools, scope: Scope) -> Result<Vec<Job>> {
    let states = match scope {
        Scope::All => "all",
        Scope::Started => ALL_BUT_PENDING,
    };
    parse(&tools.run(
        "squeue",
        &[
            "--all",
            "--local",
            &format!("--states={states}"),
            "--Format",
            FORMAT,
        ],
    )?)
}

fn row(line: &str) -> Option<Job> {
    let mut fields = line.split('|').map(str::trim);
    let mut next = || fields.next();
    let mut job = Job {
        id: next()?.parse().ok()?,
        state: State::from_word(next()?),
        ..Job::default()
    };
    job.completing = job.state == State::Completing;
    job.set_field(Field::Dependency, next()?);
    job.restarts = next()?.parse().ok()?;
    [job.submit, job.start, job.end] =
        [next()?, next()?, next()?].map(|time| time.parse().unwrap_or(0));
    if job.state != State::Waiting {
        job.time_limit = job::duration(next()?);
        job.cpus = next()?.parse().unwrap_or(0);
        let array = next()?;
        let task = next()?;
        if task != "N/A" {
            job.array_id = array.parse().ok();
        }
        job.set_field(Field::ArrayTask, task);
        let uid = next()?.parse().ok()?;
        job.user = job::user_name(next()?, uid);
        job.partition = next()?.into();
        job.node_list = next()?.into();
        job.exit = next().and_then(job::exit);
    }
    Some(job)
}

fn parse(output: &str) -> Result<Vec<Job>> {
    let mut lines = output.lines();
    // The heading tells an empty queue from a command that printed nothing.
    ensure!(
        lines.next().is_some_and(|line| line.starts_with("JOBID|")),
        "squeue printed no heading"
    );
    ensure!(output.ends_with('\n'), "the output of squeue is cut short");
    lines
        .map(|line| {
            row(line).with_context(|| format!("cannot read this line of squeue: {}", excerpt(line)))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_line() {
        let jobs = parse("JOBID|STATE|\n9|RUNNING|(null)|1|90|100|NONE|1-02:03:04|4|7|2|2011|nobody|gpu|g[01-02]|\n").unwrap();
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
            fields: vec![(Field::ArrayTask, "2".into())],
            ..Job::default()
        };
        assert_eq!(jobs, [expected]);
    }

    #[test]
    fn lists_a_long_queue_whole_only_when_a_job_drops_out() {
        let (mut lister, mut asked) = (Lister::default(), Vec::new());
        let mut queue = Vec::from_iter((1..=1000).map(|id| Job {
            id,
            ..Job::default()
        }));
        queue[9].set_field(Field::Dependency, "afterok:1");
        let lengths = [
            State::Running,
            State::Running,
            State::Waiting,
            State::Waiting,
        ]
        .map(|state| {
            queue[0].state = state;
            let ask = |scope| {
                let whole = scope == Scope::All;
                asked.push(whole);
                Ok(queue
                    .iter()
                    .filter(|job| whole || job.state != State::Waiting)
                    .cloned()
                    .collect())
            };
            lister.list_from(ask).unwrap().len()
        });
        assert_eq!(
            (lengths, asked),
            ([1000, 2, 1000, 1], vec![true, false, false, true, false])
        );
    }

    #[test]
    fn takes_no_failure_for_an_empty_queue() {
        assert_eq!(parse("JOBID|STATE|\n").unwrap(), []);
        for output in [
            "",
            "slurm_load_jobs error\n",
            "JOBID|\n9|RUNN",
            "JOBID|\n9|RUNNING|\n",
        ] {
            assert!(parse(output).is_err(), "{output}");
        }
    }
}
