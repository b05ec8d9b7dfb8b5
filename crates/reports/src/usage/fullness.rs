//! The report of `ccsync usage --fullness`: what became of the hours that the cluster's cores and GPUs had.

use std::sync::LazyLock;

use base::{
    model::Share,
    sys::{text::percent, time},
};
use ledger::{Capacity, Supply};
use serde::{Serialize, Serializer};

use super::Sums;
use crate::{
    Table,
    columns::{Column, Columns},
};

/// In hours. The five parts add up to the total.
pub(crate) struct Parts {
    pub resource: &'static str,
    pub total: f64,
    pub down: f64,
    pub free: f64,
    pub idle: f64,
    pub used: f64,
    /// Allocated, and without a figure.
    pub unknown: f64,
    known_seconds: i64,
}

impl Parts {
    /// The node states tell how much was allocated, and the runs how much of that was idle or used.
    fn new(
        resource: &'static str,
        supply: Supply,
        hours_of_runs: f64,
        share: Share,
        known_seconds: f64,
    ) -> Self {
        let allocated = supply.allocated / 3600.0;
        // Other access points' runs can be missing here, and their hours have no figure.
        let scale = allocated / allocated.max(hours_of_runs).max(f64::MIN_POSITIVE) / 3600.0;
        let (idle, used) = (share.idle * scale, (share.measured - share.idle) * scale);
        Self {
            resource,
            total: supply.total / 3600.0,
            down: supply.down / 3600.0,
            free: (supply.total - supply.down - supply.allocated).max(0.0) / 3600.0,
            idle,
            used,
            unknown: (allocated - idle - used).max(0.0),
            known_seconds: known_seconds.round() as i64,
        }
    }

    pub fn allocated(&self) -> f64 {
        self.idle + self.used + self.unknown
    }
}

fn part(
    key: &'static str,
    title: &'static str,
    hours: fn(&Parts) -> f64,
) -> Column<'static, Parts> {
    Column::new(key, hours)
        .with_decimals(2)
        .in_table(0, title)
        .shown_as(move |parts| percent(Some(hours(parts) / parts.total)))
}

static COLUMNS: LazyLock<Columns<Parts>> = LazyLock::new(|| {
    Columns::new(vec![
        Column::new("resource", |parts: &Parts| parts.resource).in_table(0, "RESOURCE"),
        Column::new("hours", |parts: &Parts| parts.total)
            .with_decimals(2)
            .in_table(0, "HOURS"),
        part("downHours", "DOWN", |parts| parts.down),
        part("freeHours", "FREE", |parts| parts.free),
        part("allocatedHours", "ALLOCATED", Parts::allocated),
        part("idleHours", "ALLOCATED, IDLE", |parts| parts.idle),
        part("usedHours", "ALLOCATED, USED", |parts| parts.used),
        part("unknownHours", "ALLOCATED, NO FIGURE", |parts| {
            parts.unknown
        }),
        Column::new("knownSeconds", |parts: &Parts| parts.known_seconds),
    ])
});

pub struct Fullness(pub(crate) Vec<Parts>);

impl Fullness {
    pub(super) fn new(capacity: Capacity, sums: &Sums) -> Self {
        let (sum, shares) = (sums.total, sums.total_shares);
        let mut all = vec![
            Parts::new(
                "cores",
                capacity.cpus,
                sum.core_hours,
                shares.cpu,
                capacity.seconds,
            ),
            Parts::new(
                "GPUs",
                capacity.gpus,
                sum.gpu_hours,
                shares.gpu,
                capacity.seconds,
            ),
        ];
        all.retain(|parts| parts.total > 0.0);
        Self(all)
    }

    pub fn table(&self) -> Option<Table> {
        (!self.0.is_empty()).then(|| COLUMNS.table(&self.0))
    }

    pub fn csv(&self) -> Table {
        COLUMNS.csv(&self.0)
    }

    pub fn coverage(&self) -> String {
        match self.0.first() {
            Some(parts) => format!("This covers the {} of the period for which the states of the nodes are known.", time::length(parts.known_seconds)),
            None => "No states of nodes are known for this period. The service notes them every node_state_interval.".into(),
        }
    }
}

impl Serialize for Fullness {
    fn serialize<Out: Serializer>(&self, out: Out) -> Result<Out::Ok, Out::Error> {
        out.collect_seq(self.0.iter().map(|parts| COLUMNS.json(parts)))
    }
}
