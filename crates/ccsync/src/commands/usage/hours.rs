//! The report of `ccsync usage`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Group, Sum, Sums};
use crate::commands::{Report, Table, Text};

/// What a row of a report is for.
#[derive(Serialize)]
pub struct Heading<'a> {
    /// The values of all groups.
    pub name: String,
    #[serde(flatten)]
    values: BTreeMap<&'static str, &'a str>,
}

impl<'a> Heading<'a> {
    pub fn new(groups: &[Group], values: &'a [String]) -> Self {
        let names = groups.iter().map(|group| group.name());
        Self {
            name: values.join("/"),
            values: names.zip(values.iter().map(String::as_str)).collect(),
        }
    }

    pub fn of_the_total(groups: &[Group]) -> Self {
        Self {
            name: "TOTAL".into(),
            values: groups.iter().map(|group| (group.name(), "")).collect(),
        }
    }

    /// With `blank` for an empty value.
    pub fn cells(&self, groups: &[Group], blank: &str) -> Vec<String> {
        let values = groups.iter().map(|group| self.values[group.name()]);
        values
            .map(|value| if value.is_empty() { blank } else { value }.into())
            .collect()
    }
}

/// The cells that stand for the groups in a table's last row.
pub fn cells_of_the_total(groups: &[Group]) -> Vec<String> {
    let mut cells = vec![String::new(); groups.len()];
    cells[0] = "TOTAL".into();
    cells
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    heading: Heading<'a>,
    #[serde(flatten)]
    sum: Sum,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Hours<'a> {
    rows: Vec<Row<'a>>,
    #[serde(skip)]
    sums: &'a Sums,
}

fn figures(sum: Sum) -> Vec<String> {
    let hours = [
        sum.core_hours,
        sum.gpu_hours,
        sum.failed_core_hours,
        sum.failed_gpu_hours,
        sum.preempted_core_hours,
        sum.preempted_gpu_hours,
    ];
    let hours = hours.map(|hours| format!("{hours:.2}"));
    [sum.runs.to_string()].into_iter().chain(hours).collect()
}

fn billing(sum: Sum) -> Vec<String> {
    vec![format!("{:.2}", sum.billing_hours)]
}

impl<'a> Hours<'a> {
    pub fn new(sums: &'a Sums, has_total: bool) -> Self {
        let row = |(values, sum)| Row {
            heading: Heading::new(&sums.groups, values),
            sum,
        };
        let total = has_total.then(|| Row {
            heading: Heading::of_the_total(&sums.groups),
            sum: sums.total,
        });
        Self {
            rows: sums.rows().into_iter().map(row).chain(total).collect(),
            sums,
        }
    }

    pub fn csv(&self) -> Table {
        let groups = &self.sums.groups;
        let mut header = vec![
            "name",
            "runs",
            "coreHours",
            "gpuHours",
            "failedCoreHours",
            "failedGpuHours",
            "preemptedCoreHours",
            "preemptedGpuHours",
        ];
        header.extend(groups.iter().map(|group| group.name()));
        header.push("billingHours");
        let cells = |Row { heading, sum }: &Row| {
            [
                vec![heading.name.clone()],
                figures(*sum),
                heading.cells(groups, ""),
                billing(*sum),
            ]
            .concat()
        };
        Table::new(header, self.rows.iter().map(cells))
    }
}

impl Report for Hours<'_> {
    /// Billing has a column only where the site's weights make it differ from the core-hours.
    fn write(&self, text: &mut Text) {
        let Sums { groups, total, .. } = self.sums;
        let has_billing =
            total.billing_hours > 0.0 && (total.billing_hours - total.core_hours).abs() > 0.01;
        let mut header = Vec::from_iter(groups.iter().map(|group| group.title()));
        header.extend([
            "RUNS",
            "CORE-HOURS",
            "GPU-HOURS",
            "FAILED CORE-H",
            "FAILED GPU-H",
            "PREEMPTED CORE-H",
            "PREEMPTED GPU-H",
        ]);
        header.extend(has_billing.then_some("BILLING-H"));
        let row = |cells: Vec<String>, sum: Sum| {
            [cells, figures(sum), billing(sum)].concat()[..header.len()].to_vec()
        };
        let mut rows = Vec::new();
        for (values, sum) in self.sums.rows() {
            rows.push(row(
                Heading::new(groups, values).cells(groups, "(none)"),
                sum,
            ));
        }
        rows.push(row(cells_of_the_total(groups), *total));
        text.table(header, rows);
    }
}
