//! The times that neither the scheduler's live feed nor a settled history has covered.

use std::ops::Range;

use base::sys::time;
use rusqlite::Connection;
use strum::{EnumString, IntoStaticStr};

use crate::{Cursor, Error, Ledger, Result, Sql, Switch, Topic};

/// A feed that keeps working is noted this often, in seconds, so that an idle service rarely writes.
const HEARTBEAT: i64 = 5;

/// Who may still know of the runs of a blind time. The ledger stores the names, so they are a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum NextToAsk {
    History,
    /// The history does not reach that far, and the server may have records of ours.
    Server,
    Nobody,
}

/// Runs that ended in this time may be missing, or have an inferred ending.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlindTime {
    row: i64,
    pub period: Range<i64>,
    pub noted_at: i64,
    pub next: NextToAsk,
}

impl BlindTime {
    pub fn in_words(&self) -> String {
        format!(
            "from {} to {}",
            time::local(self.period.start),
            time::local(self.period.end)
        )
    }
}

pub(super) fn add(db: &Connection, period: Range<i64>, now: i64) -> Result<()> {
    let insert = "INSERT INTO blind_times VALUES (?1, ?2, ?3, ?4)";
    db.run(
        insert,
        (period.start, period.end, now, NextToAsk::History.into_str()),
    )?;
    Ok(())
}

impl Ledger {
    /// For an intake that has just recorded all that the scheduler shows. That reaches `memory` seconds back.
    pub fn note_feed(&self, now: i64, memory: i64) -> Result<()> {
        let last = match self.cursor(Cursor::FeedSeen)? {
            Some(time) => Some(time),
            None => self.last_success(Topic::Intake)?,
        };
        if last.is_some_and(|last| (0..HEARTBEAT.min(memory / 2)).contains(&(now - last))) {
            return Ok(());
        }
        let change = self.change()?;
        if let Some(last) = last {
            // A clock that was set back for a while has not made the past blind.
            let covered = last.max(self.cursor(Cursor::History)?.unwrap_or(last));
            if covered < now.saturating_sub(memory) {
                add(&change, covered..now - memory, now)?;
            }
        }
        self.set_cursor(Cursor::FeedSeen, now)?;
        Ok(change.commit()?)
    }

    /// For a ledger that takes the place of a lost one, which may have had runs from this time on.
    pub fn look_back_to(&self, time: i64, now: i64) -> Result<()> {
        let change = self.change()?;
        for cursor in [Cursor::UsageFrom, Cursor::HistoryFloor] {
            let earlier = self.cursor(cursor)?.unwrap_or(time);
            self.set_cursor(cursor, earlier.min(time))?;
        }
        add(&change, time..now, now)?;
        self.set_switch(Switch::MayFollowALostLedger, false)?;
        Ok(change.commit()?)
    }

    /// The earliest comes first.
    pub fn blind_times(&self) -> Result<Vec<BlindTime>> {
        let query = "SELECT rowid, * FROM blind_times ORDER BY since";
        self.db.rows(query, [], |row| {
            Ok(BlindTime {
                row: row.get("rowid")?,
                period: row.get("since")?..row.get("until")?,
                noted_at: row.get("noted_at")?,
                next: row
                    .get_ref("next")?
                    .as_str()?
                    .parse()
                    .map_err(Error::damaged)?,
            })
        })
    }

    /// Stores a blind time as it is now. One whose period is empty is gone.
    pub fn update_blind_time(&self, time: &BlindTime) -> Result<()> {
        if time.period.is_empty() {
            self.db
                .run("DELETE FROM blind_times WHERE rowid = ?1", [time.row])?;
        } else {
            let update =
                "UPDATE blind_times SET since = ?2, until = ?3, next = ?4 WHERE rowid = ?1";
            self.db.run(
                update,
                (
                    time.row,
                    time.period.start,
                    time.period.end,
                    time.next.into_str(),
                ),
            )?;
        }
        Ok(())
    }

    /// For a back-fill that has read a settled history of this period.
    pub fn note_covered(&self, period: Range<i64>) -> Result<()> {
        let delete = "DELETE FROM blind_times WHERE since >= ?1 AND until <= ?2";
        self.db.run(delete, (period.start, period.end))?;
        Ok(())
    }
}
