//! The clock, and times as people read and type them. Everywhere else a time is seconds since 1970.

use std::{
    ops::Range,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use jiff::{Span, Timestamp, civil::Date, tz::TimeZone};

use super::text::excerpt;
pub use super::typed_time::{TypedTime, parse};

pub const DAY: i64 = 86_400;

pub fn local(time: i64) -> String {
    match Timestamp::from_second(time) {
        Ok(time) => time
            .to_zoned_datetime(TimeZone::system())
            .strftime("%F %T")
            .to_string(),
        Err(_) => time.to_string(),
    }
}

/// A length of time in its two largest units.
pub fn length(seconds: i64) -> String {
    match seconds.max(0) {
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m {}s", s / 60, s % 60),
        s @ ..DAY => format!("{}h {}m", s / 3600, s % 3600 / 60),
        s => format!("{}d {}h", s / DAY, s % DAY / 3600),
    }
}

pub(super) fn local_date(time: i64) -> Date {
    Timestamp::from_second(time).map_or(Date::MAX, |time| {
        TimeZone::system().to_datetime(time).date()
    })
}

pub(super) fn from_midnight(first: Date, length: Span) -> Range<i64> {
    let midnight = |date: Date| {
        TimeZone::system()
            .to_timestamp(date.into())
            .map_or(i64::MAX, Timestamp::as_second)
    };
    midnight(first)..midnight(first.saturating_add(length))
}

/// The local day in which a time lies.
pub fn day_of(time: i64) -> Range<i64> {
    from_midnight(local_date(time), Span::new().days(1))
}

/// From Monday to Sunday.
pub fn week_of(time: i64) -> Range<i64> {
    let date = local_date(time);
    let monday = date.saturating_sub(Span::new().days(date.weekday().to_monday_zero_offset()));
    from_midnight(monday, Span::new().weeks(1))
}

pub fn month_of(time: i64) -> Range<i64> {
    from_midnight(local_date(time).first_of_month(), Span::new().months(1))
}

/// `2026-03`
pub fn name_of_month(time: i64) -> String {
    local_date(time).strftime("%Y-%m").to_string()
}

pub fn name_of_day(time: i64) -> String {
    local_date(time).to_string()
}

pub fn parse_month(text: &str) -> Result<Range<i64>> {
    let read = || {
        let (year, month) = text.trim().split_once(['-', '/'])?;
        Date::new(
            year.parse().ok().filter(|year| *year >= 1970)?,
            month.parse().ok()?,
            1,
        )
        .ok()
    };
    let first =
        read().with_context(|| format!("{} is not a month such as 2026-03", excerpt(text)))?;
    Ok(from_midnight(first, Span::new().months(1)))
}

pub fn parse_quarter(text: &str) -> Result<Range<i64>> {
    let read = || {
        let (year, quarter) = text.trim().split_once(['Q', 'q'])?;
        let year = year
            .trim_end_matches(['-', '/', ' '])
            .parse()
            .ok()
            .filter(|year| *year >= 1970)?;
        let quarter: i8 = quarter
            .parse()
            .ok()
            .filter(|quarter| (1..=4).contains(quarter))?;
        Date::new(year, 3 * quarter - 2, 1).ok()
    };
    let first =
        read().with_context(|| format!("{} is not a quarter such as 2026-Q1", excerpt(text)))?;
    Ok(from_midnight(first, Span::new().months(3)))
}

pub fn check_period(since: i64, until: i64) -> Result<()> {
    ensure!(
        since < until,
        "--since {} is not before {}",
        local(since),
        local(until)
    );
    Ok(())
}

/// When something last happened, by a clock that nobody can set. By default it never has.
#[derive(Clone, Copy, Default)]
pub struct Lately(Option<Instant>);

impl Lately {
    pub fn now() -> Self {
        Self(Some(Instant::now()))
    }

    pub fn is_within(self, span: Duration) -> bool {
        self.0.is_some_and(|time| time.elapsed() < span)
    }
}

/// Whether `time` was less than so many seconds ago. A clock that was set back makes nothing recent.
pub fn is_recent(time: Option<i64>, seconds: i64, now: i64) -> bool {
    time.is_some_and(|time| (0..seconds).contains(&(now - time)))
}

pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |age| age.as_secs() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form() {
        assert_eq!(parse("@1800000000").unwrap(), 1_800_000_000);
        assert_eq!(parse("2027-01-15T09:00:00+01:00").unwrap(), 1_800_000_000);
        assert_eq!(
            local(parse(" 2026-03-01 14:00").unwrap()),
            "2026-03-01 14:00:00"
        );
        assert_eq!(local(parse("2026-03-01").unwrap()), "2026-03-01 00:00:00");
        assert!((now() - parse("2h").unwrap() - 7200).abs() < 600);
        assert!(parse("01/02/2026").is_err(), "ambiguous");
    }

    #[test]
    fn shows_two_units() {
        assert_eq!(
            [59, 61, 3700, 90_000].map(length),
            ["59s", "1m 1s", "1h 1m", "1d 1h"]
        );
    }
}
