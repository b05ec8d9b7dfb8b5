//! The ledger's file: opening it, creating it, and replacing a damaged one.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use base::sys::{
    state_dir::{self, LEDGER},
    time::DAY,
};
use rusqlite::{Connection, OpenFlags, config::DbConfig};

use crate::{Error, Ledger, Result, Selection, Sql, migration::FORMAT, salvage};

pub(super) const PATIENCE_WITH_WRITERS: Duration = Duration::from_secs(30);
const NO_CHECKPOINT: DbConfig = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;

impl Ledger {
    /// Undelivered runs went with a ledger that is lost. This many seconds of history are read for them.
    pub const REFILL: i64 = 7 * DAY;

    /// For the holder of the state directory's lock. Creates the ledger, and replaces a damaged one.
    pub fn open_or_create(directory: &Path, now: i64) -> Result<Self> {
        let path = directory.join(LEDGER);
        let mark = directory.join(state_dir::LEDGER_MARK);
        // A file that is there but empty was a ledger once.
        let was_there = path.exists() || mark.exists();
        let name = path.display();
        if mark.exists() && !path.exists() {
            let remedy =
                "ccsync starts a new ledger, and fills it from a week of the scheduler's history";
            log::error!("{name} is gone, so {remedy}");
        }
        let mut opened = Self::prepare(&path, now, was_there);
        if let Err(Error::Damaged(cause)) = &opened {
            let stuck = |cause| Error::Unusable(format!("cannot move the damaged {name}: {cause}"));
            let aside = set_aside(&path, now).map_err(stuck)?;
            log::error!(
                "the ledger is set aside as {}, and a new one gets all that can still be read: {cause}",
                aside.display()
            );
            opened = Self::succeed(&aside, &path, now);
        }
        let ledger = opened.map_err(|error| error.on_opening(&path))?;
        // If the disk is full, the next start makes it.
        let _ = state_dir::private_file(&mark);
        Ok(ledger)
    }

    fn prepare(path: &Path, now: i64, replaces_another: bool) -> Result<Self> {
        // SQLite gives its other files the mode of this one.
        if !path.exists() {
            state_dir::private_file(path)?;
        }
        let mut ledger = Self::connect(path)?;
        ledger.guarding_the_evidence(Self::check_pages)?;
        ledger.db.pragma_update(None, "journal_mode", "WAL")?;
        if ledger.format()? == 0 {
            ledger.create_tables()?;
            ledger = ledger.begin(now)?;
            if replaces_another {
                ledger.look_back_to(now - Self::REFILL, now)?;
            }
            return Ok(ledger);
        }
        ledger.convert_in_place()?;
        ledger.guarding_the_evidence(Self::check_records)?;
        ledger.set_damaged_runs_aside(now)?;
        Ok(ledger)
    }

    /// A new ledger at `path`, with what can be read of the damaged one.
    fn succeed(damaged: &Path, path: &Path, now: i64) -> Result<Self> {
        let draft = path.with_extension("salvage");
        let salvaged = salvage::copy_readable_rows(damaged, &draft).and_then(|is_whole| {
            drop(Self::prepare(&draft, now, true)?.with_only_whole_runs(is_whole, now)?);
            Ok(fs::rename(&draft, path)?)
        });
        if let Err(cause) = salvaged {
            log::error!("nothing can be read of {}: {cause}", damaged.display());
            let _ = fs::remove_file(&draft);
        }
        Self::prepare(path, now, true)
    }

    fn guarding_the_evidence(&self, check: fn(&Self) -> Result<()>) -> Result<()> {
        let checked = check(self);
        self.leave_untouched_on_close(checked.is_err())?;
        checked
    }

    /// For everyone else. `None` if no service has used the directory yet.
    /// An older ledger is converted, unless a service holds it. Then this is a converted copy.
    pub fn open(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(LEDGER);
        let open = || {
            let Some(mut ledger) = Self::connect_if_there(&path)? else {
                return Ok(None);
            };
            if ledger.format()? < FORMAT
                && let Ok(Some(_lock)) = state_dir::lock(directory)
            {
                ledger.convert_in_place()?;
            }
            ledger.in_the_present_format().map(Some)
        };
        open().map_err(|error: Error| error.on_opening(&path))
    }

    /// For another machine's ledger, or a backup. The file is never changed.
    pub fn open_file(path: &Path) -> Result<Option<Self>> {
        let open = || {
            Self::connect_if_there(path)?
                .map(Self::in_the_present_format)
                .transpose()
        };
        open().map_err(|error| error.on_opening(path))
    }

    fn connect_if_there(path: &Path) -> Result<Option<Self>> {
        let advice = "run this as root or as the service's user";
        let denied = |cause| Error::Denied(format!("{cause}; {advice}"));
        if !path.try_exists().map_err(denied)? {
            return Ok(None);
        }
        let ledger = Self::connect(path)?;
        Ok((ledger.format()? > 0).then_some(ledger))
    }

    /// For the holder of the lock.
    fn convert_in_place(&mut self) -> Result<()> {
        let format = self.format()?;
        if format == FORMAT {
            return Ok(());
        }
        self.migrate(format)?;
        log::info!("the ledger now has format {FORMAT}");
        if let Err(cause) = self.wipe_remnants() {
            log::warn!(
                "the ledger's file still has the scripts of pruned runs, until you run ccsync scrub --yes: {cause}"
            );
        }
        Ok(())
    }

    fn in_the_present_format(self) -> Result<Self> {
        let format = self.format()?;
        if format == FORMAT {
            return Ok(self);
        }
        let mut copy = Self::of_connection(self.temporary_copy()?);
        copy.is_a_converted_copy = true;
        copy.migrate(format)?;
        Ok(copy)
    }

    pub fn in_memory() -> Result<Self> {
        let db = Connection::open_in_memory()?;
        let mut ledger = Self::of_connection(db);
        ledger.create_tables()?;
        Ok(ledger)
    }

    fn connect(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let db = Connection::open_with_flags(path, flags)?;
        let ledger = Self::of_connection(db);
        ledger.db.busy_timeout(PATIENCE_WITH_WRITERS)?;
        ledger.db.set_prepared_statement_cache_capacity(64);
        ledger.leave_untouched_on_close(true)?;
        let format = ledger.format()?;
        if format > FORMAT {
            let cause =
                format!("it has format {format}, from a newer ccsync; this one knows {FORMAT}");
            return Err(Error::Newer(cause));
        }
        ledger.leave_untouched_on_close(false)?;
        // Without secure_delete, a deleted script would stay readable in the file.
        let pragmas = "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8000000; PRAGMA secure_delete = ON";
        ledger.db.execute_batch(pragmas)?;
        Ok(ledger)
    }

    /// Closing must not write to a ledger that turns out to be damaged or newer.
    fn leave_untouched_on_close(&self, untouched: bool) -> Result<bool> {
        Ok(self.db.set_db_config(NO_CHECKPOINT, untouched)?)
    }

    /// For writes that may be lost in a power cut, because doing the work again is harmless.
    pub fn without_waiting_for_the_disk(self) -> Result<Self> {
        self.db.pragma_update(None, "synchronous", "NORMAL")?;
        Ok(self)
    }

    /// 0 for a file without tables.
    fn format(&self) -> Result<i64> {
        Ok(self.db.value("PRAGMA user_version", [])?.unwrap_or(0))
    }

    /// A change to such a ledger would be lost, because an older service still holds the real one.
    pub fn is_a_converted_copy(&self) -> bool {
        self.is_a_converted_copy
    }

    fn check_pages(&self) -> Result<()> {
        match self.db.value::<String>("PRAGMA integrity_check(1)", [])? {
            Some(verdict) if verdict != "ok" => Err(Error::damaged(verdict)),
            _ => Ok(()),
        }
    }

    /// SQLite does not notice damage inside a record. Other runs show theirs when they are read.
    fn check_records(&self) -> Result<()> {
        self.binding()?;
        self.blind_times()?;
        self.each(Selection::Running, drop)
    }
}

/// Returns where it is now.
fn set_aside(path: &Path, now: i64) -> io::Result<PathBuf> {
    let name = |stamp| path.with_file_name(format!("ledger.damaged-{stamp}.sqlite"));
    let aside = (now..).map(name).find(|name| !name.exists());
    let aside = aside.ok_or(io::ErrorKind::AlreadyExists)?;
    for extension in ["sqlite-wal", "sqlite-shm", "sqlite"] {
        let part = path.with_extension(extension);
        if part.exists() {
            fs::rename(part, aside.with_extension(extension))?;
        }
    }
    Ok(aside)
}
