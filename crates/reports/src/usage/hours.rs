//! The report of `ccsync usage`.

use base::sys::time;
use serde::Serialize;

use super::{
    Sum, Sums,
    rows::{self, Row},
    waits::Percentiles,
};
use crate::columns::{Column, Columns};

/// It makes each row only when it is printed, because there can be millions.
pub struct Hours<'a> {
    columns: Columns<'a, Row<'a>>,
    sums: &'a Sums,
    /// The table always has it.
    lists_the_total: bool,
}

fn hours<'a>(key: &'static str, of: fn(&Sum) -> f64) -> Column<'a, Row<'a>> {
    Column::new(key, move |row: &Row| of(&row.sum)).with_decimals(2)
}

fn wait<'a>(
    key: &'static str,
    title: &'static str,
    of: fn(Percentiles) -> i64,
) -> Column<'a, Row<'a>> {
    Column::new(key, move |row: &Row| row.waits.map(of))
        .in_table(1, title)
        .shown_as(move |row| row.waits.map(of).map_or("-".into(), time::length))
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
    all.extend([
        billing,
        wait("medianWaitSeconds", "MEDIAN WAIT", |waits| waits.median),
        wait("p90WaitSeconds", "P90 WAIT", |waits| waits.ninetieth),
        Column::new("runsWithWait", |row: &Row| {
            row.waits.map_or(0, |waits| waits.runs)
        }),
    ]);
    Columns::new(all)
}

impl<'a> Hours<'a> {
    pub fn new(sums: &'a Sums, lists_the_total: bool) -> Self {
        Self {
            columns: columns(sums),
            sums,
            lists_the_total,
        }
    }

    fn rows(&self, with_total: bool) -> impl Iterator<Item = Row<'a>> {
        let sums = self.sums;
        sums.rows().chain(with_total.then(|| sums.total_row()))
    }

    pub fn table(&self) -> (Vec<&'static str>, impl Iterator<Item = Vec<String>>) {
        let rows = self.rows(true).map(|row| self.columns.table_cells(&row));
        (self.columns.table_header(), rows)
    }

    pub fn csv(&self) -> (Vec<&'static str>, impl Iterator<Item = Vec<String>>) {
        let rows = self
            .rows(self.lists_the_total)
            .map(|row| self.columns.csv_cells(&row));
        (self.columns.csv_header(), rows)
    }

    pub fn json(&self) -> impl Iterator<Item = impl Serialize> {
        self.rows(self.lists_the_total)
            .map(|row| JsonRow(&self.columns, row))
    }
}

struct JsonRow<'c, 'a>(&'c Columns<'a, Row<'a>>, Row<'a>);

impl Serialize for JsonRow<'_, '_> {
    fn serialize<Out: serde::Serializer>(&self, out: Out) -> Result<Out::Ok, Out::Error> {
        self.0.json(&self.1).serialize(out)
    }
}
