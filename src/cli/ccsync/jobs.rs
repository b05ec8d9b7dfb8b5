//! `ccsync jobs`

use super::sites::Sites;
use serde::Serialize;

use super::{
    filter::Filter,
    output::{self, Format},
};
use crate::{
    cli::exit::Result,
    config::Settings,
    ledger::Entry,
    model::Gap,
    sys::{text, time},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    filter: Filter,
    /// Print CSV instead of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    /// Among the Slurm clusters of one service.
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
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
    /// Why it was sent without some ids.
    incomplete: Vec<&'static str>,
}

impl Line {
    pub fn new(entry: Entry, settings: &Settings) -> Self {
        let host_names = settings.host_names;
        Self {
            cluster: settings.slurm.this_cluster.clone(),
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
            hosts: entry
                .run
                .nodes
                .iter()
                .map(|node| host_names.of(node).into())
                .collect(),
            cpus: entry.run.cpus,
            gpus: entry.run.gpus,
            start_time: entry.run.key.start,
            stop_time: entry.end.map(|end| end.time),
            inferred: entry.end.is_some_and(|end| end.inferred),
            incomplete: entry.progress.stored.gaps.iter().map(Gap::name).collect(),
            message: entry.progress.message.or(entry.progress.stored.conflict),
        }
    }
}

pub fn run(sites: &Sites, arguments: &Arguments) -> Result<()> {
    arguments.filter.check()?;
    let mut lines = Vec::new();
    for (site, ledger) in sites.ledgers()? {
        arguments.filter.each(&ledger, |entry| {
            lines.push(Line::new(entry, &site.settings))
        })?;
    }
    lines.sort_by_key(|line| line.start_time);
    if arguments.format.json {
        output::json(&lines)
    } else if arguments.csv {
        csv(lines)
    } else {
        table(lines)
    }
}

pub fn table(lines: Vec<Line>) -> Result<()> {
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
