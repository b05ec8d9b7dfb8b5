//! Rows of text under a header.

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
