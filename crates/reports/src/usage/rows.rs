//! The rows of a report that sums by groups, and the columns that say what each row is for.

use base::model::Shares;

use super::{Group, Sum, waits::Percentiles};
use crate::columns::Column;

const TOTAL: &str = "TOTAL";

pub struct Row<'a> {
    /// One for each group. `None` for the total.
    pub values: Option<Vec<&'a str>>,
    pub sum: Sum,
    pub shares: Shares,
    pub waits: Option<Percentiles>,
}

impl Row<'_> {
    /// The values of all groups.
    pub fn name(&self) -> String {
        self.values
            .as_ref()
            .map_or(TOTAL.into(), |values| values.join("/"))
    }

    fn value(&self, position: usize) -> String {
        self.values
            .as_ref()
            .map_or("", |values| values[position])
            .into()
    }

    fn value_for_people(&self, position: usize) -> String {
        match &self.values {
            None if position == 0 => TOTAL.into(),
            Some(values) if values[position].is_empty() => "(none)".into(),
            _ => self.value(position),
        }
    }
}

/// They come first in the table.
pub fn columns_of_groups<'a>(groups: &[Group]) -> Vec<Column<'a, Row<'a>>> {
    let column = |(position, group): (usize, &Group)| {
        Column::new(group.key(), move |row: &Row| row.value(position))
            .in_table(0, group.title())
            .shown_as(move |row| row.value_for_people(position))
    };
    groups.iter().enumerate().map(column).collect()
}
