//! The report of `ccsync waste`.

use base::{
    config::Settings,
    model::{Share, Shares},
    sys::text::percent,
};
use cockpit::link;
use ledger::Entry;
use serde::Serialize;

use super::{
    Group, Sums,
    hours::{Heading, cells_of_the_total},
};
use crate::commands::{Report, Table, Text};

const WORST_SHOWN: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Resource {
    #[value(alias = "gpus")]
    Gpu,
    #[value(aliases = ["cpus", "core", "cores"])]
    Cpu,
    #[value(alias = "mem")]
    Memory,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Gpu, Self::Cpu, Self::Memory];

    pub fn of(self, shares: Shares) -> Share {
        match self {
            Self::Gpu => shares.gpu,
            Self::Cpu => shares.cpu,
            Self::Memory => shares.memory,
        }
    }

    /// Memory is in GB-hours. `None` if no run has a figure.
    pub fn idle_hours(self, shares: Shares) -> Option<f64> {
        let share = self.of(shares);
        let unit = if self == Self::Memory { 1024.0 } else { 1.0 };
        (share.measured > 0.0).then(|| share.idle / 3600.0 / unit)
    }

    /// Where two waste the same of this resource, the others decide.
    fn rank(self, shares: Shares) -> [f64; 4] {
        [self, Self::Gpu, Self::Cpu, Self::Memory].map(|resource| resource.of(shares).idle)
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorstRun {
    pub id: String,
    pub run_number: u32,
    pub user: String,
    pub project: String,
    pub idle_gpu_hours: Option<f64>,
    pub idle_core_hours: Option<f64>,
    pub unused_gb_hours: Option<f64>,
    pub link: Option<String>,
    #[serde(skip)]
    rank: [f64; 4],
}

/// The worst comes first. Pruned runs are not among them.
pub struct WorstRuns {
    resource: Resource,
    runs: Vec<WorstRun>,
}

fn link_to(entry: &Entry, settings: &Settings) -> Option<String> {
    let url = settings.url.as_deref()?;
    let stored = &entry.delivery.stored;
    match stored.row {
        Some(row) => Some(link::to_row(url, row)),
        None => link::to_job(
            url,
            stored.cluster.as_deref()?,
            entry.origin,
            &settings.job_name,
            &entry.run.written_id(),
        ),
    }
}

impl WorstRuns {
    pub fn new(resource: Resource) -> Self {
        Self {
            resource,
            runs: Vec::new(),
        }
    }

    pub fn consider(&mut self, entry: &Entry, shares: Shares, settings: Option<&Settings>) {
        let rank = self.resource.rank(shares);
        let place = self.runs.partition_point(|run| run.rank >= rank);
        if place == WORST_SHOWN || rank == [0.0; 4] {
            return;
        }
        let [idle_gpu_hours, idle_core_hours, unused_gb_hours] =
            Resource::ALL.map(|resource| resource.idle_hours(shares));
        let run = WorstRun {
            id: entry.run.written_id(),
            run_number: entry.number,
            user: entry.run.user.clone(),
            project: entry.run.project.clone(),
            idle_gpu_hours,
            idle_core_hours,
            unused_gb_hours,
            link: settings.and_then(|settings| link_to(entry, settings)),
            rank,
        };
        self.runs.insert(place, run);
        self.runs.truncate(WORST_SHOWN);
    }
}

/// Of one resource.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Idleness {
    pub idle_hours: Option<f64>,
    /// Of all that was idle.
    pub share: Option<f64>,
    pub efficiency: Option<f64>,
    /// The part of the allocation that has no figure.
    pub unknown: Option<f64>,
}

impl Idleness {
    fn new(resource: Resource, shares: Shares, total: Shares) -> Self {
        let (own, all) = (resource.of(shares), resource.of(total));
        Self {
            idle_hours: resource.idle_hours(shares),
            share: (own.measured > 0.0 && all.idle > 0.0).then(|| own.idle / all.idle),
            efficiency: own.efficiency(),
            unknown: own.unmeasured(),
        }
    }

    fn cells(self) -> [String; 3] {
        let share = |share: Option<f64>| share.map_or("-".into(), |_| percent(share));
        [
            hours(self.idle_hours),
            share(self.share),
            share(self.unknown),
        ]
    }
}

pub fn hours(hours: Option<f64>) -> String {
    match hours {
        None => "-".into(),
        Some(hours @ ..1.0) => format!("{hours:.3}"),
        Some(hours) => format!("{hours:.1}"),
    }
}

#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(flatten)]
    pub heading: Heading<'a>,
    pub gpu: Idleness,
    pub cpu: Idleness,
    pub memory: Idleness,
}

impl<'a> Row<'a> {
    fn new(heading: Heading<'a>, shares: Shares, total: Shares) -> Self {
        let [gpu, cpu, memory] =
            Resource::ALL.map(|resource| Idleness::new(resource, shares, total));
        Self {
            heading,
            gpu,
            cpu,
            memory,
        }
    }

    pub fn cells(&self) -> Vec<String> {
        [self.gpu, self.cpu, self.memory]
            .map(Idleness::cells)
            .concat()
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waste<'a> {
    pub rows: Vec<Row<'a>>,
    pub total: Row<'a>,
    pub worst_runs: &'a [WorstRun],
    #[serde(skip)]
    pub groups: &'a [Group],
    #[serde(skip)]
    csv_has_total: bool,
}

impl<'a> Waste<'a> {
    pub fn new(sums: &'a Sums, worst: &'a WorstRuns, csv_has_total: bool) -> Self {
        let Sums { groups, total, .. } = sums;
        let mut rows = sums.rows();
        rows.retain(|(_, sum)| sum.shares != Shares::default());
        let rank = |shares| worst.resource.rank(shares).map(|idle| idle as u64);
        rows.sort_by_key(|(_, sum)| std::cmp::Reverse(rank(sum.shares)));
        let rows = rows
            .into_iter()
            .map(|(values, sum)| Row::new(Heading::new(groups, values), sum.shares, total.shares));
        Self {
            rows: rows.collect(),
            total: Row::new(Heading::of_the_total(groups), total.shares, total.shares),
            worst_runs: &worst.runs,
            groups,
            csv_has_total,
        }
    }

    pub fn csv(&self) -> Table {
        let mut header = vec![
            "name",
            "idleGpuHours",
            "gpuShare",
            "gpuEfficiency",
            "gpuUnknown",
            "idleCoreHours",
            "cpuShare",
            "cpuEfficiency",
            "cpuUnknown",
            "unusedGbHours",
            "memoryShare",
            "memoryEfficiency",
            "memoryUnknown",
        ];
        header.extend(self.groups.iter().map(|group| group.name()));
        let cells = |row: &Row| {
            let numbers = [row.gpu, row.cpu, row.memory]
                .map(|of| [of.idle_hours, of.share, of.efficiency, of.unknown]);
            let numbers = numbers
                .concat()
                .into_iter()
                .map(|number| number.map_or(String::new(), |number| format!("{number:.4}")));
            [
                vec![row.heading.name.clone()],
                numbers.collect(),
                row.heading.cells(self.groups, ""),
            ]
            .concat()
        };
        Table::new(
            header,
            self.rows
                .iter()
                .chain(self.csv_has_total.then_some(&self.total))
                .map(cells),
        )
    }
}

impl WorstRun {
    pub fn hours(&self) -> [String; 3] {
        [
            self.idle_gpu_hours,
            self.idle_core_hours,
            self.unused_gb_hours,
        ]
        .map(hours)
    }
}

impl Report for Waste<'_> {
    fn write(&self, text: &mut Text) {
        if self.rows.is_empty() {
            return text.line("No run in this period has ended and is long enough to count.");
        }
        let mut header = Vec::from_iter(self.groups.iter().map(|group| group.title()));
        for title in ["IDLE GPU-H", "IDLE CORE-H", "UNUSED GB-H"] {
            header.extend([title, "SHARE", "NO FIGURE"]);
        }
        let rows = self
            .rows
            .iter()
            .map(|row| [row.heading.cells(self.groups, "(none)"), row.cells()].concat());
        text.table(
            header,
            rows.chain([[cells_of_the_total(self.groups), self.total.cells()].concat()]),
        );
        if self.worst_runs.is_empty() {
            return text
                .line("\nNo run has a figure; ccsync check says what the site must switch on.");
        }
        text.line("");
        let row = |run: &WorstRun| {
            let [gpu, cpu, memory] = run.hours();
            [
                run.id.clone(),
                run.run_number.to_string(),
                run.user.clone(),
                gpu,
                cpu,
                memory,
                run.link.clone().unwrap_or_default(),
            ]
        };
        let header = [
            "WORST JOBS",
            "RUN",
            "USER",
            "IDLE GPU-H",
            "IDLE CORE-H",
            "UNUSED GB-H",
            "LINK",
        ];
        text.table(header, self.worst_runs.iter().map(row));
    }
}
