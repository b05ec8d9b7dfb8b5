//! How far the service has got with the scheduler's history, the audit and the pruning.
//!
//! The clock may be wrong for a while, in either direction. No cursor follows it in a way that
//! cannot be taken back.

use std::ops::Range;

use strum::IntoStaticStr;

use crate::{Ledger, Result, Sql, Switch};

/// History lags behind, so each pass reads this much of it again.
const OVERLAP: i64 = 3600;
/// The most by which one look at the clock can age the runs.
const LONGEST_STEP: i64 = 4 * 3600;

/// The ledger stores the names, so they are a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Cursor {
    /// The time up to which the scheduler's history has been compared with the ledger.
    History,
    /// Nothing before this is read from the history unless the administrator asks.
    HistoryFloor,
    /// When the live feed last had all that the scheduler showed.
    FeedSeen,
    /// Where `History` stood before it moved on by more than an hour, and where it went.
    LeapFrom,
    LeapTo,
    /// The server may have runs from before this time that the ledger has pruned, or never had.
    CompleteSince,
    /// From this time on, the runs and the sums have all usage.
    UsageFrom,
    /// From this time on, the server may have records of ours that both the ledger and the history lack.
    /// It is `i64::MAX` once they are taken back.
    TakeBackFrom,
    /// The last delivery that the audit has seen on the server.
    Verified,
    /// The last reading of the clock, and the time that has passed for certain.
    ClockSeen,
    ClockTrusted,
    /// The latest start that consumers have heard.
    Announced,
    /// When `read_only` was switched off, and `i64::MAX` until then. Another bridge was at work that long.
    TrialUntil,
}

/// The part of the scheduler's history that is to be read now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HistorySpan {
    pub from: i64,
    pub until: i64,
    /// Where the next one begins. `None` while the clock is behind the cursor.
    next: Option<i64>,
}

impl HistorySpan {
    /// For a history that has yet to hear of all that has happened.
    pub fn read_all_again(&mut self) {
        self.next = None;
    }

    pub fn read_again_from(&mut self, time: i64) {
        if let Some(next) = &mut self.next {
            *next = time.clamp(self.from, *next);
        }
    }
}

impl Ledger {
    /// For a new ledger, which is to hold the runs that end from now on.
    pub fn begin(self, now: i64) -> Result<Self> {
        use Cursor::{CompleteSince, FeedSeen, History, HistoryFloor, UsageFrom};
        for cursor in [CompleteSince, FeedSeen, History, HistoryFloor, UsageFrom] {
            self.set_cursor(cursor, now)?;
        }
        self.set_switch(Switch::MayFollowALostLedger, true)?;
        self.trusted_time(now)?;
        Ok(self)
    }

    /// For a service that starts.
    pub fn note_trial(&self, is_read_only: bool, now: i64) -> Result<()> {
        match (is_read_only, self.cursor(Cursor::TrialUntil)?) {
            (true, _) => self.set_cursor(Cursor::TrialUntil, i64::MAX),
            (false, Some(i64::MAX)) => self.set_cursor(Cursor::TrialUntil, now),
            (false, _) => Ok(()),
        }
    }

    /// The server and the consumers of events may know of a run that started up to this time from elsewhere.
    pub fn others_have_sent_until(&self) -> Result<i64> {
        let complete_since = self.cursor(Cursor::CompleteSince)?;
        let trial_until = self.cursor(Cursor::TrialUntil)?;
        Ok(complete_since.max(trial_until).unwrap_or(0))
    }

    pub(super) fn number(&self, name: &str) -> Result<Option<i64>> {
        self.db
            .value("SELECT value FROM cursors WHERE name = ?1", [name])
    }

    /// It writes nothing if the number is there, so that it works on a full disk.
    pub(super) fn set_number(&self, name: &str, value: i64) -> Result<()> {
        if self.number(name)? != Some(value) {
            self.db.run(
                "INSERT OR REPLACE INTO cursors VALUES (?1, ?2)",
                (name, value),
            )?;
        }
        Ok(())
    }

    pub fn cursor(&self, cursor: Cursor) -> Result<Option<i64>> {
        self.number(cursor.into_str())
    }

    pub fn set_cursor(&self, cursor: Cursor, value: i64) -> Result<()> {
        self.set_number(cursor.into_str(), value)
    }

    pub fn history_span(&self, until: i64) -> Result<HistorySpan> {
        let from_cursor = |from: i64| HistorySpan {
            from,
            until,
            next: Some(from.max(until - OVERLAP)),
        };
        let cursor = self.cursor(Cursor::History)?.unwrap_or(until);
        if cursor <= until {
            return Ok(from_cursor(cursor));
        }
        if let Some(leap) = self.doubtful_leap()?
            && leap.contains(&until)
        {
            // The clock was ahead, and has come back.
            return Ok(from_cursor(leap.start));
        }
        let floor = self.cursor(Cursor::HistoryFloor)?.unwrap_or(0);
        Ok(HistorySpan {
            from: floor.max(until - OVERLAP),
            until,
            next: None,
        })
    }

    /// A stretch that the history cursor has leapt, and that has not yet passed for certain.
    fn doubtful_leap(&self) -> Result<Option<Range<i64>>> {
        let trusted = self.cursor(Cursor::ClockTrusted)?.unwrap_or(0);
        let from = self.cursor(Cursor::LeapFrom)?;
        let to = self.cursor(Cursor::LeapTo)?.filter(|&to| to > trusted);
        Ok(from.zip(to).map(|(from, to)| from..to))
    }

    pub fn note_history_read(&self, span: HistorySpan) -> Result<()> {
        let Some(next) = span.next else { return Ok(()) };
        let went_back = Some(next) < self.cursor(Cursor::History)?;
        if next - span.from > OVERLAP || went_back {
            let earlier = self.doubtful_leap()?;
            let from = earlier.map_or(span.from, |earlier| earlier.start.min(span.from));
            self.set_cursor(Cursor::LeapFrom, from)?;
            self.set_cursor(Cursor::LeapTo, next)?;
        }
        self.set_cursor(Cursor::History, next)
    }

    /// `now`, unless the clock has leapt. After a real pause it catches up at twice the speed.
    pub fn trusted_time(&self, now: i64) -> Result<i64> {
        let seen = self.cursor(Cursor::ClockSeen)?.unwrap_or(now);
        let before = self.cursor(Cursor::ClockTrusted)?.unwrap_or(now);
        let step = (2 * (now - seen)).clamp(0, LONGEST_STEP);
        let trusted = now.clamp(before, before + step);
        self.set_cursor(Cursor::ClockSeen, now)?;
        self.set_cursor(Cursor::ClockTrusted, trusted)?;
        Ok(trusted.min(now))
    }
}
