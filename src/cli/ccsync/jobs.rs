//! `ccsync jobs`

use serde::Serialize;

use super::{
    filter::Filter,
    output::{self, Format},
    sites::Sites,
};
use crate::{
    cli::exit::Result,
    config::Settings,
    ledger::{self, Entry},
    model::{EndFields, Gap},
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
    /// As its users write it.
    id: String,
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
    /// In seconds.
    suspended: i64,
    state: &'static str,
    inferred: bool,
    delivery: &'static str,
    message: Option<String>,
    /// Why it was sent without some ids.
    incomplete: Vec<&'static str>,
    #[serde(flatten)]
    ending: EndFields,
}

impl Line {
    pub fn new(entry: Entry, settings: &Settings) -> Self {
        let host_names = settings.host_names;
        Self {
            cluster: settings.slurm.this_cluster.clone(),
            scheduler: entry.origin.name(),
            id: entry.run.written_id(),
            ending: EndFields::new(entry.end, &entry.epilogue),
            suspended: entry.suspended,
            state: entry.state(),
            delivery: entry.progress().name(),
            name: entry.run.meta("jobName").unwrap_or_default().to_owned(),
            scheduler_job_id: entry.run.key.job,
            run_number: entry.number,
            job_id: entry.delivery.id,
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
            incomplete: entry.delivery.stored.gaps.iter().map(Gap::name).collect(),
            message: entry.delivery.message.or(entry.delivery.stored.conflict),
        }
    }
}

pub fn run(sites: &Sites, arguments: &Arguments) -> Result<()> {
    arguments.filter.check()?;
    let ledgers = sites.ledgers()?;
    let mut of_clusters = Vec::new();
    for (site, ledger) in &ledgers {
        of_clusters.push(
            arguments
                .filter
                .in_order(ledger)?
                .map(|entry| Ok(Line::new(entry?, &site.settings))),
        );
    }
    let mut failure: Option<ledger::Error> = None;
    let lines = of_clusters
        .into_iter()
        .flatten()
        .map_while(|line| line.map_err(|error| failure = Some(error)).ok());

    if arguments.format.json {
        output::json_list(lines)?;
    } else if arguments.csv {
        csv(lines)?;
    } else {
        table(lines, ledgers.len() > 1)?;
    }
    match failure {
        Some(error) => Err(error.into()),
        None => arguments.filter.check_id_is_known(sites),
    }
}

pub fn table(lines: impl IntoIterator<Item = Line>, with_clusters: bool) -> Result<()> {
    let now = time::now();
    let header = [
        "CLUSTER",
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
            line.cluster.unwrap_or_default(),
            line.id,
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
    let first = usize::from(!with_clusters);
    output::table(
        &header[first..],
        lines.into_iter().map(|line| row(line)[first..].to_vec()),
    )
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn csv(lines: impl Iterator<Item = Line>) -> Result<()> {
    let now = time::now();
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
        "id",
        "cluster",
        "start",
        "stop",
        "duration",
        "suspended",
        "exitCode",
        "exitSignal",
        "endReason",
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
            cell(line.stop_time),
            line.state.into(),
            line.inferred.to_string(),
            line.delivery.into(),
            line.message.unwrap_or_default(),
            line.id,
            line.cluster.unwrap_or_default(),
            time::local(line.start_time),
            line.stop_time.map(time::local).unwrap_or_default(),
            (line.stop_time.unwrap_or(now) - line.start_time)
                .max(0)
                .to_string(),
            line.suspended.to_string(),
            cell(line.ending.exit_code),
            cell(line.ending.exit_signal),
            cell(line.ending.end_reason),
        ]
    };
    output::csv(header, lines.map(row))
}
