//! `ccsync jobs`

mod summary;

use base::{
    config::Settings,
    exit::Result,
    model::{Efficiency, EndFields, Gap},
    sys::{text, time},
};
use ledger::Entry;
use serde::Serialize;

pub use self::summary::{Summary, summary};
use super::{filter::Filter, sites::Sites};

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
    #[serde(flatten)]
    efficiency: Efficiency,
}

impl Line {
    pub fn new(entry: Entry, settings: &Settings) -> Self {
        let host_names = settings.host_names;
        Self {
            cluster: settings.slurm.this_cluster.clone(),
            scheduler: entry.origin.name(),
            id: entry.run.written_id(),
            ending: EndFields::new(entry.end, &entry.epilogue),
            efficiency: entry.consumption().efficiency(),
            suspended: entry.suspended,
            state: entry.state(),
            delivery: entry.progress().into_str(),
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

/// A long list must not be in memory as a whole. `show` also learns whether the lines are of several clusters.
pub fn with_lines(
    sites: &Sites,
    filter: &Filter,
    show: impl FnOnce(&mut dyn Iterator<Item = Line>, bool) -> Result<()>,
) -> Result<()> {
    filter.check()?;
    let ledgers = sites.ledgers()?;
    let mut of_clusters = Vec::new();
    for (site, ledger) in &ledgers {
        of_clusters.push(
            filter
                .in_order(ledger)?
                .map(|entry| Ok(Line::new(entry?, &site.settings))),
        );
    }
    let mut failure: Option<ledger::Error> = None;
    let mut lines = of_clusters
        .into_iter()
        .flatten()
        .map_while(|line| line.map_err(|error| failure = Some(error)).ok());
    show(&mut lines, ledgers.len() > 1)?;
    match failure {
        Some(error) => Err(error.into()),
        None => filter.check_id_is_known(sites),
    }
}

pub fn header(with_cluster: bool) -> &'static [&'static str] {
    let all = &[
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
    &all[usize::from(!with_cluster)..]
}

pub const CSV_HEADER: [&str; 35] = [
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
    "cpuEfficiency",
    "memoryEfficiency",
    "gpuEfficiency",
    "timeEfficiency",
    "cpuSeconds",
    "memoryMb",
    "peakMemoryMb",
    "gpuMemoryMb",
    "gpuModel",
];

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

impl Line {
    pub fn cells(&self, with_cluster: bool) -> Vec<String> {
        let now = time::now();
        let all = [
            self.cluster.clone().unwrap_or_default(),
            self.id.clone(),
            self.run_number.to_string(),
            self.job_id.to_string(),
            self.user.clone(),
            self.project.clone(),
            text::some_of(&self.hosts, 2),
            self.cpus.to_string(),
            self.gpus.to_string(),
            time::local(self.start_time),
            time::length(self.stop_time.unwrap_or(now) - self.start_time),
            format!(
                "{}{}",
                self.state,
                if self.inferred { " (inferred)" } else { "" }
            ),
            self.delivery.into(),
            base::sys::text::cut(&self.name, 40).into(),
        ];
        all.into_iter().skip(usize::from(!with_cluster)).collect()
    }

    pub fn csv_cells(self) -> [String; 35] {
        let now = time::now();

        [
            self.scheduler.into(),
            self.scheduler_job_id,
            self.run_number.to_string(),
            self.job_id.to_string(),
            self.name,
            self.user,
            self.project,
            self.partition,
            self.hosts.join(" "),
            self.cpus.to_string(),
            self.gpus.to_string(),
            self.start_time.to_string(),
            cell(self.stop_time),
            self.state.into(),
            self.inferred.to_string(),
            self.delivery.into(),
            self.message.unwrap_or_default(),
            self.id,
            self.cluster.unwrap_or_default(),
            time::local(self.start_time),
            self.stop_time.map(time::local).unwrap_or_default(),
            (self.stop_time.unwrap_or(now) - self.start_time)
                .max(0)
                .to_string(),
            self.suspended.to_string(),
            cell(self.ending.exit_code),
            cell(self.ending.exit_signal),
            cell(self.ending.end_reason),
            cell(self.efficiency.cpu_efficiency),
            cell(self.efficiency.memory_efficiency),
            cell(self.efficiency.gpu_efficiency),
            cell(self.efficiency.time_efficiency),
            cell(self.efficiency.cpu_seconds),
            cell(self.efficiency.memory_mb),
            cell(self.efficiency.peak_memory_mb),
            cell(self.efficiency.gpu_memory_mb),
            cell(self.efficiency.gpu_model),
        ]
    }
}
