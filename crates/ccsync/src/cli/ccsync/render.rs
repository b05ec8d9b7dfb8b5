//! The one renderer: tables, JSON and CSV on standard output. Users' text stays text in each.

use std::io::{self, BufWriter, Write};

use base::{
    exit::{Abort, Result},
    sys::{
        logging,
        text::{printable, printable_json},
    },
};
use reports::Table;
use serde::Serialize;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::commands::{Answer, Block, Report, Text, site::Site, sites::Sites};

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Format {
    /// Print JSON instead of a table
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn show(self, answer: Answer<impl Report>) -> Result<()> {
        let shown = if self.json {
            json(&answer.report)
        } else {
            text(&answer.report)
        };
        shown.and(answer.verdict)
    }

    /// Runs a command for each cluster, whatever becomes of the others.
    pub fn show_each<R: Report>(
        self,
        sites: &Sites,
        command: impl Fn(&Site) -> Result<Answer<R>>,
    ) -> Result<()> {
        if let [site] = &sites.all[..] {
            return self
                .show(command(site)?)
                .and(sites.check_all_were_reached());
        }
        let mut reports = Vec::new();
        let mut failed = Vec::new();
        let mut first_code = None;
        for site in &sites.all {
            let name = site
                .settings
                .slurm
                .this_cluster
                .as_deref()
                .unwrap_or_default();
            logging::name_cluster(Some(name));
            if !self.json {
                print(format!("== cluster {name}"))?;
            }
            let verdict = command(site).and_then(|answer| {
                if !self.json {
                    return self.show(answer);
                }
                reports.push((
                    name,
                    serde_json::to_value(answer.report).map_err(io::Error::from)?,
                ));
                answer.verdict
            });
            match verdict {
                Err(Abort::Exit(code, message)) => {
                    log::error!("{message}");
                    first_code.get_or_insert(code);
                    failed.push(name);
                }
                other => other?,
            }
        }
        logging::name_cluster(None);
        if self.json {
            json(&merged(reports))?;
        }
        match first_code {
            Some(code) => {
                Err(code.saying(format!("something is wrong with {}", failed.join(" and "))))
            }
            None => sites.check_all_were_reached(),
        }
    }
}

/// It has the shape of one cluster's JSON. Lists are joined. An object is the first cluster's, with
/// all of them under `clusters`.
fn merged(reports: Vec<(&str, Value)>) -> Value {
    let are_lists = reports.iter().all(|(_, report)| report.is_array());
    let mut items = Vec::new();
    for (cluster, report) in reports {
        let of_cluster = match report {
            Value::Array(list) => list,
            object => vec![object],
        };
        for mut item in of_cluster {
            item["cluster"] = cluster.into();
            items.push(item);
        }
    }
    if are_lists {
        return items.into();
    }
    let mut first = items[0].clone();
    first["clusters"] = items.into();
    first
}

fn text(report: &impl Report) -> Result<()> {
    let mut text = Text::default();
    report.write(&mut text);
    text.0.into_iter().try_for_each(|block| match block {
        Block::Lines(lines) => print(lines),
        Block::Table(Table { header, rows }) => table(header, rows),
    })
}

pub fn print(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn json(value: &impl Serialize) -> Result<()> {
    print(printable_json(
        &serde_json::to_string_pretty(value).map_err(io::Error::from)?,
    ))
}

/// The same as `json` of a list, for one that must not be in memory as a whole.
pub fn json_list(items: impl Iterator<Item = impl Serialize>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout());
    let mut is_empty = true;
    for item in items {
        let text = serde_json::to_string_pretty(&item).map_err(io::Error::from)?;
        write!(
            out,
            "{}\n  {}",
            if is_empty { "[" } else { "," },
            printable_json(&text).replace('\n', "\n  ")
        )?;
        is_empty = false;
    }
    writeln!(out, "{}", if is_empty { "[]" } else { "\n]" })?;
    Ok(out.flush()?)
}

/// The first rows decide the widths, so that a long table needs no memory.
pub fn table<Row: AsRef<[String]>>(
    header: impl AsRef<[&'static str]>,
    rows: impl IntoIterator<Item = Row>,
) -> Result<()> {
    const MEASURED_ROWS: usize = 10_000;
    let cells =
        |row: Row| Vec::from_iter(row.as_ref().iter().map(|cell| printable(cell).into_owned()));
    let header = Vec::from_iter(header.as_ref().iter().map(|title| title.to_string()));
    let mut rows = [header]
        .into_iter()
        .chain(rows.into_iter().map(cells))
        .filter(|row| !row.is_empty());
    let first = Vec::from_iter(rows.by_ref().take(MEASURED_ROWS));
    let width = |column: usize| {
        first
            .iter()
            .map(|row| row[column].width())
            .max()
            .unwrap_or(0)
    };
    let widths = Vec::from_iter((0..first.first().map_or(0, Vec::len)).map(width));

    let mut out = BufWriter::new(io::stdout());
    for row in first.into_iter().chain(rows) {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            line += cell;
            line += &" ".repeat(width.saturating_sub(cell.width()) + 2);
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(out.flush()?)
}

pub fn csv<Row: AsRef<[String]>>(
    header: impl AsRef<[&'static str]>,
    rows: impl IntoIterator<Item = Row>,
) -> Result<()> {
    Ok(reports::write_csv(io::stdout(), header.as_ref(), rows)?)
}

pub fn whole_csv(Table { header, rows }: Table) -> Result<()> {
    csv(header, rows)
}
