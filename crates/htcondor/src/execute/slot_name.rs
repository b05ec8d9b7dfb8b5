//! The slot that a starter works for, by its name on the starter's command line.

use std::fmt;

use anyhow::{Result, ensure};
use base::sys::text::excerpt;

/// Such as `slot1_2` or `a100gpu1_2`. A prefix can end in a digit, so the name does not tell the slot's numbers.
/// It has only characters that are harmless in a knob, a constraint and a file's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotName(String);

impl SlotName {
    /// `None` for a starter that works for no slot. With `-slot-name`, `-a` may be the job's id.
    pub fn in_command_line(words: &[String]) -> Option<Result<Self>> {
        let after = |flag: &str| words.iter().skip_while(|word| *word != flag).nth(1);
        let name = after("-slot-name").or_else(|| after("-a"))?;
        let is_of_a_slot = name.ends_with(|c: char| c.is_ascii_digit());
        is_of_a_slot.then(|| Self::new(name))
    }

    fn new(name: &str) -> Result<Self> {
        ensure!(
            name.chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-.+".contains(c)),
            "the slot's name {} has other characters than letters, digits and _-.+; change its NAME_PREFIX",
            excerpt(name)
        );
        Ok(Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Chooses its ad among those of its startd. A startd with one static slot leaves that out of `Name`.
    pub fn constraint(&self) -> String {
        format!(
            "splitSlotName(Name)[0] =?= \"{self}\" || (TotalSlots == 1 && SlotType == \"Static\")"
        )
    }
}

impl fmt::Display for SlotName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_only_a_harmless_name_from_the_starter() {
        for (line, expected) in [
            ("condor_starter -f -a slot1_2 node01", "slot1_2"),
            ("condor_starter -f -a a100slot12 node01", "a100slot12"),
            ("condor_starter -a 77.3 -slot-name vm3_10 n", "vm3_10"),
            ("condor_starter -a2 slot9 -a slot1_1 n", "slot1_1"),
            ("condor_starter -a \"||true||\"1", "refused"),
            ("condor_starter -a ../1", "refused"),
            ("condor_starter -classad", "none"),
        ] {
            let words = Vec::from_iter(line.split(' ').map(str::to_owned));
            let found = match SlotName::in_command_line(&words) {
                Some(Ok(slot)) => slot.to_string(),
                Some(Err(_)) => "refused".into(),
                None => "none".into(),
            };
            assert_eq!(found, expected, "{line}");
        }
    }
}
