//! A report's columns, declared once for the table, CSV and JSON.

use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::Table;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Cell {
    Empty,
    Text(String),
    Whole(i64),
    Real(f64),
    Truth(bool),
    List(Vec<String>),
}

macro_rules! cell_from {
    ($($source:ty => $variant:ident),*) => {
        $(impl From<$source> for Cell {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        })*
    };
}
cell_from!(String => Text, &str => Text, i64 => Whole, u32 => Whole, f64 => Real, bool => Truth, Vec<String> => List);

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self::Whole(i64::try_from(number).unwrap_or(i64::MAX))
    }
}

impl<Value: Into<Cell>> From<Option<Value>> for Cell {
    fn from(value: Option<Value>) -> Self {
        value.map_or(Self::Empty, Into::into)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum InJson {
    Always,
    UnlessEmpty,
    /// Under this name in an object of that name, which the neighbouring columns share.
    Nested {
        object: &'static str,
        name: &'static str,
    },
    Never,
}

type Getter<'a, Row, Value> = Box<dyn Fn(&Row) -> Value + Send + Sync + 'a>;

/// It is in CSV and JSON under its key, and not in the table, unless its methods say otherwise.
pub struct Column<'a, Row> {
    key: &'static str,
    value: Getter<'a, Row, Cell>,
    in_json: InJson,
    is_in_csv: bool,
    decimals: Option<usize>,
    /// The table has its own order.
    place_and_title: Option<(usize, &'static str)>,
    for_people: Option<Getter<'a, Row, String>>,
}

impl<'a, Row> Column<'a, Row> {
    pub fn new<Value: Into<Cell>>(
        key: &'static str,
        value: impl Fn(&Row) -> Value + Send + Sync + 'a,
    ) -> Self {
        Self {
            key,
            value: Box::new(move |row| value(row).into()),
            in_json: InJson::Always,
            is_in_csv: true,
            decimals: None,
            place_and_title: None,
            for_people: None,
        }
    }

    /// Columns with the same place keep the order in which they are declared.
    pub fn in_table(mut self, place: usize, title: &'static str) -> Self {
        self.place_and_title = Some((place, title));
        self
    }

    /// How the table shows it, where that is not as CSV does.
    pub fn shown_as(mut self, text: impl Fn(&Row) -> String + Send + Sync + 'a) -> Self {
        self.for_people = Some(Box::new(text));
        self
    }

    /// JSON keeps all digits.
    pub fn with_decimals(mut self, decimals: usize) -> Self {
        self.decimals = Some(decimals);
        self
    }

    pub fn not_in_csv(mut self) -> Self {
        self.is_in_csv = false;
        self
    }

    pub fn not_in_json(mut self) -> Self {
        self.in_json = InJson::Never;
        self
    }

    pub fn in_json_unless_empty(mut self) -> Self {
        self.in_json = InJson::UnlessEmpty;
        self
    }

    pub fn in_json_object(mut self, object: &'static str, name: &'static str) -> Self {
        self.in_json = InJson::Nested { object, name };
        self
    }

    fn csv_cell(&self, row: &Row) -> String {
        match ((self.value)(row), self.decimals) {
            (Cell::Empty, _) => String::new(),
            (Cell::Text(text), _) => text,
            (Cell::Whole(number), _) => number.to_string(),
            (Cell::Real(number), Some(decimals)) => format!("{number:.decimals$}"),
            (Cell::Real(number), None) => number.to_string(),
            (Cell::Truth(truth), _) => truth.to_string(),
            (Cell::List(items), _) => items.join(" "),
        }
    }

    fn table_cell(&self, row: &Row) -> String {
        match &self.for_people {
            Some(text) => text(row),
            None => self.csv_cell(row),
        }
    }

    fn nested_name(&self) -> Option<(&'static str, &'static str)> {
        match self.in_json {
            InJson::Nested { object, name } => Some((object, name)),
            _ => None,
        }
    }
}

/// In the order of CSV.
pub struct Columns<'a, Row> {
    all: Vec<Column<'a, Row>>,
    /// Positions in `all`, with their titles.
    of_table: Vec<(usize, &'static str)>,
}

impl<'a, Row> Columns<'a, Row> {
    pub fn new(all: Vec<Column<'a, Row>>) -> Self {
        let mut placed = Vec::new();
        for (position, column) in all.iter().enumerate() {
            if let Some((place, title)) = column.place_and_title {
                placed.push((place, position, title));
            }
        }
        placed.sort_unstable();
        let of_table = placed
            .into_iter()
            .map(|(_, position, title)| (position, title));
        Self {
            of_table: of_table.collect(),
            all,
        }
    }

    pub fn table_header(&self) -> Vec<&'static str> {
        self.of_table.iter().map(|(_, title)| *title).collect()
    }

    pub fn table_cells(&self, row: &Row) -> Vec<String> {
        self.of_table
            .iter()
            .map(|(position, _)| self.all[*position].table_cell(row))
            .collect()
    }

    pub fn table<'r>(&self, rows: impl IntoIterator<Item = &'r Row>) -> Table
    where
        Row: 'r,
    {
        Table::new(
            self.table_header(),
            rows.into_iter().map(|row| self.table_cells(row)),
        )
    }

    fn of_csv(&self) -> impl Iterator<Item = &Column<'a, Row>> {
        self.all.iter().filter(|column| column.is_in_csv)
    }

    pub fn csv_header(&self) -> Vec<&'static str> {
        self.of_csv().map(|column| column.key).collect()
    }

    pub fn csv_cells(&self, row: &Row) -> Vec<String> {
        self.of_csv().map(|column| column.csv_cell(row)).collect()
    }

    pub fn csv<'r>(&self, rows: impl IntoIterator<Item = &'r Row>) -> Table
    where
        Row: 'r,
    {
        Table::new(
            self.csv_header(),
            rows.into_iter().map(|row| self.csv_cells(row)),
        )
    }

    pub fn json<'r>(&'r self, row: &'r Row) -> JsonObject<'r, 'a, Row> {
        JsonObject {
            columns: &self.all,
            row,
        }
    }
}

pub struct JsonObject<'r, 'a, Row> {
    columns: &'r [Column<'a, Row>],
    row: &'r Row,
}

struct NestedObject<'r, 'a, Row>(JsonObject<'r, 'a, Row>);

impl<Row> Serialize for NestedObject<'_, '_, Row> {
    fn serialize<Out: Serializer>(&self, out: Out) -> Result<Out::Ok, Out::Error> {
        let JsonObject { columns, row } = self.0;
        out.collect_map(columns.iter().filter_map(|column| {
            let (_, name) = column.nested_name()?;
            Some((name, (column.value)(row)))
        }))
    }
}

impl<Row> Serialize for JsonObject<'_, '_, Row> {
    fn serialize<Out: Serializer>(&self, out: Out) -> Result<Out::Ok, Out::Error> {
        let object_of = |column: &Column<Row>| column.nested_name().map(|(object, _)| object);
        let mut map = out.serialize_map(None)?;
        for columns in self.columns.chunk_by(|a, b| object_of(a) == object_of(b)) {
            if let Some(object) = object_of(&columns[0]) {
                map.serialize_entry(
                    object,
                    &NestedObject(JsonObject {
                        columns,
                        row: self.row,
                    }),
                )?;
                continue;
            }
            for column in columns
                .iter()
                .filter(|column| column.in_json != InJson::Never)
            {
                let cell = (column.value)(self.row);
                if column.in_json == InJson::Always || cell != Cell::Empty {
                    map.serialize_entry(column.key, &cell)?;
                }
            }
        }
        map.end()
    }
}
