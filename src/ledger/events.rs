//! The starts and stops that wait for the broker.

use rusqlite::Connection;

use super::{Ledger, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Start,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub sequence: i64,
    pub row: i64,
    pub step: Step,
}

pub(super) fn add(db: &Connection, row: i64, step: Step) -> Result<()> {
    db.prepare_cached("INSERT INTO events (row, is_stop) VALUES (?1, ?2)")?
        .execute((row, step == Step::Stop))?;
    Ok(())
}

impl Ledger {
    /// In the order in which they were recorded.
    pub fn waiting_events(&self, limit: u32) -> Result<Vec<Event>> {
        let mut query = self.db.prepare_cached(
            "SELECT sequence, row, is_stop FROM events ORDER BY sequence LIMIT ?1",
        )?;
        let events = query.query_map([limit], |row| {
            Ok(Event {
                sequence: row.get(0)?,
                row: row.get(1)?,
                step: if row.get(2)? { Step::Stop } else { Step::Start },
            })
        })?;
        Ok(events.collect::<rusqlite::Result<_>>()?)
    }

    pub fn count_waiting_events(&self) -> Result<u32> {
        Ok(self
            .db
            .prepare_cached("SELECT count(*) FROM events")?
            .query_row([], |row| row.get(0))?)
    }

    pub fn drop_events_up_to(&self, sequence: i64) -> Result<()> {
        self.db
            .prepare_cached("DELETE FROM events WHERE sequence <= ?1")?
            .execute([sequence])?;
        Ok(())
    }
}
