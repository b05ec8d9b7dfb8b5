//! The list of runs.

mod summary;

use std::sync::LazyLock;

use base::{
    config::Settings,
    model::{Efficiency, EndFields, Figure, meta},
    sys::{text, time},
};
use cockpit::{Progress, ServerJob, Tracked};
use serde::{Serialize, Serializer};

pub use self::summary::Summary;
use crate::{
    Provenance, Table,
    columns::{Column, Columns},
};

const LONGEST_NAME_IN_THE_TABLE: usize = 40;

/// One run.
pub struct Line {
    entry: Tracked,
    /// Among the Slurm clusters of one service.
    cluster: Option<String>,
    hosts: Vec<String>,
    ending: EndFields,
    efficiency: Efficiency,
    source: String,
    link: Option<String>,
}

/// What a list covers, which decides the columns of its table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    OneCluster,
    Clusters,
    Site,
}

impl Extent {
    /// The cluster is the first column. The source and the link are the last.
    fn choose<Cell>(self, mut cells: Vec<Cell>) -> Vec<Cell> {
        if self != Self::Site {
            cells.truncate(cells.len() - 2);
        }
        cells.split_off(usize::from(self == Self::OneCluster))
    }
}

#[rustfmt::skip]
static COLUMNS: LazyLock<Columns<Line>> = LazyLock::new(|| Columns::new(vec![
    Column::new("scheduler", |line: &Line| line.entry.origin.name()),
    Column::new("schedulerJobId", |line: &Line| line.entry.run.key.job.clone()),
    Column::new("runNumber", |line: &Line| line.entry.number).in_table(2, "RUN"),
    Column::new("jobId", |line: &Line| line.entry.delivery.id()).in_table(2, "COCKPIT ID"),
    Column::new("name", |line: &Line| line.name().to_owned()).in_table(6, "NAME").shown_as(Line::short_name),
    Column::new("user", |line: &Line| line.entry.run.user.clone()).in_table(2, "USER"),
    Column::new("project", |line: &Line| line.entry.run.project.clone()).in_table(2, "PROJECT"),
    Column::new("partition", |line: &Line| line.entry.run.partition.clone()),
    Column::new("hosts", |line: &Line| line.hosts.clone()).in_table(2, "HOSTS").shown_as(|line| text::some_of(&line.hosts, 2)),
    Column::new("cpus", |line: &Line| line.entry.run.cpus).in_table(2, "CPUS"),
    Column::new("gpus", |line: &Line| line.entry.run.gpus).in_table(2, "GPUS"),
    Column::new("startTime", |line: &Line| line.entry.run.key.start),
    Column::new("stopTime", Line::stop_time),
    Column::new("state", |line: &Line| line.entry.state()).in_table(5, "STATE").shown_as(Line::state_with_its_doubt),
    Column::new("inferred", Line::is_inferred),
    Column::new("delivery", |line: &Line| Progress::of(&line.entry).into_str()).in_table(5, "DELIVERY"),
    Column::new("message", Line::message),
    Column::new("id", |line: &Line| line.entry.run.written_id()).in_table(1, "JOB"),
    Column::new("cluster", |line: &Line| line.cluster.clone()).in_table(0, "CLUSTER").in_json_unless_empty(),
    Column::new("start", |line: &Line| time::local(line.entry.run.key.start)).in_table(3, "START").not_in_json(),
    Column::new("stop", |line: &Line| line.stop_time().map(time::local)).not_in_json(),
    Column::new("duration", |line: &Line| line.seconds().max(0)).in_table(4, "LENGTH").shown_as(|line| time::length(line.seconds())).not_in_json(),
    Column::new("suspended", |line: &Line| line.entry.suspended),
    Column::new("incomplete", Line::gaps).not_in_csv(),
    Column::new("exitCode", |line: &Line| line.ending.exit_code),
    Column::new("exitSignal", |line: &Line| line.ending.exit_signal),
    Column::new("endReason", |line: &Line| line.ending.end_reason.clone()),
    Column::new("cpuEfficiency", |line: &Line| line.efficiency.cpu_efficiency),
    Column::new("memoryEfficiency", |line: &Line| line.efficiency.memory_efficiency),
    Column::new("gpuEfficiency", |line: &Line| line.efficiency.gpu_efficiency),
    Column::new("timeEfficiency", |line: &Line| line.efficiency.time_efficiency),
    Column::new("cpuSeconds", |line: &Line| line.efficiency.cpu_seconds),
    Column::new("memoryMb", |line: &Line| line.efficiency.memory_mb),
    Column::new("peakMemoryMb", |line: &Line| line.efficiency.peak_memory_mb),
    Column::new("gpuMemoryMb", |line: &Line| line.efficiency.gpu_memory_mb),
    Column::new("gpuModel", |line: &Line| line.efficiency.gpu_model.clone()),
    Column::new("cpuWitness", |line: &Line| line.efficiency.cpu_figure.map(witness)),
    Column::new("cpuShareSeen", |line: &Line| line.efficiency.cpu_figure.map(|figure| figure.share)),
    Column::new("memoryWitness", |line: &Line| line.efficiency.memory_figure.map(witness)),
    Column::new("memoryShareSeen", |line: &Line| line.efficiency.memory_figure.map(|figure| figure.share)),
    Column::new("gpuWitness", |line: &Line| line.efficiency.gpu_figure.map(witness)),
    Column::new("gpuShareSeen", |line: &Line| line.efficiency.gpu_figure.map(|figure| figure.share)),
    Column::new("gpuKind", |line: &Line| line.efficiency.gpu_figure.map(|figure| figure.kind.into_str())),
    Column::new("gpuFigure", |line: &Line| line.efficiency.gpu_figure.map(|figure| figure.value)),
    Column::new("idleGpus", |line: &Line| line.efficiency.idle_gpus),
    Column::new("submitTime", |line: &Line| line.entry.run.submit_time()),
    Column::new("waitSeconds", |line: &Line| line.entry.run.wait_seconds()),
    Column::new("source", |line: &Line| line.source.clone()).in_table(7, "SOURCE"),
    Column::new("link", |line: &Line| line.link.clone()).in_table(7, "LINK"),
]));

fn witness(figure: Figure) -> &'static str {
    figure.witness.into_str()
}

pub fn header(extent: Extent) -> Vec<&'static str> {
    extent.choose(COLUMNS.table_header())
}

pub fn csv_header() -> Vec<&'static str> {
    COLUMNS.csv_header()
}

/// For the runs of one cluster.
pub fn table(lines: &[Line]) -> Table {
    Table::new(
        header(Extent::OneCluster),
        lines.iter().map(|line| line.cells(Extent::OneCluster)),
    )
}

impl Line {
    pub fn new(entry: Tracked, settings: &Settings, from: &Provenance) -> Self {
        let hosts = entry
            .run
            .nodes
            .iter()
            .map(|node| settings.host_names.of(node).into())
            .collect();
        Self::of(entry, settings.slurm.this_cluster.clone(), hosts, from)
    }

    pub fn of_record(job: &ServerJob, url: &str) -> Self {
        let entry = job.as_tracked();
        let hosts = entry
            .run
            .nodes
            .iter()
            .map(|node| node.host.clone())
            .collect();
        Self::of(
            entry,
            Some(job.cluster.clone()),
            hosts,
            &Provenance::of_record(job, url),
        )
    }

    fn of(entry: Tracked, cluster: Option<String>, hosts: Vec<String>, from: &Provenance) -> Self {
        Self {
            cluster,
            hosts,
            ending: EndFields::new(entry.end, &entry.epilogue),
            efficiency: entry.consumption().efficiency(),
            source: from.source.clone(),
            link: from.link_to(&entry),
            entry,
        }
    }

    pub fn entry(&self) -> &Tracked {
        &self.entry
    }

    pub fn cells(&self, extent: Extent) -> Vec<String> {
        extent.choose(COLUMNS.table_cells(self))
    }

    pub fn csv_cells(&self) -> Vec<String> {
        COLUMNS.csv_cells(self)
    }

    fn name(&self) -> &str {
        self.entry.run.meta(meta::JOB_NAME).unwrap_or_default()
    }

    fn short_name(&self) -> String {
        text::cut(self.name(), LONGEST_NAME_IN_THE_TABLE).into()
    }

    fn stop_time(&self) -> Option<i64> {
        self.entry.end.map(|end| end.time)
    }

    fn seconds(&self) -> i64 {
        self.stop_time().unwrap_or_else(time::now) - self.entry.run.key.start
    }

    fn is_inferred(&self) -> bool {
        self.entry.end.is_some_and(|end| end.inferred)
    }

    fn state_with_its_doubt(&self) -> String {
        let doubt = if self.is_inferred() {
            " (inferred)"
        } else {
            ""
        };
        format!("{}{doubt}", self.entry.state())
    }

    fn message(&self) -> Option<String> {
        let delivery = &self.entry.delivery;
        delivery
            .complaint()
            .map(str::to_owned)
            .or(delivery.copy().conflict.clone())
    }

    /// Why it was sent without some ids.
    fn gaps(&self) -> Vec<String> {
        let gaps = self.entry.delivery.copy().gaps.iter();
        gaps.map(|gap| gap.name().to_owned()).collect()
    }
}

impl Serialize for Line {
    fn serialize<Out: Serializer>(&self, out: Out) -> Result<Out::Ok, Out::Error> {
        COLUMNS.json(self).serialize(out)
    }
}
