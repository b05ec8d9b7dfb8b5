//! Taking text and people out of the ledger, so that they are gone from its files too.

use std::{collections::BTreeSet, ops::Range, time::Duration};

use base::model::{Ending, Epilogue, Run, RunKey, info, meta};
use rusqlite::Connection;

use crate::{
    DeliveryColumns, DeliveryState, Error, Ledger, Result, Sql, Tracked, deliveries,
    erased::{ErasedSpan, digest_of, is_erased, remember},
    file, records, usage,
};

/// It stands where an erased user's name was. No account can have this name.
pub const ERASED_USER: &str = "(erased)";

/// The log is emptied under the write lock, so this is how long the service may have to wait.
const PATIENCE_WITH_READERS: Duration = Duration::from_secs(2);

/// It keeps what the reports count, and the scheduler's id.
fn without_its_user(run: &Run) -> Run {
    let identifies = |entry: &&String| {
        info::label_of(entry).is_some_and(|label| info::IDENTIFYING.contains(&label))
    };
    let entries = info::entries(run.meta(meta::SLURM_INFO).unwrap_or_default());
    let identifying = Vec::from_iter(entries.iter().take_while(identifies).cloned());
    Run {
        user: ERASED_USER.into(),
        meta: vec![(meta::SLURM_INFO.into(), identifying.join("\n"))],
        tags: Vec::new(),
        ..run.clone()
    }
}

fn erase_run<D: DeliveryState>(db: &Connection, entry: &Tracked<D>, now: i64) -> Result<()> {
    let epilogue = Epilogue {
        reason: None,
        ..entry.epilogue.clone()
    };
    records::write_record(db, entry.row, &without_its_user(&entry.run))?;
    records::write_epilogue(db, entry.row, &epilogue)?;
    for table in ["events", "holds"] {
        db.run(&format!("DELETE FROM {table} WHERE row = ?1"), [entry.row])?;
    }
    db.run("UPDATE runs SET is_erased = 1 WHERE row = ?1", [entry.row])?;
    let finished = DeliveryColumns {
        id: entry.delivery.columns(true)?.id,
        is_done: true,
        ..DeliveryColumns::default()
    };
    deliveries::write(db, entry.row, entry.version, &finished, now)?;
    remember(db, &entry.run.key)
}

impl Ledger {
    pub fn is_erased(&self, run: &Run, end: Option<Ending>) -> Result<bool> {
        is_erased(&self.db, run, end)
    }

    /// Takes the user out of these runs, and returns the runs as they were. They are never sent again.
    pub fn erase_runs<D: DeliveryState>(
        &mut self,
        rows: &[i64],
        now: i64,
    ) -> Result<Vec<Tracked<D>>> {
        let change = self.change()?;
        let mut erased = Vec::new();
        for &row in rows {
            if let Some(entry) = self.tracked(row)? {
                erase_run(&change, &entry, now)?;
                erased.push(entry);
            }
        }
        change.commit()?;
        Ok(erased)
    }

    /// For runs that only the server has. No history brings them back.
    pub fn remember_as_erased(&mut self, keys: &BTreeSet<RunKey>) -> Result<()> {
        let change = self.change()?;
        for key in keys {
            remember(&change, key)?;
        }
        Ok(change.commit()?)
    }

    /// Takes the name out of the daily sums, and keeps these runs from being imported.
    pub fn erase_span(&mut self, span: &ErasedSpan, now: i64) -> Result<()> {
        let change = self.change()?;
        let insert = "INSERT INTO erased_spans VALUES (?, ?, ?, ?, ?)";
        let Range { start, end } = span.period;
        let values = (digest_of(span.user), span.project, start, end, now);
        change.run(insert, values)?;
        usage::rename_in_sums(&change, span, ERASED_USER)?;
        Ok(change.commit()?)
    }

    /// Lets `rewrite` change the text of these runs: the record, the epilogue and what the delivery has kept.
    pub fn rewrite_runs<D: DeliveryState + PartialEq>(
        &mut self,
        rows: &[i64],
        now: i64,
        rewrite: impl Fn(&Tracked<D>) -> Tracked<D>,
    ) -> Result<()> {
        let change = self.change()?;
        for &row in rows {
            let Some(before) = self.tracked(row)? else {
                continue;
            };
            let after = rewrite(&before);
            records::write_record(&change, row, &after.run)?;
            records::write_epilogue(&change, row, &after.epilogue)?;
            if after.delivery != before.delivery {
                let columns = after.delivery.columns(after.end.is_some())?;
                deliveries::write(&change, row, before.version, &columns, now)?;
            }
        }
        Ok(change.commit()?)
    }

    /// SQLite's write-ahead log has the earlier content of changed pages until it is emptied.
    /// Returns false if a reader was in the way.
    pub fn empty_log(&self) -> Result<bool> {
        self.db.busy_timeout(PATIENCE_WITH_READERS)?;
        let was_blocked = self.db.value("PRAGMA wal_checkpoint(TRUNCATE)", []);
        self.db.busy_timeout(file::PATIENCE_WITH_WRITERS)?;
        Ok(was_blocked? == Some(false))
    }

    /// SQLite zeroes what is deleted, but not the copy that is left where a row was before it moved
    /// within the file. Writing a large file anew would hold up the service for too long.
    pub fn rewrite_file_if_small(&self) -> Result<()> {
        const LARGEST_FILE: i64 = 100_000_000;
        let query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        if self
            .db
            .value(query, [])?
            .is_some_and(|bytes: i64| bytes <= LARGEST_FILE)
        {
            self.db.execute_batch("VACUUM")?;
        }
        Ok(())
    }

    /// Writes the file anew, so that no page has a remnant of what was removed.
    pub fn wipe_remnants(&self) -> Result<()> {
        const TRIES: usize = 15;
        // Nobody can tell whose text a damaged record has.
        self.db
            .execute_batch("UPDATE damaged_runs SET record = NULL; VACUUM")?;
        for _ in 0..TRIES {
            if self.empty_log()? {
                return Ok(());
            }
        }
        Err(Error::Unusable(
            "another program is reading the ledger, so its write-ahead log still has the removed text; run this command again when that program has ended".into(),
        ))
    }
}
