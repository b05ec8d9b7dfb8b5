//! Rows of text under a header, and their CSV.

use std::io;

use base::sys::text::printable;

#[derive(Default)]
pub struct Table {
    /// It may be empty.
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<Row: Into<Vec<String>>>(
        header: impl AsRef<[&'static str]>,
        rows: impl IntoIterator<Item = Row>,
    ) -> Self {
        Self {
            header: header.as_ref().into(),
            rows: rows.into_iter().map(Into::into).collect(),
        }
    }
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

pub fn write_csv<Row: AsRef<[String]>>(
    out: impl io::Write,
    header: &[&str],
    rows: impl IntoIterator<Item = Row>,
) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    let plain_error = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    writer.write_record(header).map_err(plain_error)?;
    for row in rows {
        writer
            .write_record(row.as_ref().iter().map(|cell| harmless_cell(cell)))
            .map_err(plain_error)?;
    }
    writer.flush()
}
