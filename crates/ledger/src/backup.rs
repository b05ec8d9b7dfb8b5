//! A consistent copy of a ledger that is in use.

use std::path::Path;

use rusqlite::{
    Connection,
    backup::{Backup, StepResult},
};

use crate::{Error, Ledger, Result};

/// In one step, the copy shows a single moment, and the service goes on writing meanwhile.
const ALL_PAGES: i32 = -1;

impl Ledger {
    fn copy_into(&self, mut copy: Connection) -> Result<Connection> {
        if Backup::new(&self.db, &mut copy)?.step(ALL_PAGES)? != StepResult::Done {
            return Err(Error::Unusable("the ledger is locked".into()));
        }
        Ok(copy)
    }

    /// SQLite keeps a database without a name in a private file, which is gone when it is closed.
    pub(super) fn temporary_copy(&self) -> Result<Connection> {
        self.copy_into(Connection::open("")?)
    }

    /// `empty_file` must exist, and keeps its mode. The copy needs no other file beside it.
    pub fn copy_to(&self, empty_file: &Path) -> Result<()> {
        let copy = self.copy_into(Connection::open(empty_file)?)?;
        copy.pragma_update(None, "journal_mode", "DELETE")?;
        // The pages can have remnants of the scripts of pruned runs.
        Ok(copy.execute_batch("VACUUM")?)
    }
}
