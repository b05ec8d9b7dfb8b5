//! Tables, JSON and CSV on standard output. Users' text stays text in each.

use std::{
    cell::RefCell,
    io::{self, Write},
};

use comfy_table::{Table, presets::NOTHING};
use serde::Serialize;
use serde_json::Value;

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

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    print(table.trim_fmt())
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

pub fn csv<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header).map_err(io::Error::from)?;
    for row in rows {
        writer
            .write_record(row.iter().map(|cell| harmless_cell(cell)))
            .map_err(io::Error::from)?;
    }
    let text = writer.into_inner().map_err(|error| error.into_error())?;
    Ok(io::stdout().write_all(&text)?)
}
