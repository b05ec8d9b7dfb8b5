//! The runs that have wasted the most.

use std::sync::LazyLock;

use base::model::Shares;
use cockpit::Tracked;
use serde::{Serialize, Serializer};

use super::resource::{Resource, hours_in_words};
use crate::{
    Provenance, Table,
    columns::{Column, Columns},
};

const WORST_SHOWN: usize = 10;

pub struct WorstRun {
    pub id: String,
    run_number: u32,
    pub user: String,
    pub project: String,
    pub source: String,
    shares: Shares,
    pub link: Option<String>,
}

impl WorstRun {
    pub fn idle_hours_in_words(&self, resource: Resource) -> String {
        hours_in_words(resource.idle_hours(self.shares))
    }
}

fn idle_hours(
    key: &'static str,
    title: &'static str,
    resource: Resource,
) -> Column<'static, WorstRun> {
    Column::new(key, move |run: &WorstRun| resource.idle_hours(run.shares))
        .in_table(0, title)
        .shown_as(move |run| run.idle_hours_in_words(resource))
}

static COLUMNS: LazyLock<Columns<WorstRun>> = LazyLock::new(|| {
    Columns::new(vec![
        Column::new("id", |run: &WorstRun| run.id.clone()).in_table(0, "WORST JOBS"),
        Column::new("runNumber", |run: &WorstRun| run.run_number).in_table(0, "RUN"),
        Column::new("user", |run: &WorstRun| run.user.clone()).in_table(0, "USER"),
        Column::new("project", |run: &WorstRun| run.project.clone()),
        idle_hours("idleGpuHours", "IDLE GPU-H", Resource::Gpu),
        idle_hours("idleCoreHours", "IDLE CORE-H", Resource::Cpu),
        idle_hours("unusedGbHours", "UNUSED GB-H", Resource::Memory),
        Column::new("source", |run: &WorstRun| run.source.clone()).in_table(0, "SOURCE"),
        Column::new("link", |run: &WorstRun| run.link.clone()).in_table(0, "LINK"),
    ])
});

/// The worst comes first. Pruned runs are not among them.
pub struct WorstRuns {
    pub resource: Resource,
    pub runs: Vec<WorstRun>,
}

impl WorstRuns {
    pub fn new(resource: Resource) -> Self {
        Self {
            resource,
            runs: Vec::new(),
        }
    }

    pub fn consider(&mut self, entry: &Tracked, shares: Shares, from: &Provenance) {
        let rank = self.resource.rank(shares);
        let place = self
            .runs
            .partition_point(|run| self.resource.rank(run.shares) >= rank);
        if place == WORST_SHOWN || rank == [0.0; 4] {
            return;
        }
        let run = WorstRun {
            id: entry.run.written_id(),
            run_number: entry.number,
            user: entry.run.user.clone(),
            project: entry.run.project.clone(),
            shares,
            source: from.source.clone(),
            link: from.link_to(entry),
        };
        self.runs.insert(place, run);
        self.runs.truncate(WORST_SHOWN);
    }

    pub fn table(&self) -> Table {
        COLUMNS.table(&self.runs)
    }

    pub fn csv(&self) -> Table {
        COLUMNS.csv(&self.runs)
    }
}

impl Serialize for WorstRuns {
    fn serialize<Out: Serializer>(&self, out: Out) -> Result<Out::Ok, Out::Error> {
        out.collect_seq(self.runs.iter().map(|run| COLUMNS.json(run)))
    }
}
