//! The report of `ccsync waste`.

use std::cmp::Reverse;

use base::{model::Shares, sys::text::percent};
use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{
    Group, Sums,
    resource::{Resource, hours_in_words},
    rows::{self, Row},
    worst::WorstRuns,
};
use crate::{
    Table,
    columns::{Column, Columns},
};

/// What the four columns of one resource are called.
struct Names {
    resource: Resource,
    in_json: &'static str,
    title: &'static str,
    /// In CSV: the idle hours, the share of all idle hours, the efficiency, and the part without a figure.
    keys: [&'static str; 4],
}

const NAMES: [Names; 3] = [
    Names {
        resource: Resource::Gpu,
        in_json: "gpu",
        title: "IDLE GPU-H",
        keys: ["idleGpuHours", "gpuShare", "gpuEfficiency", "gpuUnknown"],
    },
    Names {
        resource: Resource::Cpu,
        in_json: "cpu",
        title: "IDLE CORE-H",
        keys: ["idleCoreHours", "cpuShare", "cpuEfficiency", "cpuUnknown"],
    },
    Names {
        resource: Resource::Memory,
        in_json: "memory",
        title: "UNUSED GB-H",
        keys: [
            "unusedGbHours",
            "memoryShare",
            "memoryEfficiency",
            "memoryUnknown",
        ],
    },
];

fn percent_or_dash(share: Option<f64>) -> String {
    share.map_or("-".into(), |_| percent(share))
}

fn columns_of_resource<'a>(names: &Names, total: Shares) -> [Column<'a, Row<'a>>; 4] {
    let Names {
        resource,
        in_json,
        title,
        keys,
    } = *names;
    let [hours_key, share_key, efficiency_key, unknown_key] = keys;
    let hours = move |row: &Row| resource.idle_hours(row.shares);
    let share = move |row: &Row| {
        let (own, all) = (resource.of(row.shares), resource.of(total));
        (own.measured > 0.0 && all.idle > 0.0).then(|| own.idle / all.idle)
    };
    let efficiency = move |row: &Row| resource.of(row.shares).efficiency();
    let unknown = move |row: &Row| resource.of(row.shares).unmeasured();
    let columns = [
        Column::new(hours_key, hours)
            .in_json_object(in_json, "idleHours")
            .in_table(1, title)
            .shown_as(move |row| hours_in_words(hours(row))),
        Column::new(share_key, share)
            .in_json_object(in_json, "share")
            .in_table(1, "SHARE")
            .shown_as(move |row| percent_or_dash(share(row))),
        Column::new(efficiency_key, efficiency).in_json_object(in_json, "efficiency"),
        Column::new(unknown_key, unknown)
            .in_json_object(in_json, "unknown")
            .in_table(1, "NO FIGURE")
            .shown_as(move |row| percent_or_dash(unknown(row))),
    ];
    columns.map(|column| column.with_decimals(4))
}

pub struct Waste<'a> {
    columns: Columns<'a, Row<'a>>,
    pub(crate) rows: Vec<Row<'a>>,
    pub(crate) total: Row<'a>,
    pub(crate) worst: &'a WorstRuns,
    pub(crate) groups: &'a [Group],
    csv_has_total: bool,
}

impl<'a> Waste<'a> {
    pub(crate) fn new(sums: &'a Sums, worst: &'a WorstRuns, csv_has_total: bool) -> Self {
        let mut rows = Vec::from_iter(sums.rows());
        rows.retain(|row| row.shares != Shares::default());
        let rank = |shares| worst.resource.rank(shares).map(|idle| idle as u64);
        rows.sort_by_key(|row| Reverse(rank(row.shares)));

        let mut columns = vec![Column::new("name", Row::name)];
        for names in &NAMES {
            columns.extend(columns_of_resource(names, sums.total_shares));
        }
        columns.extend(rows::columns_of_groups(&sums.groups));
        Self {
            columns: Columns::new(columns),
            rows,
            total: sums.total_row(),
            worst,
            groups: &sums.groups,
            csv_has_total,
        }
    }

    /// `None` if no run counts.
    pub fn table(&self) -> Option<Table> {
        (!self.rows.is_empty()).then(|| self.columns.table(self.rows.iter().chain([&self.total])))
    }

    pub fn has_a_figure(&self) -> bool {
        let Shares { cpu, gpu, memory } = self.total.shares;
        cpu.measured + gpu.measured + memory.measured > 0.0
    }

    /// `None` if the ledger has no run with waste.
    pub fn worst_runs(&self) -> Option<Table> {
        (!self.worst.runs.is_empty()).then(|| self.worst.table())
    }

    /// The table's cells without those of the groups.
    pub(crate) fn figures(&self, row: &Row<'a>) -> Vec<String> {
        self.columns.table_cells(row).split_off(self.groups.len())
    }

    pub fn csv(&self) -> Table {
        self.columns.csv(
            self.rows
                .iter()
                .chain(self.csv_has_total.then_some(&self.total)),
        )
    }
}

impl Serialize for Waste<'_> {
    fn serialize<Out: Serializer>(&self, out: Out) -> Result<Out::Ok, Out::Error> {
        let rows = Vec::from_iter(self.rows.iter().map(|row| self.columns.json(row)));
        let mut map = out.serialize_map(None)?;
        map.serialize_entry("rows", &rows)?;
        map.serialize_entry("total", &self.columns.json(&self.total))?;
        map.serialize_entry("worstRuns", self.worst)?;
        map.end()
    }
}
