//! The few ways in which the ledger uses a statement. Each is prepared once.

use rusqlite::{Connection, Params, Row, types::FromSql};

use crate::Result;

pub trait Sql {
    fn db(&self) -> &Connection;

    /// Returns the number of rows that it has changed.
    fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        Ok(self.db().prepare_cached(sql)?.execute(values)?)
    }

    fn finds(&self, sql: &str, values: impl Params) -> Result<bool> {
        Ok(self.db().prepare_cached(sql)?.exists(values)?)
    }

    fn rows<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut query = self.db().prepare_cached(sql)?;
        query.query_and_then(values, read)?.collect()
    }

    fn column<T: FromSql>(&self, sql: &str, values: impl Params) -> Result<Vec<T>> {
        self.rows(sql, values, |row| Ok(row.get(0)?))
    }

    /// For a query with one row at the most. `None` also for NULL.
    fn value<T: FromSql>(&self, sql: &str, values: impl Params) -> Result<Option<T>> {
        Ok(self.column(sql, values)?.pop().flatten())
    }
}

impl Sql for Connection {
    fn db(&self) -> &Connection {
        self
    }
}
