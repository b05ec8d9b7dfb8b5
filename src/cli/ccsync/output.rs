//! Tables, JSON and CSV on standard output. Users' text stays text in each.

use std::{
    cell::RefCell,
    io::{self, BufWriter, Write},
};

use serde::Serialize;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::{
    cli::exit::Result,
    sys::text::{printable, printable_json},
};

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON instead of a table
    #[arg(long)]
    pub json: bool,
}

pub fn print(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

thread_local! {
    /// While it is set, it gets the JSON in place of standard output.
    static HELD_BACK: RefCell<Option<Vec<Value>>> = const { RefCell::new(None) };
}

/// So that the reports on several clusters can become one document.
pub fn holding_json_back<T>(command: impl FnOnce() -> T) -> (Option<Value>, T) {
    HELD_BACK.set(Some(Vec::new()));
    let result = command();
    (
        HELD_BACK.take().and_then(|mut reports| reports.pop()),
        result,
    )
}

pub fn json(value: &impl Serialize) -> Result<()> {
    if let Some(mut reports) = HELD_BACK.take() {
        reports.push(serde_json::to_value(value).map_err(io::Error::from)?);
        HELD_BACK.set(Some(reports));
        return Ok(());
    }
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

/// A spreadsheet would run a cell that starts like a formula, and a terminal obey an escape.
fn harmless_cell(cell: &str) -> String {
    let quote = if cell.trim_start().starts_with(['=', '+', '-', '@']) {
        "'"
    } else {
        ""
    };
    format!("{quote}{}", printable(cell))
}

pub fn csv<Row: AsRef<[String]>>(
    header: impl AsRef<[&'static str]>,
    rows: impl IntoIterator<Item = Row>,
) -> Result<()> {
    let mut writer = csv::Writer::from_writer(io::stdout());
    let plain_error = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    writer.write_record(header.as_ref()).map_err(plain_error)?;
    for row in rows {
        writer
            .write_record(row.as_ref().iter().map(|cell| harmless_cell(cell)))
            .map_err(plain_error)?;
    }
    Ok(writer.flush()?)
}
