//! The clock, and times as people read and type them. Everywhere else a time is seconds since 1970.

use std::time::SystemTime;

use anyhow::{Result, anyhow, ensure};
use jiff::{Span, Timestamp, ZonedDateTime, civil::DateTime, tz::TimeZone};

use super::text::excerpt;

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

/// A local date or time, a time with an offset, `@` and epoch seconds, or an age such as `7d`.
pub fn parse(text: &str) -> Result<i64> {
    let text = text.trim();
    let epoch = || Timestamp::from_second(text.strip_prefix('@')?.parse().ok()?).ok();
    let exact = || text.parse::<Timestamp>().ok();
    let local = || {
        TimeZone::system()
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    let age = || {
        Some(
            ZonedDateTime::now()
                .checked_sub(text.parse::<Span>().ok()?.abs())
                .ok()?
                .timestamp(),
        )
    };
    let time = epoch().or_else(exact).or_else(local).or_else(age);
    time.map(Timestamp::as_second).ok_or_else(|| {
        anyhow!(
            "{} is no time; write 2026-03-01, \"2026-03-01 14:00\" or an age such as 7d",
            excerpt(text)
        )
    })
}

/// For the flags `--since` and `--until`.
pub fn check_period(since: i64, until: i64) -> Result<()> {
    ensure!(
        since < until,
        "--since {} is not before {}",
        local(since),
        local(until)
    );
    Ok(())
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
