//! The ledger's memory of its source and its destination.

use base::model::Binding;
use rusqlite::Connection;

use crate::{Ledger, Result, Sql};

fn read(db: &Connection) -> Result<Binding> {
    let json: Option<String> = db.value("SELECT json FROM binding", [])?;
    Ok(serde_json::from_str(json.as_deref().unwrap_or("{}"))?)
}

impl Ledger {
    pub fn binding(&self) -> Result<Binding> {
        read(&self.db)
    }

    /// Writes nothing unless the edit changes something, so that it works on a full disk.
    pub fn edit_binding<T>(&mut self, edit: impl FnOnce(&mut Binding) -> T) -> Result<T> {
        let change = self.change()?;
        let before = read(&change)?;
        let mut after = before.clone();
        let result = edit(&mut after);
        if after == before {
            return Ok(result);
        }
        change.execute("DELETE FROM binding", [])?;
        let json = serde_json::to_string(&after)?;
        change.execute("INSERT INTO binding VALUES (?1)", [json])?;
        if let (None, Some(cluster)) = (before.cluster(), after.cluster()) {
            change.execute(include_str!("cluster_of_format_1.sql"), [cluster])?;
        }
        change.commit()?;
        for news in &after.changes()[before.changes().len()..] {
            log::warn!("{news}");
        }
        Ok(result)
    }
}
