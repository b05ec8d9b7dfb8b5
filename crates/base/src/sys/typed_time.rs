//! The times that people type after `--since` and `--until`, in our forms and in those of `sacct`.

use std::{ops::Range, str::FromStr};

use anyhow::{Context, Result};
use jiff::{
    Span, Timestamp,
    civil::{Date, DateTime, Time},
    tz::TimeZone,
};

use super::{
    text::excerpt,
    time::{self, from_midnight, local_date},
};

/// A day or a month as a whole. It is empty for a moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypedTime(Range<i64>);

impl TypedTime {
    /// Its start, unless the period starts there too: then the whole day or month is meant.
    pub fn as_end(&self, since: Option<i64>) -> i64 {
        if since == Some(self.0.start) {
            self.0.end
        } else {
            self.0.start
        }
    }
}

impl FromStr for TypedTime {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let span = read(&text.trim().to_lowercase(), time::now()).with_context(|| {
            format!(
                "{} is not a time; write 2026-03-01, \"2026-03-01 14:00\", yesterday or an age such as 7d",
                excerpt(text)
            )
        })?;
        Ok(Self(span))
    }
}

pub fn parse(text: &str) -> Result<i64> {
    Ok(text.parse::<TypedTime>()?.0.start)
}

fn read(text: &str, now: i64) -> Option<Range<i64>> {
    let today = local_date(now);
    let day = || Some(from_midnight(date(text, today)?, Span::new().days(1)));
    let moment = || {
        let time = exact(text)
            .or_else(|| local(text, today))
            .or_else(|| relative(text, now))?;
        Some(time..time)
    };
    day()
        .or_else(|| time::parse_month(text).ok())
        .or_else(moment)
}

fn date(text: &str, today: Date) -> Option<Date> {
    match text {
        "today" | "midnight" => Some(today),
        "yesterday" => today.yesterday().ok(),
        "tomorrow" => today.tomorrow().ok(),
        _ => iso_date(text).or_else(|| date_of_sacct(text, today)),
    }
}

fn iso_date(text: &str) -> Option<Date> {
    let date = Date::strptime("%Y-%m-%d", text).ok()?;
    (date.year() >= 1000).then_some(date)
}

/// The parts of `MM/DD[/YY]`, `MM.DD[.YY]` or `MMDD[YY]`.
fn month_day_and_year(text: &str) -> Option<Vec<&str>> {
    if text.contains('/') {
        return Some(text.split('/').collect());
    }
    let parts: Vec<&str> = if text.contains('.') {
        text.split('.').collect()
    } else {
        let pairs = text.as_bytes().chunks(2).map(str::from_utf8);
        pairs.collect::<Result<_, _>>().ok()?
    };
    parts.iter().all(|part| part.len() == 2).then_some(parts)
}

/// As for sacct, a month that has not begun this year is last year's.
fn date_of_sacct(text: &str, today: Date) -> Option<Date> {
    let parts = month_day_and_year(text)?;
    if !parts.concat().bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    match parts[..] {
        [month, day] => {
            let month: i8 = month.parse().ok()?;
            let year = today.year() - i16::from(month > today.month());
            Date::new(year, month, day.parse().ok()?).ok()
        }
        [_, _, year] if year.len() == 2 => Date::strptime("%m/%d/%y", parts.join("/")).ok(),
        _ => None,
    }
}

fn clock_time(text: &str) -> Option<Time> {
    let text = match text {
        "elevenses" => "11:00",
        "noon" => "12:00",
        "fika" => "15:00",
        "teatime" => "16:00",
        other => other,
    };
    let text = text.replace(' ', "");
    ["%H:%M:%S", "%H:%M", "%I:%M:%S%P", "%I:%M%P"]
        .iter()
        .find_map(|format| Time::strptime(format, &text).ok())
}

fn exact(text: &str) -> Option<i64> {
    match text.strip_prefix('@') {
        Some(seconds) => Timestamp::from_second(seconds.parse().ok()?).ok(),
        None => text.parse().ok(),
    }
    .map(Timestamp::as_second)
}

/// A time alone is today's.
fn local(text: &str, today: Date) -> Option<i64> {
    let with_a_date = |(at, _): (usize, &str)| {
        Some(date(&text[..at], today)?.to_datetime(clock_time(&text[at + 1..])?))
    };
    let alone = clock_time(text).map(|time| today.to_datetime(time));
    let time = alone
        .or_else(|| text.match_indices([' ', 't', '-']).find_map(with_a_date))
        .or_else(|| text.parse::<DateTime>().ok())?;
    Some(TimeZone::system().to_timestamp(time).ok()?.as_second())
}

/// `7d` lies in the past. After `now`, a number alone is seconds.
fn relative(text: &str, now: i64) -> Option<i64> {
    let offset = match text.strip_prefix("now") {
        Some("") => Span::new(),
        Some(offset) if offset.starts_with(['-', '+']) => offset
            .parse()
            .or_else(|_| format!("{offset}s").parse())
            .ok()?,
        // A clock time that does not exist is no age.
        _ if text.contains(':') => return None,
        _ => -text.parse::<Span>().ok()?.abs(),
    };
    let now = Timestamp::from_second(now).ok()?;
    let time = now
        .to_zoned_datetime(TimeZone::system())
        .checked_add(offset);
    Some(time.ok()?.timestamp().as_second())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_what_sacct_takes() {
        let now = parse("2026-12-20 15:00").unwrap();
        for (text, expected) in [
            ("today", "2026-12-20 00:00:00"),
            ("yesterday", "2026-12-19 00:00:00"),
            ("now", "2026-12-20 15:00:00"),
            ("now-7days", "2026-12-13 15:00:00"),
            ("now-1hour", "2026-12-20 14:00:00"),
            ("now-90", "2026-12-20 14:58:30"),
            ("7d", "2026-12-13 15:00:00"),
            ("08:30:00", "2026-12-20 08:30:00"),
            ("8:30 pm", "2026-12-20 20:30:00"),
            ("2026-11", "2026-11-01 00:00:00"),
            ("2026-12-01 9:00", "2026-12-01 09:00:00"),
            ("2026-12-01t09:00:01", "2026-12-01 09:00:01"),
            ("12/01", "2026-12-01 00:00:00"),
            ("1201", "2026-12-01 00:00:00"),
            ("092425", "2025-09-24 00:00:00"),
            ("09.24", "2026-09-24 00:00:00"),
            ("09.24.25-09:00", "2025-09-24 09:00:00"),
            ("teatime", "2026-12-20 16:00:00"),
            ("12/01/25-09:00", "2025-12-01 09:00:00"),
        ] {
            let time = read(text, now).unwrap_or_else(|| panic!("{text}"));
            assert_eq!(time::local(time.start), expected, "{text}");
        }
        assert_eq!(
            ["25:00:00", "26-12-01", "now7"].map(|text| read(text, now)),
            [None, None, None]
        );
    }

    #[test]
    fn a_month_that_lies_ahead_is_last_years() {
        let now = parse("2027-01-05 15:00").unwrap();
        let day = |text| read(text, now).map(|time| time::local(time.start)[..10].to_owned());
        for text in ["12/01", "12.01", "1201", "12/01-09:00"] {
            assert_eq!(day(text).unwrap(), "2026-12-01", "{text}");
        }
        assert_eq!(day("01/20").unwrap(), "2027-01-20");
        for text in ["2026", "24.09.26", "1.5", "120", "é1201"] {
            assert_eq!(day(text), None, "{text}");
        }
    }

    #[test]
    fn one_date_for_both_ends_is_that_day() {
        let day: TypedTime = "2026-12-01".parse().unwrap();
        let [start, next] = ["2026-12-01", "2026-12-02"].map(|text| parse(text).unwrap());
        assert_eq!([day.as_end(Some(start)), day.as_end(None)], [next, start]);
    }
}
