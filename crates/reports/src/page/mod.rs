//! The page of `usage --html` and `waste --html`. It loads nothing, and has no script.

mod chart;
mod numbers;

use std::collections::BTreeMap;

use anyhow::Context;
use base::sys::{
    text::{percent, printable},
    time,
};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use strum::VariantArray;

use self::{chart::Column, numbers::number};
use crate::usage::{Resource, Sum, Sums, Survey, Waste};

/// Beyond this many, the columns are months.
const MOST_DAYS: usize = 100;
const ROWS_SHOWN: usize = 15;

fn shown(name: &str) -> String {
    if name.is_empty() {
        "(none)".into()
    } else {
        printable(name).into()
    }
}

/// One for each day or month from the first with a run to the last.
fn columns(by_day: &Sums, resource: Resource) -> Vec<Column> {
    let days = BTreeMap::from_iter(
        by_day
            .rows()
            .into_iter()
            .map(|(values, sum)| (values[0].clone(), sum)),
    );
    let mut names = Vec::new();
    if let Some((first, last)) = days.keys().next().zip(days.keys().last()) {
        let mut day = time::parse(first).unwrap_or(i64::MAX);
        while day < i64::MAX && time::name_of_day(day) <= *last {
            names.push(time::name_of_day(day));
            day = time::day_of(day).end;
        }
    }
    let length = if names.len() > MOST_DAYS {
        "2026-03".len()
    } else {
        "2026-03-01".len()
    };
    let column = |names: &[String]| {
        let sums = || names.iter().filter_map(|name| days.get(name));
        Column {
            name: names[0][..length].into(),
            hours: sums()
                .map(|sum| {
                    if resource == Resource::Gpu {
                        sum.gpu_hours
                    } else {
                        sum.core_hours
                    }
                })
                .sum(),
            idle_hours: sums()
                .filter_map(|sum| resource.idle_hours(sum.shares))
                .sum(),
        }
    };
    names
        .chunk_by(|a, b| a[..length] == b[..length])
        .map(column)
        .collect()
}

fn over_time(by_day: &Sums) -> anyhow::Result<Markup> {
    let mut charts = vec![(
        "Core-hours",
        chart::columns(&columns(by_day, Resource::Cpu))?,
    )];
    if by_day.total.gpu_hours > 0.0 {
        charts.push((
            "GPU-hours",
            chart::columns(&columns(by_day, Resource::Gpu))?,
        ));
    }
    Ok(html! {
        h2 { "Use over time" }
        p.note { "The orange part is known to have been idle." }
        .charts { @for (title, svg) in charts { div { h3 { (title) } (PreEscaped(svg)) } } }
    })
}

fn efficiency(sum: Sum, resource: Resource) -> String {
    percent(resource.of(sum.shares).efficiency())
}

fn by_project(sums: &Sums) -> Markup {
    let rows = sums.rows();
    let most = |hours: fn(&Sum) -> f64| {
        rows.iter()
            .map(|(_, sum)| hours(sum))
            .fold(f64::MIN_POSITIVE, f64::max)
    };
    let (most_cores, most_gpus) = (most(|sum| sum.core_hours), most(|sum| sum.gpu_hours));
    html! {
        h2 { "Use by project" }
        table {
            thead { tr { th.name { "Project" } th { "Runs" } th { "Core-hours" } th { "Cores used" } th { "GPU-hours" } th { "GPUs used" } } }
            @for (values, sum) in rows.iter().take(ROWS_SHOWN) {
                tr {
                    td.name { (shown(&values[0])) }
                    td { (sum.runs) }
                    td { (number(sum.core_hours)) meter value=(sum.core_hours / most_cores) {} }
                    td { (efficiency(*sum, Resource::Cpu)) }
                    td { (number(sum.gpu_hours)) meter value=(sum.gpu_hours / most_gpus) {} }
                    td { @if sum.gpu_hours > 0.0 { (efficiency(*sum, Resource::Gpu)) } @else { "-" } }
                }
            }
        }
        @if rows.len() > ROWS_SHOWN { p.note { "These are the largest " (ROWS_SHOWN) " of " (rows.len()) " projects." } }
    }
}

fn waste(waste: &Waste) -> Markup {
    let titles = ["Idle GPU-hours", "Idle core-hours", "Unused GB-hours"];
    let groups = Vec::from_iter(
        waste
            .groups
            .iter()
            .map(|group| group.title().to_lowercase()),
    )
    .join(" and ");
    html! {
        h2 { "Waste by " (groups) }
        p.note { "This is what was allocated and not used. Short runs and running jobs do not count. Time without a figure counts neither as used nor as idle." }
        table {
            thead { tr { th.name {} @for title in titles { th { (title) } th { "Share" } th { "No figure" } } } }
            @for row in waste.rows.iter().take(ROWS_SHOWN) {
                tr { td.name { (shown(&row.name())) } @for cell in waste.figures(row) { td { (cell) } } }
            }
            tfoot { tr { td.name { "All" } @for cell in waste.figures(&waste.total) { td { (cell) } } } }
        }
        @if !waste.worst.runs.is_empty() {
            h2 { "The most wasteful jobs" }
            table {
                thead { tr { th.name { "Job" } th.name { "User" } th.name { "Project" } @for title in titles { th { (title) } } } }
                @for run in &waste.worst.runs {
                    tr {
                        td.name { a href=[&run.link] { (shown(&run.id)) } }
                        td.name { (shown(&run.user)) }
                        td.name { (shown(&run.project)) }
                        @for &resource in Resource::VARIANTS { td { (run.idle_hours_in_words(resource)) } }
                    }
                }
            }
        }
    }
}

fn page(survey: &Survey) -> anyhow::Result<Markup> {
    let charts = survey
        .charts
        .as_ref()
        .context("the sums for the charts are missing")?;
    let total = survey.sums.total;
    let days = charts.by_day.rows();
    let span = days.first().zip(days.last());
    let cards = [
        (number(total.runs as f64), "runs"),
        (number(total.core_hours), "core-hours"),
        (efficiency(total, Resource::Cpu), "of the cores used"),
        (number(total.gpu_hours), "GPU-hours"),
        (efficiency(total, Resource::Gpu), "of the GPUs used"),
        (efficiency(total, Resource::Memory), "of the memory used"),
    ];
    Ok(html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { "Cluster use and waste" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "Cluster use and waste" }
                @if let Some(((first, _), (last, _))) = span {
                    p.note { "This covers the runs from " (first[0]) " to " (last[0]) "." }
                    .cards { @for (figure, words) in cards { div { b { (figure) } (words) } } }
                    (over_time(&charts.by_day)?)
                    (by_project(&charts.by_project))
                    (waste(&survey.waste()))
                } @else {
                    p { "No run lies in this period." }
                }
            }
        }
    })
}

pub fn html(survey: &Survey) -> anyhow::Result<String> {
    Ok(page(survey)?.into_string())
}
