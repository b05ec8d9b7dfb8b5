//! The rows of a report that sums by groups, and the columns that say what each row is for.

use super::{Group, Sum, Sums};
use crate::columns::Column;

const TOTAL: &str = "TOTAL";

pub struct Row<'a> {
    /// One for each group. `None` for the total.
    values: Option<&'a [String]>,
    pub sum: Sum,
}

impl<'a> Row<'a> {
    pub fn all_of(sums: &'a Sums) -> Vec<Self> {
        let row = |(values, sum)| Self {
            values: Some(values),
            sum,
        };
        sums.rows().into_iter().map(row).collect()
    }

    pub fn total_of(sums: &Sums) -> Self {
        Self {
            values: None,
            sum: sums.total,
        }
    }

    /// The values of all groups.
    pub fn name(&self) -> String {
        self.values.map_or(TOTAL.into(), |values| values.join("/"))
    }

    fn value(&self, position: usize) -> String {
        self.values
            .map_or(String::new(), |values| values[position].clone())
    }

    fn value_for_people(&self, position: usize) -> String {
        match self.values {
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
