//! The report of `ccsync usage`.

use serde::{Serialize, Serializer};

use super::{
    Sum, Sums,
    rows::{self, Row},
};
use crate::{
    Table,
    columns::{Column, Columns},
};

pub struct Hours<'a> {
    columns: Columns<'a, Row<'a>>,
    rows: Vec<Row<'a>>,
    total: Row<'a>,
    /// The table always has it.
    lists_the_total: bool,
}

fn hours<'a>(key: &'static str, of: fn(&Sum) -> f64) -> Column<'a, Row<'a>> {
    Column::new(key, move |row: &Row| of(&row.sum)).with_decimals(2)
}

fn columns(sums: &Sums) -> Columns<'_, Row<'_>> {
    let mut all = vec![
        Column::new("name", Row::name),
        Column::new("runs", |row: &Row| row.sum.runs).in_table(1, "RUNS"),
        hours("coreHours", |sum| sum.core_hours).in_table(1, "CORE-HOURS"),
        hours("gpuHours", |sum| sum.gpu_hours).in_table(1, "GPU-HOURS"),
        hours("failedCoreHours", |sum| sum.failed_core_hours).in_table(1, "FAILED CORE-H"),
        hours("failedGpuHours", |sum| sum.failed_gpu_hours).in_table(1, "FAILED GPU-H"),
        hours("preemptedCoreHours", |sum| sum.preempted_core_hours).in_table(1, "PREEMPTED CORE-H"),
        hours("preemptedGpuHours", |sum| sum.preempted_gpu_hours).in_table(1, "PREEMPTED GPU-H"),
    ];
    all.extend(rows::columns_of_groups(&sums.groups));
    let mut billing = hours("billingHours", |sum| sum.billing_hours);
    let Sum {
        billing_hours,
        core_hours,
        ..
    } = sums.total;
    let site_has_weights = billing_hours > 0.0 && (billing_hours - core_hours).abs() > 0.01;
    if site_has_weights {
        billing = billing.in_table(1, "BILLING-H");
    }
    all.push(billing);
    Columns::new(all)
}

impl<'a> Hours<'a> {
    pub fn new(sums: &'a Sums, lists_the_total: bool) -> Self {
        Self {
            columns: columns(sums),
            rows: Row::all_of(sums),
            total: Row::total_of(sums),
            lists_the_total,
        }
    }

    fn listed(&self) -> impl Iterator<Item = &Row<'a>> {
        self.rows
            .iter()
            .chain(self.lists_the_total.then_some(&self.total))
    }

    pub fn table(&self) -> Table {
        self.columns.table(self.rows.iter().chain([&self.total]))
    }

    pub fn csv(&self) -> Table {
        self.columns.csv(self.listed())
    }
}

impl Serialize for Hours<'_> {
    fn serialize<Out: Serializer>(&self, out: Out) -> Result<Out::Ok, Out::Error> {
        out.collect_seq(self.listed().map(|row| self.columns.json(row)))
    }
}
