//! Copies what can still be read out of a ledger whose file is damaged.

use std::{fs, path::Path};

use base::sys::state_dir;
use rusqlite::{Connection, OpenFlags, params_from_iter, types::ValueRef};

use crate::{Cursor, Ledger, Result, Sql, removal};

/// Copies rows up to the first that cannot be read. Returns whether there was none such.
fn copy_rows(from: &Connection, to: &Connection, table: &str, order: &str) -> Result<bool> {
    let mut query = from.prepare(&format!("SELECT * FROM {table} NOT INDEXED {order}"))?;
    let count = query.column_count();
    let places = vec!["?"; count].join(", ");
    let mut insert = to.prepare(&format!("INSERT OR IGNORE INTO {table} VALUES ({places})"))?;
    let mut rows = query.query([])?;
    let mut is_whole = true;
    loop {
        let row = match rows.next() {
            Ok(Some(row)) => row,
            Ok(None) => return Ok(is_whole),
            Err(_) => return Ok(false),
        };
        let value_at = |column| row.get_ref(column).unwrap_or(ValueRef::Null);
        is_whole &= matches!(
            insert.execute(params_from_iter((0..count).map(value_at))),
            Ok(1)
        );
    }
}

/// A table is read from both ends, so that only what lies between its damaged pages is lost.
fn copy_table(from: &Connection, to: &Connection, table: &str) -> Result<bool> {
    if copy_rows(from, to, table, "")? {
        return Ok(true);
    }
    let key_columns = "SELECT name || ' DESC' FROM pragma_table_info(?1) WHERE pk ORDER BY pk";
    let key: Vec<String> = to.column(key_columns, [table])?;
    if !key.is_empty() {
        copy_rows(from, to, table, &format!("ORDER BY {}", key.join(", ")))?;
    }
    log::error!("some rows of the ledger's table {table} are lost");
    Ok(false)
}

/// The copy has the damaged file's format. Returns whether it has every row.
pub(super) fn copy_readable_rows(damaged: &Path, copy: &Path) -> Result<bool> {
    let from = Connection::open_with_flags(damaged, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let schema = "SELECT name, sql FROM sqlite_schema WHERE type = ?1 AND sql IS NOT NULL AND name NOT LIKE 'sqlite%'";
    let parts =
        |kind: &str| from.rows(schema, [kind], |row| Ok(<(String, String)>::try_from(row)?));
    let (tables, indexes) = (parts("table")?, parts("index")?);

    // An earlier try may have left one.
    let _ = fs::remove_file(copy);
    state_dir::private_file(copy)?;
    let mut to = Connection::open(copy)?;
    let change = to.transaction()?;
    for (_, statement) in tables.iter().chain(&indexes) {
        change.execute_batch(statement)?;
    }
    let mut is_whole = true;
    for (table, _) in &tables {
        is_whole &= copy_table(&from, &change, table)?;
    }
    let format: Option<i64> = from.value("PRAGMA user_version", [])?;
    change.pragma_update(None, "user_version", format)?;
    change.commit()?;
    Ok(is_whole)
}

impl Ledger {
    /// For a salvaged ledger. A run is in three tables, and any of them may have lost it.
    pub(super) fn with_only_whole_runs(mut self, has_every_row: bool, now: i64) -> Result<Self> {
        if has_every_row {
            return Ok(self);
        }
        let torn_runs = "SELECT row FROM runs WHERE row NOT IN (SELECT row FROM records) OR row NOT IN (SELECT row FROM deliveries)";
        self.damaged_rows
            .get_mut()
            .extend(self.db.column::<i64>(torn_runs, [])?);
        self.set_damaged_runs_aside(now)?;
        let orphans =
            "SELECT row FROM records UNION SELECT row FROM deliveries EXCEPT SELECT row FROM runs";
        for row in self.db.column(orphans, [])? {
            removal::delete(&self.db, row)?;
        }
        if self.cursor(Cursor::History)?.is_none() {
            self = self.begin(now)?;
        }
        self.set_cursor(Cursor::CompleteSince, now)?;
        self.look_back_to(now - Self::REFILL, now)?;
        Ok(self)
    }
}
