//! Past runs from `sacct`, the one place that keeps a run after a requeue or after MinJobAge.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, tz::TimeZone};

use crate::{
    model::{Outcome, Suspension},
    slurm::{
        field::Field,
        job::{self, Job, State},
    },
    sys::command::Tools,
};

const FIELDS: &str = "JobIDRaw,JobID,State,Start,End,Timelimit,UID,User,Partition,NodeList,AllocTRES,QOS,WCKey,Reservation,Account,Submit,ExitCode,Group,ReqTRES,Eligible,Suspended,SubmitLine,WorkDir,JobName";
/// Without them, slurmdbd lists every pending job too.
const ENDED_STATES: &str = "--state=BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO";
const IDS_PER_CALL: usize = 2000;

/// One row of accounting. A job that is resized gets a new row, and goes on.
struct Row {
    job: Job,
    goes_on: bool,
}

fn row(fields: &[&str]) -> Option<Row> {
    let &[
        id,
        label,
        state,
        start,
        end,
        limit,
        uid,
        user,
        partition,
        nodes,
        tres,
        qos,
        wckey,
        reservation,
        account,
        submit,
        exit,
        group,
        asked_tres,
        eligible,
        suspended,
        submit_line,
        work_dir,
        name,
    ] = fields
    else {
        return None;
    };
    let state = state.split(' ').next()?;
    let array = label.split_once('_');
    // Accounting has no mark for a scrontab's job. But that has no command line, and is due on the minute.
    let is_cron = submit_line.is_empty()
        && eligible != submit
        && eligible.parse::<i64>().is_ok_and(|time| time % 60 == 0);
    let mut job = Job {
        id: id.trim().parse().ok()?,
        array_id: array.and_then(|(array, _)| array.parse().ok()),
        state: match state {
            "REQUEUED" => State::Ended(job::outcome_before_requeue(job::exit(exit), is_cron)),
            "RESIZING" => State::Ended(Outcome::Completed),
            _ => State::from_word(state),
        },
        submit: submit.parse().unwrap_or(0),
        exit: job::exit(exit).filter(|_| state != "RESIZING"),
        start: start.parse().unwrap_or(0),
        end: end.parse().unwrap_or(0),
        time_limit: job::duration(limit),
        suspension: Some(Suspension {
            seconds: job::duration(suspended),
            ..Suspension::default()
        })
        .filter(|suspension| suspension.seconds > 0),
        user: job::user_name(user, uid.parse().ok()?),
        partition: partition.into(),
        node_list: if nodes == "None assigned" { "" } else { nodes }.into(),
        account: account.into(),
        name: name.into(),
        ..Job::default()
    };
    let task = array.map_or("", |(_, task)| task);
    for (name, value) in [
        (Field::ArrayTask, task),
        (
            Field::HetJob,
            label.split_once('+').map_or("", |(leader, _)| leader),
        ),
        (Field::Tres, tres),
        (Field::AskedTres, asked_tres),
        (Field::Group, group),
        (Field::Qos, qos),
        (Field::Wckey, wckey),
        (Field::Reservation, reservation),
        (Field::WorkDir, work_dir),
    ] {
        job.set_field(name, value);
    }
    Some(Row {
        job,
        goes_on: state == "RESIZING",
    })
}

/// 22.05 gives every size of a resized job the start of the first. The rows of a job must be in order.
fn start_each_size_after_the_last(rows: &mut [Row]) {
    for position in 1..rows.len() {
        let last = &rows[position - 1];
        let next = &rows[position];
        if last.goes_on && last.job.id == next.job.id && next.job.start < last.job.end {
            rows[position].job.start = last.job.end;
        }
    }
}

/// One job for each run, oldest first. Every field ends with `separator`.
pub fn parse(output: &str, separator: &str) -> Result<Vec<Job>> {
    let fields: Vec<&str> = output.trim_end().split_terminator(separator).collect();
    let rows = fields
        .chunks(FIELDS.split(',').count())
        .map(row)
        .collect::<Option<Vec<Row>>>();
    let mut rows = rows.context("cannot read the output of sacct")?;
    rows.retain(|row| row.job.has_run());
    rows.sort_by_key(|row| (row.job.id, row.job.start, !row.goes_on, row.job.end));
    start_each_size_after_the_last(&mut rows);
    // A size that a job had for no time shares its start with the next.
    rows.retain(|row| !(row.goes_on && row.job.start == row.job.end));
    let mut runs: Vec<Row> = Vec::new();
    for mut next in rows {
        // An id that comes round again belongs to a new job, most likely of another user or name.
        let is_same_job = |last: &&Row| {
            (last.job.id, &last.job.user, &last.job.name)
                == (next.job.id, &next.job.user, &next.job.name)
        };
        if let Some(last) = runs.last().filter(is_same_job) {
            next.job.restarts = last.job.restarts + u32::from(!last.goes_on);
            next.job.resizes = last.job.resizes + u32::from(last.goes_on);
            next.job.first_start = last.job.first_start.or(Some(last.job.start));
        }
        runs.push(next);
    }
    runs.sort_by_key(|run| (run.job.start, run.job.id));
    Ok(runs.into_iter().map(|run| run.job).collect())
}

/// In a federation, sacct can list the jobs of all clusters unless it is told not to.
fn sacct(tools: &Tools, arguments: &[&str]) -> Result<String> {
    tools.run(
        "sacct",
        &[
            &[
                "--local",
                "--allusers",
                "--allocations",
                "--duplicates",
                "--noheader",
            ],
            arguments,
        ]
        .concat(),
    )
}

/// All runs of these jobs.
pub fn runs_of(tools: &Tools, ids: &BTreeSet<u32>) -> Result<Vec<Job>> {
    // Job names are printed unescaped. Nobody can have put this separator into one.
    let separator = format!("<{:032x}>", fastrand::u128(..));
    let mut runs = Vec::new();
    for some in Vec::from_iter(ids).chunks(IDS_PER_CALL) {
        let list: Vec<String> = some.iter().map(|id| id.to_string()).collect();
        let output = sacct(
            tools,
            &[
                "--parsable",
                "--delimiter",
                &separator,
                "--format",
                FIELDS,
                "--jobs",
                &list.join(","),
            ],
        )?;
        runs.extend(
            parse(&output, &separator)?
                .into_iter()
                .filter(|job| some.binary_search(&&job.id).is_ok()),
        );
    }
    runs.sort_by_key(|job| (job.start, job.id));
    Ok(runs)
}

/// The plain numbers and the states of the jobs that an id names.
pub fn jobs_named(tools: &Tools, id: &str) -> Result<Vec<(u32, String)>> {
    let output = sacct(
        tools,
        &["--parsable2", "--format", "JobIDRaw,State", "--jobs", id],
    )?;
    let rows = output.lines().filter_map(|line| line.split_once('|'));
    Ok(rows
        .filter_map(|(job, state)| Some((job.parse().ok()?, state.to_owned())))
        .collect())
}

/// Accounting has it with `AccountingStoreFlags=job_script`. It comes below a heading and a rule.
pub fn script(tools: &Tools, job: &str) -> Option<String> {
    let output = tools
        .run("sacct", &["--local", "--batch-script", "--jobs", job])
        .ok()?;
    let script = output.splitn(3, '\n').nth(2)?;

    // 22.05 adds an empty line.
    script
        .starts_with("#!")
        .then(|| format!("{}\n", script.trim_end()))
}

/// The runs that ended in a span of time, oldest first.
pub fn ended_between(tools: &Tools, from: i64, until: i64) -> Result<Vec<Job>> {
    // An hour more on each side, because sacct takes local times, and one hour a year occurs twice.
    let local = |time: i64| {
        anyhow::Ok(
            Timestamp::from_second(time.max(86_400))?
                .to_zoned_datetime(TimeZone::system())
                .strftime("%FT%T")
                .to_string(),
        )
    };
    let span = [
        "--starttime",
        &local(from - 3600)?,
        "--endtime",
        &local(until + 3600)?,
    ];
    let listed = sacct(
        tools,
        &[
            &["--parsable2", "--format", "JobIDRaw,End", ENDED_STATES],
            &span[..],
        ]
        .concat(),
    )?;
    ensure!(
        listed.lines().all(|line| line.contains('|')),
        "cannot read the output of sacct"
    );
    let in_span = |time: i64| (from..until).contains(&time);
    let ids = listed
        .lines()
        .filter_map(|line| line.split_once('|'))
        .filter(|(_, end)| end.parse().is_ok_and(in_span));
    // Asked again by id, since earlier rows decide what a row is: a later run, or a resized one.
    let mut runs = runs_of(tools, &ids.filter_map(|(id, _)| id.parse().ok()).collect())?;
    runs.retain(|job| job.ending().is_some_and(|end| in_span(end.time)));
    Ok(runs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_requeues_and_resizes() {
        let rows = [
            ("4~4~RESIZING~100~110", "g[1-3]"),
            ("5~3_1~PREEMPTED~90~95", "g1"),
            ("4~4~CANCELLED by 0~110~130", "g1"),
            ("5~3_1~REQUEUED~120~125", "g1"),
            ("5~3_1~CANCELLED by 0~140~140", "None assigned"),
            ("6~6~RUNNING~150~Unknown", "g2"),
        ];
        let output: String = rows
            .map(|(head, nodes)| {
                format!("{head}~30:00~7~ann~p~{nodes}~cpu=2~~~~bio~80~0:0~lab~cpu=1~80~00:00:00~sbatch~/~a|b\nc~\n")
            })
            .concat();
        let runs = parse(&output, "~").unwrap();
        let summary = |job: &Job| {
            (
                job.id,
                job.restarts,
                job.start,
                job.ending().map(|end| (end.time, end.outcome.name())),
            )
        };
        let expected = [
            (5, 0, 90, Some((95, "preempted"))),
            (4, 0, 100, Some((110, "completed"))),
            (4, 0, 110, Some((130, "cancelled"))),
            (5, 1, 120, Some((125, "preempted"))),
            (6, 0, 150, None),
        ];
        assert_eq!(Vec::from_iter(runs.iter().map(summary)), expected);
        assert_eq!(
            (
                &*runs[1].node_list,
                &*runs[1].name,
                runs[0].array_id,
                runs[0].time_limit
            ),
            ("g[1-3]", "a|b\nc", Some(3), 1800)
        );
        assert!(parse("4~4~RUN", "~").is_err());
    }

    #[test]
    fn sizes_that_share_the_first_start_follow_each_other() {
        let output = [
            "CANCELLED by 0~44~51",
            "RESIZING~44~50",
            "RESIZING~44~47",
            "RESIZING~44~47",
        ]
        .map(|row| {
            format!(
                "1~1~{row}~30:00~7~ann~p~g1~cpu=2~~~~bio~40~0:0~lab~cpu=1~40~00:00:00~sbatch~/~a~\n"
            )
        })
        .concat();
        let runs = parse(&output, "~").unwrap();
        assert_eq!(
            Vec::from_iter(runs.iter().map(|job| (job.start, job.end, job.resizes))),
            [(44, 47, 0), (47, 50, 1), (50, 51, 2)]
        );
    }
}
