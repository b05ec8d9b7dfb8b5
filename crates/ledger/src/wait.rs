//! A run's wait, as coarsely as the daily sums keep it: one character for each run.

/// Each class is this much longer than the one before, so that none is off by more than a tenth.
const GROWTH: f64 = 1.2;
/// The class of no wait at all. That of `~` has all waits above half a year.
const NO_WAIT: u8 = b' ';

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait(u8);

impl Wait {
    pub const SHORTEST: Self = Self(NO_WAIT);
    pub const LONGEST: Self = Self(b'~');

    pub fn of_seconds(seconds: i64) -> Self {
        if seconds <= 0 {
            return Self::SHORTEST;
        }
        let steps = (seconds as f64).log(GROWTH).round();
        Self(Self::LONGEST.0.min(NO_WAIT + 1 + steps.min(100.0) as u8))
    }

    pub fn seconds(self) -> i64 {
        match self.0.checked_sub(NO_WAIT + 1) {
            Some(steps) => GROWTH.powi(steps.into()).round() as i64,
            None => 0,
        }
    }

    pub(super) fn to_text(waits: &[Self]) -> String {
        waits.iter().map(|wait| char::from(wait.0)).collect()
    }

    pub(super) fn from_text(text: &str) -> impl Iterator<Item = Self> {
        text.bytes().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_off_by_a_tenth_and_a_second_at_the_most() {
        for seconds in (0..1000).chain((1000..180 * 86_400).step_by(997)) {
            let error = (Wait::of_seconds(seconds).seconds() - seconds).abs();
            assert!(error <= seconds / 10 + 1, "{seconds}");
        }
        assert_eq!(Wait::of_seconds(i64::MAX), Wait::LONGEST);
    }
}
