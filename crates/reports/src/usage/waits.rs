//! How long the runs of each row of a report have waited.

use std::collections::BTreeMap;

use ledger::Wait;

/// In seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percentiles {
    /// Those whose wait is known.
    pub runs: u64,
    pub median: i64,
    pub ninetieth: i64,
}

/// The number of runs, by row and wait.
#[derive(Default)]
pub struct Waits(BTreeMap<(u32, Wait), u32>);

impl Waits {
    pub fn add(&mut self, row: u32, waits: &[Wait]) {
        for &wait in waits {
            *self.0.entry((row, wait)).or_default() += 1;
        }
    }

    /// Each is the shortest wait that this share of the runs did not exceed.
    pub fn of(&self, row: u32) -> Option<Percentiles> {
        let counts = || self.0.range((row, Wait::SHORTEST)..=(row, Wait::LONGEST));
        let runs: u64 = counts().map(|(_, &count)| u64::from(count)).sum();
        let percentile = |percent: u64| {
            let mut below = 0;
            for ((_, wait), &count) in counts() {
                below += u64::from(count);
                if 100 * below >= percent * runs {
                    return Some(wait.seconds());
                }
            }
            None
        };
        Some(Percentiles {
            runs,
            median: percentile(50)?,
            ninetieth: percentile(90)?,
        })
    }
}
