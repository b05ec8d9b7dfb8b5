//! The runs that still lack something. They are safe in the ledger, and nothing is sent for them yet.

use base::{config::Settings, model::Lack, sys::time};
use rusqlite::Connection;
use strum::VariantArray;

use crate::{Entry, Ledger, Result, Selection, Sql, Topic, figures, records};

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
        let values = (row, lack.name(), now + lack.patience());
        db.run("INSERT OR IGNORE INTO holds VALUES (?, ?, ?)", values)?;
    }
    Ok(())
}

pub(super) fn exists(db: &Connection, row: i64, lack: Lack) -> Result<bool> {
    let query = "SELECT 1 FROM holds WHERE row = ? AND lack = ?";
    db.finds(query, (row, lack.name()))
}

/// False if there was no such hold.
pub(super) fn lift(db: &Connection, row: i64, lack: Lack, now: i64) -> Result<bool> {
    let update = "UPDATE deliveries SET due_since = ?2 WHERE row = ?1";
    db.run(update, (row, now))?;
    let delete = "DELETE FROM holds WHERE row = ? AND lack = ?";
    Ok(db.run(delete, (row, lack.name()))? > 0)
}

impl Ledger {
    /// The oldest comes first.
    pub fn held(&self, lack: Lack, now: i64) -> Result<Vec<Held>> {
        let query = "SELECT row, until FROM holds WHERE lack = ? ORDER BY row";
        let held = self.db.rows(query, [lack.name()], |row| {
            let (row, until) = row.try_into()?;
            let is_overdue = Hold { lack, until }.is_overdue(now);
            Ok(self.entry(row)?.map(|entry| Held { entry, is_overdue }))
        })?;
        Ok(held.into_iter().flatten().collect())
    }

    /// A ledger in memory with the runs that a scheduler's queue may still show, for a poll that is to change nothing.
    pub fn copy_of_the_latest(&self, settings: &Settings) -> Result<Self> {
        const LONGEST_STAY_IN_A_QUEUE: i64 = 3600;
        let last_poll = self.last_success(Topic::Intake)?.unwrap_or(0);
        let now = time::now();
        let mut copy = Self::in_memory()?;
        copy.note(Topic::Intake, last_poll, None)?;
        let mut entries = Vec::new();
        self.each(Selection::Since(now - LONGEST_STAY_IN_A_QUEUE), |entry| {
            entries.push(entry)
        })?;
        entries.sort_by_key(|entry| entry.run.key.start);
        for entry in entries {
            let lack = exists(&self.db, entry.row, Lack::Details)?.then_some(Lack::Details);
            copy.record(settings, &[entry.into_fact().lacking(lack)], now)?;
        }
        Ok(copy)
    }

    pub fn holds_of(&self, row: i64) -> Result<Vec<Hold>> {
        let query = "SELECT until FROM holds WHERE row = ? AND lack = ?";
        let mut holds = Vec::new();
        for &lack in Lack::VARIANTS {
            let until = self.db.value(query, (row, lack.name()))?;
            holds.extend(until.map(|until| Hold { lack, until }));
        }
        Ok(holds)
    }

    /// For when no service will come to complete them.
    pub fn lift_all_holds(&self) -> Result<()> {
        Ok(self.db.execute_batch("DELETE FROM holds")?)
    }

    /// Stores each record as its entry has it now, with or without what it lacked.
    pub fn lift_holds(
        &mut self,
        settings: &Settings,
        lack: Lack,
        entries: &[Entry],
        now: i64,
    ) -> Result<()> {
        let redaction = settings.redaction_for_the_ledger();
        let change = self.change()?;
        for entry in entries {
            if lift(&change, entry.row, lack, now)? {
                records::write_record(&change, entry.row, &redaction.of_run(&entry.run))?;
                if lack == Lack::Usage {
                    let epilogue = figures::with_known_watchers(
                        &change,
                        &entry.run,
                        redaction.of_epilogue(&entry.epilogue),
                    )?;
                    records::write_epilogue(&change, entry.row, &epilogue)?;
                }
            }
        }
        Ok(change.commit()?)
    }
}
