//! What a command returns: a report, which is its JSON and knows its text, and a verdict.

use base::exit::Result;
use reports::Table;
use serde::Serialize;

pub trait Report: Serialize {
    fn write(&self, text: &mut Text);
}

pub struct Answer<R> {
    pub report: R,
    /// An error if the report shows something wrong.
    pub verdict: Result<()>,
}

impl<R> Answer<R> {
    pub fn well(report: R) -> Self {
        Self {
            report,
            verdict: Ok(()),
        }
    }
}

pub enum Block {
    /// Users' text in it must be printable already.
    Lines(String),
    Table(Table),
}

#[derive(Default)]
pub struct Text(pub Vec<Block>);

impl Text {
    pub fn line(&mut self, line: impl Into<String>) {
        self.0.push(Block::Lines(line.into()));
    }

    pub fn table<Row: Into<Vec<String>>>(
        &mut self,
        header: impl AsRef<[&'static str]>,
        rows: impl IntoIterator<Item = Row>,
    ) {
        self.0.push(Block::Table(Table::new(header, rows)));
    }
}

/// A file's content.
impl Report for Option<String> {
    fn write(&self, text: &mut Text) {
        text.0.extend(self.clone().map(Block::Lines));
    }
}
