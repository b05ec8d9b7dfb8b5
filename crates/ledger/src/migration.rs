//! Converts ledgers of formats 1 to 3.

use rusqlite::Connection;

use crate::{Ledger, Result, Sql};

pub const FORMAT: i64 = 4;

/// The tables that a migration makes anew. The others are too large for that, or the same in all formats.
const REWRITTEN: [&str; 6] = ["runs", "deliveries", "events", "cursors", "binding", "sums"];

/// They show the renamed tables of format 1 or 2 in the form in which they are copied.
fn create_views(db: &Connection, format: i64) -> Result<()> {
    let as_format_2 = match format {
        1 => include_str!("format_1.sql"),
        _ => include_str!("format_2.sql"),
    };
    db.execute_batch(as_format_2)?;
    Ok(db.execute_batch(include_str!("from_format_2.sql"))?)
}

impl Ledger {
    pub(super) fn create_tables(&mut self) -> Result<()> {
        let change = self.change()?;
        change.execute_batch(include_str!("schema.sql"))?;
        change.pragma_update(None, "user_version", FORMAT)?;
        Ok(change.commit()?)
    }

    /// All or nothing.
    pub(super) fn migrate(&mut self, format: i64) -> Result<()> {
        let change = self.change()?;
        let indexes = "SELECT name FROM sqlite_schema WHERE type = 'index' AND sql IS NOT NULL";
        for index in change.column::<String>(indexes, [])? {
            change.execute_batch(&format!("DROP INDEX {index}"))?;
        }
        let tables = "SELECT name FROM sqlite_schema WHERE type = 'table'";
        let mut old_tables: Vec<String> = change.column(tables, [])?;
        old_tables.retain(|table| REWRITTEN.contains(&table.as_str()) || table == "amendments");
        for table in &old_tables {
            change.execute_batch(&format!("ALTER TABLE {table} RENAME TO old_{table}"))?;
        }
        if format == 1 {
            change.execute_batch("ALTER TABLE records ADD COLUMN script INTEGER")?;
        }
        change.execute_batch(include_str!("schema.sql"))?;
        let mut source = "main.old_";
        if format < 3 {
            create_views(&change, format)?;
            source = "temp.";
        }
        change.execute_batch(&include_str!("from_format_3.sql").replace("of_format_3_", source))?;
        for view in change.column::<String>("SELECT name FROM sqlite_temp_schema", [])? {
            change.execute_batch(&format!("DROP VIEW temp.{view}"))?;
        }
        for table in old_tables {
            change.execute_batch(&format!("DROP TABLE old_{table}"))?;
        }
        change.execute_batch("DELETE FROM notes WHERE topic IN ('history', 'horizon')")?;
        change.pragma_update(None, "user_version", FORMAT)?;
        Ok(change.commit()?)
    }
}
