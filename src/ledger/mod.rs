//! The ledger: every run, its id in ClusterCockpit, and how far it is delivered.

mod entry;
mod intake;
mod notes;
mod outbox;
#[cfg(test)]
mod tests;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::{
    Connection, ErrorCode, OpenFlags, TransactionBehavior,
    config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
};

pub use crate::ledger::{
    entry::{Entry, Progress, Selection, Sent},
    intake::Effect,
    notes::Topic,
    outbox::{Delivery, LONGEST_DELAY},
};
use crate::{
    cli::exit::Exit,
    sys::state_dir::{
        LEDGER, {self},
    },
};

const FORMAT: i64 = 1;

pub struct Ledger {
    db: Connection,
}

#[derive(Debug)]
struct Damaged(String);

impl std::fmt::Display for Damaged {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "it is damaged: {}", self.0)
    }
}

impl std::error::Error for Damaged {}

pub fn is_damage(error: &anyhow::Error) -> bool {
    let code = error
        .downcast_ref::<rusqlite::Error>()
        .and_then(rusqlite::Error::sqlite_error_code);
    error.is::<Damaged>()
        || matches!(
            code,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        )
}

impl Ledger {
    /// For the holder of the state directory's lock. Creates the ledger, and replaces a damaged one.
    pub fn open_or_create(directory: &Path, now: i64) -> Result<Self> {
        let path = directory.join(LEDGER);
        // Undelivered runs went with a ledger that is lost. The scheduler's history has them too.
        let week_ago = now - 7 * crate::sys::time::DAY;
        let open = |history_from| {
            // SQLite gives its other files the mode of this one.
            if !path.exists() {
                state_dir::private_file(&path)?;
            }
            let mut ledger = Self::connect(&path)?;
            ledger.check()?;
            ledger.db.pragma_update(None, "journal_mode", "WAL")?;
            if ledger.create_tables()? {
                ledger.begin(now, history_from)
            } else {
                Ok(ledger)
            }
        };
        // A file that is there but empty was a ledger once.
        let opened = match open(if path.exists() { week_ago } else { now }) {
            Err(error) if is_damage(&error) => {
                let aside = set_aside(&path, now)
                    .with_context(|| format!("cannot move the damaged {}", path.display()))?;
                log::error!(
                    "the ledger is set aside as {}, and a new one is begun: {error:#}",
                    aside.display()
                );
                open(week_ago)
            }
            opened => opened,
        };
        opened.with_context(|| format!("cannot open {}", path.display()))
    }

    /// For everyone else. `None` if no service has used the directory yet.
    pub fn open(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(LEDGER);
        let open = || {
            if !path.try_exists().map_err(|cause| {
                Exit::NoPermission.saying(format!(
                    "{cause}; run this as root or as the service's user"
                ))
            })? {
                return Ok(None);
            }
            let ledger = Self::connect(&path)?;
            anyhow::Ok((ledger.format()? > 0).then_some(ledger))
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    pub fn in_memory() -> Result<Self> {
        let mut ledger = Self {
            db: Connection::open_in_memory()?,
        };
        ledger.create_tables()?;
        Ok(ledger)
    }

    fn connect(path: &Path) -> Result<Self> {
        let db = Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        db.busy_timeout(Duration::from_secs(30))?;
        db.set_prepared_statement_cache_capacity(32);
        // Closing must not write to a ledger that turns out to be damaged or newer.
        db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let ledger = Self { db };
        let format = ledger.format()?;
        if format > FORMAT {
            bail!(Exit::BadData.saying(format!(
                "it has format {format}, from a newer ccsync; this one knows {FORMAT}"
            )));
        }
        ledger
            .db
            .set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        ledger
            .db
            .execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8000000")?;
        Ok(ledger)
    }

    /// For writes that may be lost in a power cut, because doing the work again is harmless.
    pub fn without_waiting_for_the_disk(self) -> Result<Self> {
        self.db.pragma_update(None, "synchronous", "NORMAL")?;
        Ok(self)
    }

    fn format(&self) -> Result<i64> {
        Ok(self
            .db
            .pragma_query_value(None, "user_version", |row| row.get(0))?)
    }

    fn check(&self) -> Result<()> {
        let check = || {
            let verdict: String = self
                .db
                .query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            ensure!(verdict == "ok", Damaged(verdict));
            // SQLite does not notice damage inside a record, but the courier would.
            let mut needed = [Selection::Undelivered, Selection::Running]
                .into_iter()
                .filter(|_| self.format().is_ok_and(|format| format > 0));
            needed.try_for_each(|selection| self.each(selection, drop))
        };
        check().inspect_err(|_| {
            _ = self
                .db
                .set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
        })
    }

    /// Whether they had to be created.
    fn create_tables(&mut self) -> Result<bool> {
        if self.format()? > 0 {
            return Ok(false);
        }
        let change = self
            .db
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        change.execute_batch(include_str!("schema.sql"))?;
        change.pragma_update(None, "user_version", FORMAT)?;
        change.commit()?;
        Ok(true)
    }

    /// Deletes up to `limit` delivered runs that ended before `time`, and says how many.
    pub fn prune(&mut self, time: i64, limit: u32) -> Result<usize> {
        const OLD: &str =
            "SELECT row FROM runs WHERE stop < ?1 AND sent = 2 ORDER BY stop, row LIMIT ?2";
        let change = self
            .db
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        change.execute(
            &format!("DELETE FROM records WHERE row IN ({OLD})"),
            (time, limit),
        )?;
        let deleted = change.execute(
            &format!("DELETE FROM runs WHERE row IN ({OLD})"),
            (time, limit),
        )?;
        change.execute(
            "UPDATE notes SET time = max(time, ?2) WHERE topic = ?1 AND ?3",
            (Topic::Horizon.name(), time, deleted > 0),
        )?;
        change.commit()?;
        Ok(deleted)
    }
}

fn set_aside(path: &Path, now: i64) -> Result<PathBuf> {
    let names = (now..).map(|stamp| path.with_file_name(format!("ledger.damaged-{stamp}.sqlite")));
    let aside = names
        .into_iter()
        .find(|name| !name.exists())
        .context("no name is free")?;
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
