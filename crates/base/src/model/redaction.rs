//! What is taken out of users' text: always the secrets, and at some sites the scripts and arguments.

use super::{Epilogue, Masks, Run, info, meta};

/// The job attributes in which HTCondor has the arguments. A site can copy them into records.
const ARGUMENT_ATTRIBUTES: [&str; 2] = ["Args", "Arguments"];
/// Slurm's command with its arguments, which a site can copy into records.
const COMMAND_FIELD: &str = "command";
/// HTCondor quotes the arguments of a job that it could not start, between these two texts.
const BEFORE_QUOTED_ARGUMENTS: &str = " with arguments ";
const AFTER_QUOTED_ARGUMENTS: &str = ": (errno=";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scripts {
    Kept,
    /// The arguments go with them.
    Dropped,
}

#[derive(Clone, Debug)]
pub struct Redaction {
    masks: Masks,
    scripts: Scripts,
}

fn is_script_or_arguments(key: &str) -> bool {
    let mut attributes = ARGUMENT_ATTRIBUTES.iter();
    key == meta::JOB_SCRIPT || attributes.any(|name| name.eq_ignore_ascii_case(key))
}

fn first_word(command: &str) -> &str {
    command.split_whitespace().next().unwrap_or_default()
}

fn without_quoted_arguments(reason: &str) -> String {
    let Some((before, rest)) = reason.split_once(BEFORE_QUOTED_ARGUMENTS) else {
        return reason.to_owned();
    };
    let after = rest.rfind(AFTER_QUOTED_ARGUMENTS);
    format!("{before}{}", after.map_or("", |start| &rest[start..]))
}

impl Redaction {
    pub fn new(masks: &Masks, scripts: Scripts) -> Self {
        Self {
            masks: masks.clone(),
            scripts,
        }
    }

    fn of_text(&self, text: &str) -> String {
        match self.scripts {
            Scripts::Kept => self.masks.apply(text).into_owned(),
            Scripts::Dropped => self.masks.apply(&without_quoted_arguments(text)).into(),
        }
    }

    fn of_command(&self, command: &str) -> String {
        match self.scripts {
            Scripts::Kept => self.of_text(command),
            Scripts::Dropped => self.of_text(first_word(command)),
        }
    }

    /// Each value is masked by itself, so that an open quote in one does not reach into the next.
    fn of_info_entry(&self, entry: &str) -> String {
        let Some(label) = info::label_of(entry) else {
            return self.of_text(entry);
        };
        let value = &entry[label.len() + 1..];
        match label {
            _ if info::IDENTIFYING.contains(&label) => entry.to_owned(),
            info::COMMAND => format!("{label}={}", self.of_command(value)),
            _ => format!("{label}={}", self.of_text(value)),
        }
    }

    /// What stays of a value in a record's `metaData` or tags. `None` if it is dropped whole.
    pub fn of_field(&self, key: &str, value: &str) -> Option<String> {
        if self.scripts == Scripts::Dropped && is_script_or_arguments(key) {
            return None;
        }
        Some(match key {
            _ if meta::identifies_the_run(key) => value.to_owned(),
            COMMAND_FIELD => self.of_command(value),
            meta::SLURM_INFO => {
                let entries = info::entries(value);
                let redacted = entries.iter().map(|entry| self.of_info_entry(entry));
                Vec::from_iter(redacted).join("\n")
            }
            _ => self.of_text(value),
        })
    }

    fn of_fields(&self, fields: &[(String, String)]) -> Vec<(String, String)> {
        let mut redacted = Vec::new();
        for (key, value) in fields {
            if let Some(value) = self.of_field(key, value) {
                redacted.push((key.clone(), value));
            }
        }
        redacted
    }

    pub fn of_run(&self, run: &Run) -> Run {
        Run {
            meta: self.of_fields(&run.meta),
            tags: self.of_fields(&run.tags),
            ..run.clone()
        }
    }

    pub fn of_epilogue(&self, epilogue: &Epilogue) -> Epilogue {
        Epilogue {
            reason: epilogue.reason.as_deref().map(|text| self.of_text(text)),
            ..epilogue.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted(scripts: Scripts, key: &str, value: &str) -> Option<String> {
        Redaction::new(&Masks::default(), scripts).of_field(key, value)
    }

    #[test]
    fn a_secret_is_masked_in_every_field_that_can_hold_a_command() {
        for key in ["jobScript", "command", "Args", "comment", "jobName"] {
            assert_eq!(
                redacted(Scripts::Kept, key, "fit --password=MADEUP").unwrap(),
                "fit --password=***MASKED***"
            );
        }
    }

    #[test]
    fn an_open_quote_in_the_command_leaves_the_next_entries_alone() {
        let info = "JobId=1\nCommand=fit --password='MADEUP\nWorkDir=/home/ann";
        assert_eq!(
            redacted(Scripts::Kept, "slurmInfo", info).unwrap(),
            "JobId=1\nCommand=fit --password='***MASKED***\nWorkDir=/home/ann"
        );
    }

    #[test]
    fn without_scripts_no_field_has_the_arguments() {
        let hold = "Failed to execute '/x' with arguments -n 5: (errno=2: 'No such file')";
        for (key, value, expected) in [
            ("jobScript", "#!/bin/sh", None),
            ("arguments", "-n 5", None),
            ("command", "/x -n 5", Some("/x")),
            (
                "slurmInfo",
                "Command=/x -n 'a\nb'\nWorkDir=/a b",
                Some("Command=/x\nWorkDir=/a b"),
            ),
            (
                "lastHoldReason",
                hold,
                Some("Failed to execute '/x': (errno=2: 'No such file')"),
            ),
        ] {
            assert_eq!(redacted(Scripts::Dropped, key, value).as_deref(), expected);
        }
    }

    #[test]
    fn a_sites_pattern_never_changes_what_identifies_a_run() {
        let masks = Masks::with_patterns(&["[0-9]+".into()]).unwrap();
        let redaction = Redaction::new(&masks, Scripts::Kept);
        assert_eq!(redaction.of_field("schedulerJobId", "12").unwrap(), "12");
        assert_eq!(
            redaction.of_field("slurmInfo", "JobId=12\nCommand=x 34"),
            Some("JobId=12\nCommand=x ***MASKED***".into())
        );
    }
}
