//! Past runs from `sacct`, the one place that keeps a run after a requeue or after MinJobAge.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use base::{
    model::{Field, Outcome, Suspension},
    sys::command::Tools,
};
use jiff::{Timestamp, tz::TimeZone};

use super::sacct;
use crate::{Job, State, job};

const FIELDS: &str = "JobIDRaw,JobID,State,Start,End,Timelimit,UID,User,Partition,NodeList,AllocTRES,QOS,WCKey,Reservation,Account,Submit,ExitCode,Group,ReqTRES,Eligible,Suspended,SubmitLine,WorkDir,JobName";
/// Without them, slurmdbd lists every pending job too.
const ENDED_STATES: &str = "--state=BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO";
const IDS_PER_CALL: usize = 2000;

/// One row of accounting. A job that is resized gets a new row, and goes on.
struct Row {
    job: Job,
    goes_on: bool,
}

fn row(columns: &[&str]) -> Option<Row> {
    let columns: HashMap<&str, &str> = FIELDS.split(',').zip(columns.iter().copied()).collect();
    // It comes last, so a row that has it is whole.
    let name = *columns.get("JobName")?;
    let time = |column| columns[column].parse::<i64>().ok();
    let state = columns["State"].split(' ').next()?;
    let goes_on = state == "RESIZING";
    let (array, task) = columns["JobID"].split_once('_').unwrap_or_default();
    let (leader, _) = columns["JobID"].split_once('+').unwrap_or_default();
    let exit = job::exit(columns["ExitCode"]);
    let seconds = job::duration(columns["Suspended"]);
    // Accounting has no mark for a scrontab's job. But that has no command line, and is due on the minute.
    let is_cron = columns["SubmitLine"].is_empty()
        && time("Eligible") != time("Submit")
        && time("Eligible").is_some_and(|time| time % 60 == 0);
    let mut job = Job {
        id: columns["JobIDRaw"].trim().parse().ok()?,
        array_id: array.parse().ok(),
        state: match state {
            "REQUEUED" => State::Ended(job::outcome_before_requeue(exit, is_cron)),
            "RESIZING" => State::Ended(Outcome::Completed),
            _ => State::from_word(state),
        },
        submit: time("Submit").unwrap_or(0),
        eligible: time("Eligible").unwrap_or(0),
        exit: exit.filter(|_| !goes_on),
        start: time("Start").unwrap_or(0),
        end: time("End").unwrap_or(0),
        time_limit: job::duration(columns["Timelimit"]),
        suspension: (seconds > 0).then(|| Suspension {
            seconds,
            ..Suspension::default()
        }),
        user: job::user_name(columns["User"], columns["UID"].parse().ok()?),
        partition: columns["Partition"].into(),
        node_list: columns["NodeList"].replace("None assigned", ""),
        account: columns["Account"].into(),
        name: name.into(),
        ..Job::default()
    };
    job.set_field(Field::ArrayTask, task);
    job.set_field(Field::HetJob, leader);
    job.set_field(Field::Tres, columns["AllocTRES"]);
    job.set_field(Field::AskedTres, columns["ReqTRES"]);
    job.set_field(Field::Group, columns["Group"]);
    job.set_field(Field::Qos, columns["QOS"]);
    job.set_field(Field::Wckey, columns["WCKey"]);
    job.set_field(Field::Reservation, columns["Reservation"]);
    job.set_field(Field::WorkDir, columns["WorkDir"]);
    Some(Row { job, goes_on })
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
    let rows = fields.chunks(FIELDS.split(',').count());
    let rows: Option<Vec<Row>> = rows.map(row).collect();
    let mut rows = rows.context("cannot read the output of sacct")?;
    rows.retain(|row| row.job.has_run());
    rows.sort_by_key(|row| (row.job.id, row.job.start, !row.goes_on, row.job.end));
    start_each_size_after_the_last(&mut rows);
    // A size that a job had for no time shares its start with the next.
    rows.retain(|row| !(row.goes_on && row.job.start == row.job.end));
    let mut runs: Vec<Row> = Vec::new();
    for mut next in rows {
        // An id that comes round again belongs to a new job, most likely of another user or name.
        let is_same_job = |Row { job, .. }: &&Row| {
            (job.id, &job.user, &job.name) == (next.job.id, &next.job.user, &next.job.name)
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

/// All runs of these jobs.
pub fn runs_of(tools: &Tools, ids: &BTreeSet<u32>) -> Result<Vec<Job>> {
    // Job names are printed unescaped. Nobody can have put this separator into one.
    let separator = format!("<{:032x}>", fastrand::u128(..));
    let mut runs = Vec::new();
    for some in Vec::from_iter(ids).chunks(IDS_PER_CALL) {
        let list = Vec::from_iter(some.iter().map(|id| id.to_string())).join(",");
        let form = ["--allocations", "--parsable", "--delimiter", &separator];
        let output = sacct(tools, FIELDS, &[&form[..], &["--jobs", &list]].concat())?;
        let jobs = parse(&output, &separator)?.into_iter();
        runs.extend(jobs.filter(|job| some.binary_search(&&job.id).is_ok()));
    }
    runs.sort_by_key(|job| (job.start, job.id));
    Ok(runs)
}

/// Each chosen job's plain number, with one other column.
fn column(tools: &Tools, name: &str, choice: &[&str]) -> Result<Vec<(u32, String)>> {
    let arguments = [&["--allocations", "--parsable2"], choice].concat();
    let output = sacct(tools, &format!("JobIDRaw,{name}"), &arguments)?;
    let rows: Option<Vec<_>> = output.lines().map(|line| line.split_once('|')).collect();
    let rows = rows.context("cannot read the output of sacct")?.into_iter();
    let numbered = rows.filter_map(|(job, value)| Some((job.parse().ok()?, value.into())));
    Ok(numbered.collect())
}

/// The plain numbers and the states of the jobs that an id names.
pub fn jobs_named(tools: &Tools, id: &str) -> Result<Vec<(u32, String)>> {
    column(tools, "State", &["--jobs", id])
}

/// Accounting has it with `AccountingStoreFlags=job_script`. It comes below a heading and a rule.
pub fn script(tools: &Tools, job: &str) -> Option<String> {
    let output = tools.run("sacct", &["--local", "--batch-script", "--jobs", job]);
    // 22.05 adds an empty line.
    let script = format!("{}\n", output.ok()?.splitn(3, '\n').nth(2)?.trim_end());
    script.starts_with("#!").then_some(script)
}

fn local_time(time: i64) -> Result<String> {
    let time = Timestamp::from_second(time.max(86_400))?.to_zoned_datetime(TimeZone::system());
    Ok(time.strftime("%FT%T").to_string())
}

/// The runs that ended in a span of time, oldest first.
pub fn ended_between(tools: &Tools, from: i64, until: i64) -> Result<Vec<Job>> {
    // An hour more on each side, because sacct takes local times, and one hour a year occurs twice.
    let (first, last) = (local_time(from - 3600)?, local_time(until + 3600)?);
    let choice = [ENDED_STATES, "--starttime", &first, "--endtime", &last];
    let in_span = |time: i64| (from..until).contains(&time);
    let mut listed = column(tools, "End", &choice)?;
    listed.retain(|(_, end)| end.parse().is_ok_and(in_span));
    // Asked again by id, since earlier rows decide what a row is: a later run, or a resized one.
    let mut runs = runs_of(tools, &listed.iter().map(|(id, _)| *id).collect())?;
    runs.retain(|job| job.ending().is_some_and(|end| in_span(end.time)));
    Ok(runs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs_in(rows: &[(&str, &str)]) -> Vec<Job> {
        let rest = "cpu=2~~~~bio~80~0:0~lab~cpu=1~80~00:00:00~sbatch~/~a|b\nc~\n";
        let line = |(head, nodes): &(&str, &str)| format!("{head}~30:00~7~ann~p~{nodes}~{rest}");
        parse(&String::from_iter(rows.iter().map(line)), "~").unwrap()
    }

    #[test]
    fn numbers_requeues_and_resizes() {
        let runs = runs_in(&[
            ("4~4~RESIZING~100~110", "g[1-3]"),
            ("5~3_1~PREEMPTED~90~95", "g1"),
            ("4~4~CANCELLED by 0~110~130", "g1"),
            ("5~3_1~REQUEUED~120~125", "g1"),
            ("5~3_1~CANCELLED by 0~140~140", "None assigned"),
            ("6~6~RUNNING~150~Unknown", "g2"),
        ]);
        let ending = |job: &Job| job.ending().map(|end| (end.time, end.outcome.name()));
        let summary = |job: &Job| (job.id, job.restarts, job.start, ending(job));
        let expected = [
            (5, 0, 90, Some((95, "preempted"))),
            (4, 0, 100, Some((110, "completed"))),
            (4, 0, 110, Some((130, "cancelled"))),
            (5, 1, 120, Some((125, "preempted"))),
            (6, 0, 150, None),
        ];
        assert_eq!(Vec::from_iter(runs.iter().map(summary)), expected);
        assert_eq!([&runs[1].node_list, &runs[1].name], ["g[1-3]", "a|b\nc"]);
        assert_eq!((runs[0].array_id, runs[0].time_limit), (Some(3), 1800));
        assert!(parse("4~4~RUN", "~").is_err());
    }

    #[test]
    fn sizes_that_share_the_first_start_follow_each_other() {
        let runs = runs_in(&[
            ("1~1~CANCELLED by 0~44~51", "g1"),
            ("1~1~RESIZING~44~50", "g1"),
            ("1~1~RESIZING~44~47", "g1"),
            ("1~1~RESIZING~44~47", "g1"),
        ]);
        let sizes = Vec::from_iter(runs.iter().map(|job| (job.start, job.end, job.resizes)));
        assert_eq!(sizes, [(44, 47, 0), (47, 50, 1), (50, 51, 2)]);
    }
}
