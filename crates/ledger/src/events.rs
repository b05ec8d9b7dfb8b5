//! The starts and stops that wait for the broker.

use rusqlite::Connection;

use crate::{Ledger, Result, Sql};

const BATCH: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Start,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub row: i64,
    pub step: Step,
    /// The consumers may have heard it.
    pub was_tried: bool,
}

pub(super) fn add(db: &Connection, row: i64, step: Step) -> Result<()> {
    let insert = "INSERT OR IGNORE INTO events (row, is_stop, time)
                  SELECT row, ?2, iif(?2, stop, start) FROM runs WHERE row = ?1";
    db.run(insert, (row, step == Step::Stop))?;
    if step == Step::Start {
        let update = "UPDATE deliveries SET is_announced = 1 WHERE row = ?";
        db.run(update, [row])?;
    }
    Ok(())
}

impl Ledger {
    /// In the order in which they happened, and within a second the run that ends first. The stops
    /// that have waited for the sender only since `sender_has_since` are left to it. A run that started
    /// up to `in_doubt_until` waits until the server has shown whether another bridge has told of it.
    pub fn waiting_events(&self, sender_has_since: i64, in_doubt_until: i64) -> Result<Vec<Event>> {
        let query = "SELECT row, is_stop, was_tried FROM events CROSS JOIN runs USING (row) CROSS JOIN deliveries USING (row)
             WHERE NOT (is_stop AND is_backlog AND due_since >= ?1) AND row NOT IN (SELECT row FROM holds WHERE lack != 'usage')
               AND NOT (start <= ?2 AND is_to_be_found AND duty != 3)
             ORDER BY time, stop IS NOT time, start, row, is_stop LIMIT ?3";
        let values = (sender_has_since, in_doubt_until, BATCH);
        self.db.rows(query, values, |row| {
            let is_stop = row.get("is_stop")?;
            Ok(Event {
                row: row.get("row")?,
                step: if is_stop { Step::Stop } else { Step::Start },
                was_tried: row.get("was_tried")?,
            })
        })
    }

    pub fn has_waiting_event(&self, row: i64, step: Step) -> Result<bool> {
        let query = "SELECT 1 FROM events WHERE row = ?1 AND is_stop = ?2";
        self.db.finds(query, (row, step == Step::Stop))
    }

    fn change_events(&mut self, statement: &str, events: &[(i64, Step)]) -> Result<()> {
        let statement = format!("{statement} WHERE row = ?1 AND is_stop = ?2");
        let change = self.change()?;
        for &(row, step) in events {
            change.run(&statement, (row, step == Step::Stop))?;
        }
        Ok(change.commit()?)
    }

    pub fn note_events_tried(&mut self, events: &[(i64, Step)]) -> Result<()> {
        self.change_events("UPDATE events SET was_tried = 1", events)
    }

    pub fn drop_events(&mut self, events: &[(i64, Step)]) -> Result<()> {
        self.change_events("DELETE FROM events", events)
    }

    pub fn drop_all_events(&self) -> Result<()> {
        Ok(self.db.execute_batch("DELETE FROM events")?)
    }
}
