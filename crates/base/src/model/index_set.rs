//! Sets of CPU, core and GPU numbers, written `0-3,8`.

use std::fmt;

use anyhow::{Result, anyhow, ensure};
use nom::{
    IResult, Parser,
    character::complete::{char, u32 as number},
    combinator::{all_consuming, opt},
    multi::separated_list0,
    sequence::preceded,
};
use serde::{Deserialize, Serialize};

use crate::sys::text::excerpt;

/// Slurm itself counts a node's CPUs in 16 bits.
pub const MAX_INDEX: u32 = 65_535;

/// Ascending, disjoint, inclusive ranges.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexSet(Vec<(u32, u32)>);

fn range(input: &str) -> IResult<&str, (u32, u32)> {
    (number, opt(preceded(char('-'), number)))
        .map(|(low, high)| (low, high.unwrap_or(low)))
        .parse(input)
}

impl IndexSet {
    pub fn parse(text: &str) -> Result<Self> {
        let (_, ranges) = all_consuming(separated_list0(char(','), range))
            .parse(text)
            .map_err(|_| anyhow!("{} is not a list of numbers such as 0-3,8", excerpt(text)))?;
        for &(low, high) in &ranges {
            ensure!(low <= high, "the range {low}-{high} runs backwards");
            ensure!(
                high <= MAX_INDEX,
                "the index {high} is above the limit of {MAX_INDEX}"
            );
        }
        Ok(Self::merged(ranges))
    }

    fn merged(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        ranges.shrink_to_fit();
        Self(ranges)
    }

    pub fn union(sets: Vec<Self>) -> Self {
        Self::merged(sets.into_iter().flat_map(|set| set.0).collect())
    }

    pub fn ranges(&self) -> usize {
        self.0.len()
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|(low, high)| high - low + 1).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().flat_map(|&(low, high)| low..=high)
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let range = |&(low, high): &(u32, u32)| {
            if low == high {
                low.to_string()
            } else {
                format!("{low}-{high}")
            }
        };
        out.write_str(&Vec::from_iter(self.0.iter().map(range)).join(","))
    }
}

impl FromIterator<u32> for IndexSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indices: I) -> Self {
        Self::merged(indices.into_iter().map(|index| (index, index)).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sorts_and_merges() {
        let set = IndexSet::parse("8,0-2,3,1").unwrap();
        assert_eq!(set.0, [(0, 3), (8, 8)]);
        assert_eq!(set.count(), 5);
        assert_eq!(IndexSet::parse("").unwrap().count(), 0);
    }

    #[test]
    fn names_the_cause() {
        for (text, cause) in [
            ("3-1", "backwards"),
            ("0-65536", "limit of 65535"),
            ("0-99999999999", "not a list"),
            ("1,", "not a list"),
        ] {
            let error = IndexSet::parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn round_trips(indices in prop::collection::btree_set(0..300u32, 0..80)) {
            let set: IndexSet = indices.iter().copied().collect();
            let text: Vec<_> = set.0.iter().map(|(low, high)| format!("{low}-{high}")).collect();
            let parsed = IndexSet::parse(&text.join(",")).unwrap();
            prop_assert!(parsed.iter().eq(indices));
        }

        #[test]
        fn stays_within_the_limit(text in "[0-9,-]{0,30}") {
            if let Ok(set) = IndexSet::parse(&text) {
                prop_assert!(set.count() <= MAX_INDEX + 1);
            }
        }
    }
}
