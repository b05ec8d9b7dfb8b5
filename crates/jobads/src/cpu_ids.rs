//! The names in an execute node's resource `CpuIds`.
//!
//! `c003` is processor 3. `c001_009` is processor 9, and `c001_001_009` processors 1 and 9: the first
//! number only sorts, because HTCondor 23 hands the names out in the order of their text.

use base::{model::IndexSet, sys::text::items};

/// The slot attribute that tells how jobs are pinned. On a node that pins them, it has one of these two values.
pub const IS_PINNED: &str = "CpuIdsArePinned";
pub const BY_THE_STARTER: &str = "starter";
pub const OWN_CONTAINERS: &str = "starter, containers";

/// The starter's mask has no room for a higher one.
pub const LAST_PROCESSOR: u32 = 1023;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pinning {
    Off,
    Starter {
        /// The node may put a job into a container that the job did not ask for.
        has_own_containers: bool,
    },
}

/// How a job asks to be started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habitat {
    pub is_in_a_container: bool,
    pub is_interactive: bool,
}

impl Pinning {
    /// From the value of `IS_PINNED`.
    pub fn from_text(value: &str) -> Self {
        match value {
            BY_THE_STARTER | OWN_CONTAINERS => Self::Starter {
                has_own_containers: value == OWN_CONTAINERS,
            },
            _ => Self::Off,
        }
    }

    /// The shell of an interactive job enters its container from outside, without the mask.
    pub fn reaches(self, job: Habitat) -> bool {
        match self {
            Self::Off => false,
            _ if job.is_interactive && job.is_in_a_container => false,
            Self::Starter { has_own_containers } => !(job.is_interactive && has_own_containers),
        }
    }
}

/// A starter takes the first number in its slot's name for the slot's number, and sets no mask if
/// that is 0. `slot` is the part of the name before the `@`.
pub fn counts_as_slot_zero(slot: &str) -> bool {
    let mut numbers = slot.split(|c: char| !c.is_ascii_digit());
    let first = numbers.find(|number| !number.is_empty());
    first.is_some_and(|number| number.parse() == Ok(0))
}

/// The same for a whole name, such as `gpu0slot1_2@node01`.
pub fn is_in_slot_zero(name: &str) -> bool {
    name.split_once('@')
        .is_some_and(|(slot, _)| counts_as_slot_zero(slot))
}

pub fn name(rank: usize, processors: &[u32], width: usize) -> String {
    let mut name = format!("c{rank:0width$}");
    for processor in processors {
        name += &format!("_{processor:0width$}");
    }
    name
}

/// `None` unless there is one name for each of the slot's CPUs, and each can be read.
pub fn processors(names: &str, cpus: u32) -> Option<IndexSet> {
    if cpus == 0 || items(names).count() != cpus as usize {
        return None;
    }
    let mut processors = Vec::new();
    for name in items(names) {
        let numbers = name.strip_prefix('c')?;
        let numbers = numbers.split_once('_').map_or(numbers, |(_, rest)| rest);
        for number in numbers.split('_') {
            processors.push(
                number
                    .parse()
                    .ok()
                    .filter(|&number| number <= LAST_PROCESSOR)?,
            );
        }
    }
    Some(processors.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_number_of_a_slots_name_counts() {
        let names = [
            "gpu0slot1_2@n1",
            "a100slot1@n0",
            "x01@n1",
            "slot10@n1",
            "n0.org",
        ];
        assert_eq!(
            names.map(is_in_slot_zero),
            [true, false, false, false, false]
        );
    }

    #[test]
    fn reads_each_form_and_nothing_else() {
        let read =
            |names: &str, cpus| processors(names, cpus).map(|set| Vec::from_iter(set.iter()));
        assert_eq!(read("c008, c001", 2), Some(vec![1, 8]));
        assert_eq!(
            read(&format!("{},c002_010", name(1, &[1, 9], 3)), 2),
            Some(vec![1, 9, 10])
        );
        for (names, cpus) in [("c001", 2), ("", 0), ("c1,x2", 2), ("c", 1), ("c1024", 1)] {
            assert_eq!(read(names, cpus), None, "{names}");
        }
    }
}
