//! A report over a time in which ccsync was blind must say so.

use std::ops::Range;

use base::sys::{text::some_of, time};
use ledger::{BlindTime, Ledger, Result};

pub fn warn_of_blind_times(ledger: &Ledger, period: &Range<i64>) -> Result<()> {
    let mut times = ledger.blind_times()?;
    times.retain(|blind| blind.period.end > period.start && blind.noted_at <= time::now());
    // A run that ended soon after the period may have begun in it.
    times.retain(|blind| blind.period.start < period.end.saturating_add(time::DAY));
    if !times.is_empty() {
        let times = some_of(&Vec::from_iter(times.iter().map(BlindTime::in_words)), 3);
        log::warn!(
            "runs that ended {times} may be missing from this report, because ccsync was not watching the scheduler then, and the scheduler's history does not cover that time"
        );
    }
    Ok(())
}
