//! The cheap view of the queue: one line for each job, with no field that its owner can write.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use base::{
    model::Field,
    sys::{command::Tools, text::excerpt},
};

use super::{
    controller::{self, Release},
    squeue, without_cluster_line,
};
use crate::{Job, State, job};

/// Slurm rewrites a dependency in its own words, so that is no free text either.
const FORMAT: &str = "JobID:|,State:|,Dependency:|,RestartCnt:|,SubmitTime:|,StartTime:|,EndTime:|,TimeLimit:|,\
                      NumCPUs:|,ArrayJobID:|,ArrayTaskID:|,UserID:|,UserName:|,Partition:|,NodeList:|,exit_code:|,ResizeTime:|,TimeUsed:|";
pub const FIRST_RELEASE_WITH_STATES: Release = Release(23, 11, 6);
const FIELDS_FROM_TIME_LIMIT_TO_NODE_LIST: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
    /// The same, without merging the waiting tasks of an array.
    EveryTask,
    /// With one id, squeue asks the controller for that job alone.
    One(u32),
    /// The same for a run that is new to us, so that its details will be wanted too.
    NewRun(u32),
}

/// What a listing of states tells of a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Brief {
    pub id: u32,
    pub state: State,
    /// An array's last task has the id of the array.
    pub names_an_array: bool,
}

pub fn ask(tools: &Tools, scope: Scope) -> Result<Vec<Job>> {
    let output = match scope {
        Scope::All => squeue(tools, &["--Format", FORMAT]),
        Scope::EveryTask => squeue(tools, &["--Format", FORMAT, "--array"]),
        Scope::One(id) | Scope::NewRun(id) => {
            squeue(tools, &["--Format", FORMAT, &format!("--jobs={id}")])
        }
    };
    parse(&output?, row)
}

/// It costs the controller a hundredth of any other listing.
/// It has hidden partitions without `--all`, which 26.05 refuses here.
pub fn states(tools: &Tools) -> Result<Vec<Brief>> {
    let scope = ["--only-job-state", "--local", "--states=all"];
    let arguments = [&scope[..], &["--Format", "JobID:|,State:|,JobArrayID:|"]].concat();
    let output = without_cluster_line(tools.run("squeue", &arguments)?);
    parse(&output, brief)
}

/// By their plain numbers. It is as cheap as a listing of states where Slurm has that.
pub fn suspended(tools: &Tools) -> Result<HashSet<String>> {
    let release = controller::client_release(tools)?;
    let mut arguments = vec![
        "--local",
        "--noheader",
        "--states=SUSPENDED,STOPPED",
        "--Format",
        "JobID:|",
    ];
    let lists_states = release >= FIRST_RELEASE_WITH_STATES && !tools.has_option("--clusters");
    arguments.push(if lists_states {
        "--only-job-state"
    } else {
        "--all"
    });
    let output = without_cluster_line(tools.run("squeue", &arguments)?);
    Ok(output
        .lines()
        .filter_map(|line| Some(line.split_once('|')?.0.to_owned()))
        .collect())
}

fn brief(line: &str) -> Option<Brief> {
    let mut fields = line.split('|');
    let (id, state, name) = (fields.next()?, fields.next()?, fields.next()?);
    Some(Brief {
        id: id.parse().ok()?,
        state: State::from_word(state),
        names_an_array: name.split_once('_').is_some_and(|(array, _)| array == id),
    })
}

/// What a listing would show of a job with these details. `None` if it waits, cleans up or is resized, since
/// a listing then tells other things.
pub fn row_from(details: &Job) -> Option<Job> {
    let runs_or_has_ended = matches!(details.state, State::Running | State::Ended(_));
    if !runs_or_has_ended || details.completing || details.resizes > 0 {
        return None;
    }
    let mut row = Job {
        id: details.id,
        array_id: details.array_id,
        state: details.state,
        restarts: details.restarts,
        submit: details.submit,
        start: details.start,
        end: details.end,
        time_limit: details.time_limit,
        cpus: details.cpus,
        user: details.user.clone(),
        partition: details.partition.clone(),
        node_list: details.node_list.clone(),
        exit: details.exit,
        suspension: details.suspension,
        lacks_details: true,
        ..Job::default()
    };
    for name in [Field::Dependency, Field::ArrayTask] {
        row.set_field(name, details.field(name).unwrap_or_default());
    }
    Some(row)
}

fn row(line: &str) -> Option<Job> {
    let mut fields = line.split('|').map(str::trim);
    let mut next = || fields.next();
    let mut job = Job {
        id: next()?.parse().ok()?,
        state: State::from_word(next()?),
        lacks_details: true,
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
        // squeue prints that time as a length, and so only tells whether there is one.
        job.resizes = u32::from(!matches!(next(), None | Some("N/A" | "")));
        if let Some(used) = next().filter(|used| used.contains(':')) {
            job.note_time_used(job::duration(used));
        }
    } else if job.restarts > 0 {
        // A waiting job shows the exit code of its last run.
        job.exit = fields
            .nth(FIELDS_FROM_TIME_LIMIT_TO_NODE_LIST)
            .and_then(job::exit);
    }
    Some(job)
}

fn parse<T>(output: &str, row: fn(&str) -> Option<T>) -> Result<Vec<T>> {
    // The heading tells an empty queue from a command that printed nothing.
    ensure!(output.starts_with("JOBID|"), "squeue printed no heading");
    ensure!(output.ends_with('\n'), "the output of squeue is cut short");
    let unreadable = |line| format!("cannot read this line of squeue: {}", excerpt(line));
    let read = |line| row(line).with_context(|| unreadable(line));
    output.lines().skip(1).map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_line() {
        let jobs = parse("JOBID|STATE|\n9|RUNNING|(null)|1|90|100|NONE|1-02:03:04|4|7|2|2011|nobody|gpu|g[01-02]|\n", row).unwrap();
        let expected = Job {
            id: 9,
            lacks_details: true,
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
        assert_eq!(jobs, std::slice::from_ref(&expected));

        let mut details = Job {
            lacks_details: false,
            name: "the owner's text".into(),
            ..expected.clone()
        };
        details.set_field(Field::Comment, "and more of it");
        assert_eq!(row_from(&details), Some(expected));
        details.note_resize(200);
        assert_eq!(row_from(&details), None);
    }

    #[test]
    fn only_the_last_task_names_its_array() {
        let output =
            "JOBID|STATE|JOBID|\n7|RUNNING|7_2|\n8|RUNNING|7_1|\n9|RUNNING|9|\n10|RUNNING|10+0|\n";
        let jobs = parse(output, brief).unwrap();
        let named = Vec::from_iter(jobs.iter().map(|job| job.names_an_array));
        assert_eq!(named, [true, false, false, false]);
    }

    #[test]
    fn takes_no_failure_for_an_empty_queue() {
        assert_eq!(parse("JOBID|STATE|\n", row).unwrap(), []);
        for output in [
            "",
            "slurm_load_jobs error\n",
            "JOBID|\n9|RUNN",
            "JOBID|\n9|RUNNING|\n",
        ] {
            assert!(parse(output, row).is_err(), "{output}");
        }
    }
}
