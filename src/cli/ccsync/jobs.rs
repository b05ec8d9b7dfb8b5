//! `ccsync jobs`

use clap::builder::PossibleValuesParser;
use serde::Serialize;

use super::{output, output::Format, site::Site};
use crate::{
    cli::exit::{Exit, OrExit, Result},
    ledger::{Entry, Selection},
    model::Outcome,
    sys::{text, time},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Only this user's runs
    #[arg(long)]
    user: Option<String>,
    /// Only runs in this state; may be repeated
    #[arg(long, ignore_case = true, value_parser = states())]
    state: Vec<String>,
    /// Only runs that were running at or after this time: a date, a date and time, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<i64>,
    /// Only runs that started before this time
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    until: Option<i64>,
    /// Only runs that are pending or refused
    #[arg(long)]
    undelivered: bool,
    /// Only this job, by the scheduler's id (12.3; 12 for a whole cluster or array) or by ClusterCockpit's
    #[arg(long)]
    id: Option<String>,
    /// Print CSV instead of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

fn states() -> PossibleValuesParser {
    PossibleValuesParser::new(
        ["running"]
            .into_iter()
            .chain(Outcome::ALL.map(Outcome::name)),
    )
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    scheduler: &'static str,
    scheduler_job_id: String,
    run_number: u32,
    job_id: i64,
    name: String,
    user: String,
    project: String,
    partition: String,
    hosts: Vec<String>,
    cpus: u32,
    gpus: u32,
    start_time: i64,
    stop_time: Option<i64>,
    state: &'static str,
    inferred: bool,
    delivery: &'static str,
    message: Option<String>,
}

impl From<Entry> for Line {
    fn from(entry: Entry) -> Self {
        Self {
            scheduler: entry.origin.name(),
            state: entry.state(),
            delivery: entry.delivery(),
            name: entry.run.meta("jobName").unwrap_or_default().to_owned(),
            scheduler_job_id: entry.run.key.job,
            run_number: entry.number,
            job_id: entry.id,
            user: entry.run.user,
            project: entry.run.project,
            partition: entry.run.partition,
            hosts: entry.run.nodes.into_iter().map(|node| node.host).collect(),
            cpus: entry.run.cpus,
            gpus: entry.run.gpus,
            start_time: entry.run.key.start,
            stop_time: entry.end.map(|end| end.time),
            inferred: entry.end.is_some_and(|end| end.inferred),
            message: entry.progress.message,
        }
    }
}

/// Whether `id` is the run's in ClusterCockpit, or names its job, cluster or array.
pub fn has_id(entry: &Entry, id: &str) -> bool {
    let job = &entry.run.key.job;
    let id = id.trim();
    let numbers = [Some(entry.id), entry.run.array_id];
    job == id
        || job.split('.').next() == Some(id)
        || id.parse().is_ok_and(|id| numbers.contains(&Some(id)))
}

impl Arguments {
    fn wants(&self, entry: &Entry) -> bool {
        self.user
            .as_ref()
            .is_none_or(|user| *user == entry.run.user)
            && (self.state.is_empty()
                || self
                    .state
                    .iter()
                    .any(|state| state.eq_ignore_ascii_case(entry.state())))
            && self
                .since
                .zip(entry.end)
                .is_none_or(|(since, end)| end.time >= since)
            && self.until.is_none_or(|until| entry.run.key.start < until)
            && self.id.as_ref().is_none_or(|id| has_id(entry, id))
    }
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<()> {
    if let (Some(since), Some(until)) = (arguments.since, arguments.until) {
        time::check_period(since, until).or_exit(Exit::Usage)?;
    }
    let selection = if arguments.undelivered {
        Selection::Undelivered
    } else {
        arguments.since.map_or(Selection::All, Selection::Since)
    };
    let mut lines: Vec<Line> = Vec::new();
    site.ledger()?.each(selection, |entry| {
        if arguments.wants(&entry) {
            lines.push(entry.into());
        }
    })?;
    lines.sort_by_key(|line| line.start_time);
    if arguments.format.json {
        output::json(&lines)
    } else if arguments.csv {
        csv(lines)
    } else {
        table(lines)
    }
}

fn table(lines: Vec<Line>) -> Result<()> {
    let now = time::now();
    let header = [
        "JOB",
        "RUN",
        "COCKPIT ID",
        "USER",
        "PROJECT",
        "HOSTS",
        "CPUS",
        "GPUS",
        "START",
        "LENGTH",
        "STATE",
        "DELIVERY",
        "NAME",
    ];
    let row = |line: Line| {
        [
            line.scheduler_job_id,
            line.run_number.to_string(),
            line.job_id.to_string(),
            line.user,
            line.project,
            text::some_of(&line.hosts, 2),
            line.cpus.to_string(),
            line.gpus.to_string(),
            time::local(line.start_time),
            time::length(line.stop_time.unwrap_or(now) - line.start_time),
            format!(
                "{}{}",
                line.state,
                if line.inferred { " (inferred)" } else { "" }
            ),
            line.delivery.into(),
            crate::sys::text::cut(&line.name, 40).into(),
        ]
    };
    output::table(header, lines.into_iter().map(row))
}

fn csv(lines: Vec<Line>) -> Result<()> {
    let header = [
        "scheduler",
        "schedulerJobId",
        "runNumber",
        "jobId",
        "name",
        "user",
        "project",
        "partition",
        "hosts",
        "cpus",
        "gpus",
        "startTime",
        "stopTime",
        "state",
        "inferred",
        "delivery",
        "message",
    ];
    let row = |line: Line| {
        [
            line.scheduler.into(),
            line.scheduler_job_id,
            line.run_number.to_string(),
            line.job_id.to_string(),
            line.name,
            line.user,
            line.project,
            line.partition,
            line.hosts.join(" "),
            line.cpus.to_string(),
            line.gpus.to_string(),
            line.start_time.to_string(),
            line.stop_time
                .map(|time| time.to_string())
                .unwrap_or_default(),
            line.state.into(),
            line.inferred.to_string(),
            line.delivery.into(),
            line.message.unwrap_or_default(),
        ]
    };
    output::csv(header, lines.into_iter().map(row))
}
