//! The page of `usage --html` and `waste --html`. It loads nothing, and has no script.

mod chart;
mod fullness;
mod numbers;

use std::collections::BTreeMap;

use anyhow::Context;
use base::sys::{
    text::{percent, printable},
    time,
};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use strum::VariantArray;

use self::{chart::Column, numbers::count};
use crate::{
    statements::Statement,
    usage::{Resource, Row, Sum, Sums, Survey, Waste},
};

pub(crate) use self::numbers::{change_in_words, number};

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
    let days = BTreeMap::from_iter(by_day.rows().map(|row| (row.name(), row)));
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
                .map(|Row { sum, .. }| {
                    if resource == Resource::Gpu {
                        sum.gpu_hours
                    } else {
                        sum.core_hours
                    }
                })
                .sum(),
            idle_hours: sums()
                .filter_map(|row| resource.idle_hours(row.shares))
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
        h2 { "Allocated hours over time" }
        p.legend { span { span.key.allocated {} "Used, or without a figure" } span { span.key.idle {} "Measured to be idle" } }
        .charts { @for (title, svg) in charts { div { h3 { (title) } (PreEscaped(svg)) } } }
    })
}

fn efficiency(row: &Row, resource: Resource) -> String {
    resource
        .of(row.shares)
        .efficiency()
        .map_or("-".into(), |share| percent(Some(share)))
}

/// `sums` has one group, such as the project.
fn hours_by(sums: &Sums, group: &str, most_rows: usize) -> Markup {
    let rows = Vec::from_iter(sums.rows());
    let most = |hours: fn(&Sum) -> f64| {
        rows.iter()
            .map(|row| hours(&row.sum))
            .fold(f64::MIN_POSITIVE, f64::max)
    };
    let (most_cores, most_gpus) = (most(|sum| sum.core_hours), most(|sum| sum.gpu_hours));
    html! {
        h2 { "Allocated hours by " (group) }
        p.note { "Efficiency is the part of the measured allocation that did work." }
        .wide { table {
            thead { tr { th.name {} th { "Runs" } th { "Core-hours" } th { "Core efficiency" } th { "GPU-hours" } th { "GPU efficiency" } } }
            @for row in rows.iter().take(most_rows) {
                tr {
                    td.name { (shown(&row.name())) }
                    td { (count(row.sum.runs)) }
                    td { (number(row.sum.core_hours)) meter value=(row.sum.core_hours / most_cores) {} }
                    td { (efficiency(row, Resource::Cpu)) }
                    td { (number(row.sum.gpu_hours)) meter value=(row.sum.gpu_hours / most_gpus) {} }
                    td { (efficiency(row, Resource::Gpu)) }
                }
            }
        } }
        @if rows.len() > most_rows { p.note { "These are the largest " (most_rows) " of " (rows.len()) "." } }
    }
}

fn waits(by_size: &Sums) -> Markup {
    let mut rows = Vec::from_iter(by_size.rows().filter(|row| row.waits.is_some()));
    rows.sort_by_cached_key(|row| {
        let name = row.name();
        let digits = name
            .split(|c: char| !c.is_ascii_digit())
            .next()
            .unwrap_or_default();
        (name.contains("GPU"), digits.parse::<u32>().ok())
    });
    let cells = |row: &Row| {
        html! {
            @if let Some(waits) = row.waits {
                td { (count(waits.runs)) } td { (time::length(waits.median)) } td { (time::length(waits.ninetieth)) }
            }
        }
    };
    html! {
        @if !rows.is_empty() {
            h2 { "Waits by job size" }
            p.note { "A wait runs from when the job could have started. Each figure is right to within 10%." }
            .wide { table {
                thead { tr { th.name {} th { "Runs with a known wait" } th { "Half waited at most" } th { "Nine of ten waited at most" } } }
                @for row in &rows { tr { td.name { (shown(&row.name())) } (cells(row)) } }
                tfoot { tr { td.name { "All" } (cells(&by_size.total_row())) } }
            } }
        }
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
        .wide { table {
            thead { tr { th.name {} @for title in titles { th { (title) } th { "Share" } th { "No figure" } } } }
            @for row in waste.rows.iter().take(ROWS_SHOWN) {
                tr { td.name { (shown(&row.name())) } @for cell in waste.figures(row) { td { (cell) } } }
            }
            tfoot { tr { td.name { "All" } @for cell in waste.figures(&waste.total) { td { (cell) } } } }
        } }
        @if waste.rows.len() > ROWS_SHOWN { p.note { "These are the worst " (ROWS_SHOWN) " of " (waste.rows.len()) "." } }
        @if !waste.worst.runs.is_empty() {
            h2 { "The most wasteful jobs" }
            .wide { table {
                thead { tr { th.name { "Job" } th.name { "Source" } th.name { "User" } th.name { "Project" } @for title in titles { th { (title) } } } }
                @for run in &waste.worst.runs {
                    tr {
                        td.name { a href=[&run.link] { (shown(&run.id)) } }
                        td.name { (shown(&run.source)) }
                        td.name { (shown(&run.user)) }
                        td.name { (shown(&run.project)) }
                        @for &resource in Resource::VARIANTS { td { (run.idle_hours_in_words(resource)) } }
                    }
                }
            } }
        }
    }
}

fn cards(total: &Row, before: Option<Sum>) -> Markup {
    let change = |hours: fn(&Sum) -> f64| {
        before.map(|before| change_in_words(hours(&total.sum), hours(&before)))
    };
    let of_efficiency = |resource: Resource, name: &str, verb: &str| {
        let measured = resource.of(total.shares).unmeasured().map(|unmeasured| {
            format!(
                "{} of the allocation has no figure",
                percent(Some(unmeasured))
            )
        });
        match resource.of(total.shares).efficiency() {
            Some(share) => (
                percent(Some(share)),
                format!("of the measured {name} {verb}"),
                measured,
            ),
            None => ("-".to_owned(), format!("no {name} was measured"), None),
        }
    };
    let cards = [
        (count(total.sum.runs), "runs".to_owned(), None),
        (
            number(total.sum.core_hours),
            "core-hours allocated".to_owned(),
            change(|sum| sum.core_hours),
        ),
        (
            number(total.sum.gpu_hours),
            "GPU-hours allocated".to_owned(),
            change(|sum| sum.gpu_hours),
        ),
        of_efficiency(Resource::Cpu, "core time", "did work"),
        of_efficiency(Resource::Gpu, "GPU time", "did work"),
        of_efficiency(Resource::Memory, "memory", "was needed"),
    ];
    html! { .cards { @for (figure, words, remark) in cards { div { b { (figure) } (words) @if let Some(remark) = remark { small { (remark) } } } } } }
}

fn document(title: &str, survey: &Survey, before: Option<Sum>) -> anyhow::Result<String> {
    let charts = survey
        .charts
        .as_ref()
        .context("the sums for the charts are missing")?;
    let days = Vec::from_iter(charts.by_day.rows().map(|row| row.name()));
    let is_a_statement = before.is_some();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                @if let Some((first, last)) = days.first().zip(days.last()) {
                    p.note { "This covers the runs on " (names_of(survey)) " from " (first) " to " (last) "." }
                    (cards(&survey.sums.total_row(), before))
                    (fullness::section(&survey.fullness()))
                    (over_time(&charts.by_day)?)
                    @if is_a_statement {
                        (hours_by(&survey.sums, "user", usize::MAX))
                    } @else {
                        (hours_by(&charts.by_project, "project", ROWS_SHOWN))
                    }
                    (waits(&charts.by_size))
                    (waste(&survey.waste()))
                } @else {
                    p { "No run lies in this period." }
                }
            }
        }
    };
    Ok(page.into_string())
}

fn names_of(survey: &Survey) -> String {
    Vec::from_iter(survey.clusters.iter().map(|name| shown(name))).join(", ")
}

pub fn html(survey: &Survey) -> anyhow::Result<String> {
    let title = match names_of(survey).as_str() {
        "" => "Use and waste".to_owned(),
        names => format!("Use and waste of {names}"),
    };
    document(&title, survey, None)
}

pub(crate) fn of_statement(statement: &Statement) -> anyhow::Result<String> {
    document(
        &statement.title(),
        &statement.survey,
        Some(statement.before),
    )
}
