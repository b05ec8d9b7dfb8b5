//! The runs that still lack something. They are safe in the ledger, and nothing is sent for them yet.

use rusqlite::Connection;

use super::{Entry, Ledger, Result, Selection, Topic, store};
use crate::{config::Settings, model::Lack, sys::time};

/// For a query of the table `deliveries`.
pub(super) const IS_FREE: &str = "row NOT IN (SELECT row FROM holds)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    pub lack: Lack,
    pub until: i64,
}

impl Hold {
    /// Also if the clock has been set far back since.
    pub fn is_overdue(self, now: i64) -> bool {
        !(self.until - 2 * self.lack.patience()..self.until).contains(&now)
    }
}

pub struct Held {
    pub entry: Entry,
    pub is_overdue: bool,
}

pub(super) fn add(db: &Connection, row: i64, lacks: &[Lack], now: i64) -> Result<()> {
    for lack in lacks {
        db.prepare_cached("INSERT OR IGNORE INTO holds VALUES (?, ?, ?)")?
            .execute((row, lack.name(), now + lack.patience()))?;
    }
    Ok(())
}

pub(super) fn exists(db: &Connection, row: i64, lack: Lack) -> Result<bool> {
    let query = "SELECT 1 FROM holds WHERE row = ? AND lack = ?";
    Ok(db.prepare_cached(query)?.exists((row, lack.name()))?)
}

/// False if there was no such hold.
pub(super) fn lift(db: &Connection, row: i64, lack: Lack, now: i64) -> Result<bool> {
    db.prepare_cached("UPDATE deliveries SET due_since = ?2 WHERE row = ?1")?
        .execute((row, now))?;
    let delete = "DELETE FROM holds WHERE row = ? AND lack = ?";
    Ok(db.prepare_cached(delete)?.execute((row, lack.name()))? > 0)
}

impl Ledger {
    /// The oldest comes first.
    pub fn held(&self, lack: Lack, now: i64) -> Result<Vec<Held>> {
        let query = "SELECT row, until FROM holds WHERE lack = ? ORDER BY row";
        let mut query = self.db.prepare_cached(query)?;
        let mut rows = query.query([lack.name()])?;
        let mut held = Vec::new();
        while let Some(row) = rows.next()? {
            let until = row.get("until")?;
            let is_overdue = Hold { lack, until }.is_overdue(now);
            let entry = self.entry(row.get("row")?)?;
            held.extend(entry.map(|entry| Held { entry, is_overdue }));
        }
        Ok(held)
    }

    /// A ledger in memory with the runs that a scheduler's queue may still show, for a poll that is to change nothing.
    pub fn copy_of_the_latest(&self, settings: &Settings) -> Result<Self> {
        const LONGEST_STAY_IN_A_QUEUE: i64 = 3600;
        let last_poll = self.last_success(Topic::Intake)?.unwrap_or(0);
        let now = time::now();
        let mut copy = Self::in_memory()?;
        copy.note(Topic::Intake, last_poll, None)?;
        for entry in self.in_order(Selection::Since(now - LONGEST_STAY_IN_A_QUEUE))? {
            let entry = entry?;
            let lack = exists(&self.db, entry.row, Lack::Details)?.then_some(Lack::Details);
            copy.record(settings, &[entry.into_fact().lacking(lack)], now)?;
        }
        Ok(copy)
    }

    pub fn holds_of(&self, row: i64) -> Result<Vec<Hold>> {
        let query = "SELECT lack, until FROM holds WHERE row = ?";
        let mut query = self.db.prepare_cached(query)?;
        let mut rows = query.query([row])?;
        let mut holds = Vec::new();
        while let Some(row) = rows.next()? {
            let name: String = row.get("lack")?;
            let until = row.get("until")?;
            let lack = Lack::ALL.into_iter().find(|lack| lack.name() == name);
            holds.extend(lack.map(|lack| Hold { lack, until }));
        }
        Ok(holds)
    }

    /// For when no service will come to complete them.
    pub fn lift_all_holds(&self) -> Result<()> {
        Ok(self.db.execute_batch("DELETE FROM holds")?)
    }

    /// Stores each record as its entry has it now, with or without what it lacked.
    pub fn lift_holds(&mut self, lack: Lack, entries: &[Entry], now: i64) -> Result<()> {
        let change = self.change()?;
        for entry in entries {
            if lift(&change, entry.row, lack, now)? {
                store::add_record(&change, entry.row, &entry.run)?;
                if lack == Lack::Usage {
                    change
                        .prepare_cached("UPDATE runs SET epilogue = ?2 WHERE row = ?1")?
                        .execute((entry.row, serde_json::to_string(&entry.epilogue)?))?;
                }
            }
        }
        Ok(change.commit()?)
    }
}
