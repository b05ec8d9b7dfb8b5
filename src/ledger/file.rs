//! The ledger's file: opening it, creating it, and replacing a damaged one.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, OpenFlags, config::DbConfig};

use super::{Error, Ledger, Result, Selection};
use crate::sys::{state_dir, state_dir::LEDGER, time::DAY};

pub(super) const FORMAT: i64 = 1;
/// Undelivered runs went with a ledger that is lost. This much of the scheduler's history is read for them.
const REFILL: i64 = 7 * DAY;

impl Ledger {
    /// For the holder of the state directory's lock. Creates the ledger, and replaces a damaged one.
    pub fn open_or_create(directory: &Path, now: i64) -> Result<Self> {
        let path = directory.join(LEDGER);
        // A file that is there but empty was a ledger once.
        let history_from = if path.exists() { now - REFILL } else { now };
        let opened = match Self::prepare(&path, now, history_from) {
            Err(Error::Damaged(cause)) => {
                let aside = set_aside(&path, now).map_err(|cause| {
                    Error::Unusable(format!(
                        "cannot move the damaged {}: {cause}",
                        path.display()
                    ))
                })?;
                log::error!(
                    "the ledger is set aside as {}, and a new one is begun: {cause}",
                    aside.display()
                );
                Self::prepare(&path, now, now - REFILL)
            }
            opened => opened,
        };
        opened.map_err(|error| error.on_opening(&path))
    }

    fn prepare(path: &Path, now: i64, history_from: i64) -> Result<Self> {
        // SQLite gives its other files the mode of this one.
        if !path.exists() {
            state_dir::private_file(path)?;
        }
        let mut ledger = Self::connect(path)?;
        if let Err(damage) = ledger.check() {
            ledger.leave_untouched_on_close(true)?;
            return Err(damage);
        }
        ledger.db.pragma_update(None, "journal_mode", "WAL")?;
        if ledger.format()? > 0 {
            return Ok(ledger);
        }
        ledger.create_tables()?;
        ledger.begin(now, history_from)
    }

    /// For everyone else. `None` if no service has used the directory yet.
    pub fn open(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(LEDGER);
        Self::open_existing(&path).map_err(|error| error.on_opening(&path))
    }

    fn open_existing(path: &Path) -> Result<Option<Self>> {
        let exists = path.try_exists().map_err(|cause| {
            Error::Denied(format!(
                "{cause}; run this as root or as the service's user"
            ))
        })?;
        if !exists {
            return Ok(None);
        }
        let ledger = Self::connect(path)?;
        Ok(if ledger.format()? > 0 {
            Some(ledger)
        } else {
            None
        })
    }

    pub fn in_memory() -> Result<Self> {
        let mut ledger = Self {
            db: Connection::open_in_memory()?,
        };
        ledger.create_tables()?;
        Ok(ledger)
    }

    fn connect(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let ledger = Self {
            db: Connection::open_with_flags(path, flags)?,
        };
        ledger.db.busy_timeout(Duration::from_secs(30))?;
        ledger.db.set_prepared_statement_cache_capacity(32);
        ledger.leave_untouched_on_close(true)?;
        let format = ledger.format()?;
        if format > FORMAT {
            return Err(Error::Newer(format!(
                "it has format {format}, from a newer ccsync; this one knows {FORMAT}"
            )));
        }
        ledger.leave_untouched_on_close(false)?;
        ledger
            .db
            .execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8000000")?;
        Ok(ledger)
    }

    /// Closing must not write to a ledger that turns out to be damaged or newer.
    fn leave_untouched_on_close(&self, untouched: bool) -> Result<()> {
        self.db
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, untouched)?;
        Ok(())
    }

    /// For writes that may be lost in a power cut, because doing the work again is harmless.
    pub fn without_waiting_for_the_disk(self) -> Result<Self> {
        self.db.pragma_update(None, "synchronous", "NORMAL")?;
        Ok(self)
    }

    /// 0 for a file without tables.
    fn format(&self) -> Result<i64> {
        Ok(self
            .db
            .pragma_query_value(None, "user_version", |row| row.get(0))?)
    }

    fn check(&self) -> Result<()> {
        let verdict: String = self
            .db
            .query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Error::damaged(verdict));
        }
        if self.format()? > 0 {
            // SQLite does not notice damage inside a record, but the sender would.
            self.each(Selection::Undelivered, drop)?;
            self.each(Selection::Running, drop)?;
        }
        Ok(())
    }

    fn create_tables(&mut self) -> Result<()> {
        let change = self.change()?;
        change.execute_batch(include_str!("schema.sql"))?;
        change.pragma_update(None, "user_version", FORMAT)?;
        Ok(change.commit()?)
    }
}

fn set_aside(path: &Path, now: i64) -> io::Result<PathBuf> {
    let mut names =
        (now..).map(|stamp| path.with_file_name(format!("ledger.damaged-{stamp}.sqlite")));
    let aside = names
        .find(|name| !name.exists())
        .ok_or(io::ErrorKind::AlreadyExists)?;
    for extension in ["sqlite-wal", "sqlite-shm", "sqlite"] {
        if path.with_extension(extension).exists() {
            fs::rename(
                path.with_extension(extension),
                aside.with_extension(extension),
            )?;
        }
    }
    Ok(aside)
}
