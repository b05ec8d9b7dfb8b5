//! Reads the settings from HTCondor's knobs. A wrong knob never stops the schedd: it keeps its default.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use super::{
    MachineAttributes, Settings,
    schema::{
        CLUSTER_KNOB, Form, INLINE_TOKEN_KNOB, SCHEMA, SUBMIT_ID_KNOB, TOKEN_FILE_KNOB, URL_KNOB,
    },
    value::Value,
};
use crate::{
    model::{Origin, hostlist::short_name},
    sys::text::items,
};

/// HTCondor's own knobs that tell which schedd this is, where its things are, and what it records.
pub const OF_HTCONDOR: [&str; 14] = [
    "EMAIL_DOMAIN",
    "UID_DOMAIN",
    "LOCAL_DIR",
    "LOG",
    "BIN",
    "JOB_QUEUE_LOG",
    "FULL_HOSTNAME",
    "SCHEDD_NAME",
    "SCHEDD_DAEMON_AD_FILE",
    "HISTORY",
    "JOB_EPOCH_HISTORY",
    "SYSTEM_JOB_MACHINE_ATTRS",
    "SYSTEM_JOB_MACHINE_ATTRS_HISTORY_LENGTH",
    "PROTECTED_JOB_ATTRS",
];

/// The knobs that are set, by their name in upper case.
pub type Knobs = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub knob: String,
    pub cause: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.knob, self.cause)
    }
}

#[derive(Clone)]
pub struct Reading {
    pub settings: Settings,
    pub problems: Vec<Problem>,
}

impl Reading {
    /// Ids cannot be changed once they are given, so nothing is taken in under a guessed submit id.
    pub fn submit_id_problem(&self) -> Option<&Problem> {
        self.problems
            .iter()
            .find(|problem| problem.knob == SUBMIT_ID_KNOB)
    }
}

/// `None` for a blank value too.
pub fn value_of<'a>(knobs: &'a Knobs, name: &str) -> Option<&'a str> {
    let value = knobs.get(name)?.trim();
    // HTCondor keeps the quotes that people put around a value.
    let unquoted = ['"', '\'']
        .into_iter()
        .find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
    let value = unquoted.unwrap_or(value).trim();
    if value.is_empty() { None } else { Some(value) }
}

/// As the schedd calls itself.
pub fn schedd_name(knobs: &Knobs) -> String {
    let host = value_of(knobs, "FULL_HOSTNAME").unwrap_or("localhost");
    match value_of(knobs, "SCHEDD_NAME") {
        None => host.into(),
        Some(name) if name.contains('@') => name.into(),
        Some(name) if short_name(name).eq_ignore_ascii_case(short_name(host)) => host.into(),
        Some(name) => format!("{name}@{host}"),
    }
}

/// The spool files that 0.2 has left are named after this, if the schedd's name ends in `@`.
pub fn schedd_name_with_host(knobs: &Knobs) -> String {
    let name = schedd_name(knobs);
    match value_of(knobs, "FULL_HOSTNAME") {
        Some(host) if name.ends_with('@') => name + host,
        _ => name,
    }
}

pub fn lists(knobs: &Knobs, knob: &str, wanted: &str) -> bool {
    items(value_of(knobs, knob).unwrap_or_default()).any(|name| name.eq_ignore_ascii_case(wanted))
}

/// Whether a job's `MachineAttr<attribute>0` is the schedd's word, and never the owner's.
fn is_recorded_and_protected(knobs: &Knobs, attribute: &str) -> bool {
    lists(knobs, "SYSTEM_JOB_MACHINE_ATTRS", attribute)
        && lists(
            knobs,
            "PROTECTED_JOB_ATTRS",
            &format!("MachineAttr{attribute}0"),
        )
        && value_of(knobs, "SYSTEM_JOB_MACHINE_ATTRS_HISTORY_LENGTH") != Some("0")
}

fn defaults(knobs: &Knobs) -> Settings {
    let place = |name| value_of(knobs, name).map(PathBuf::from);
    let local_dir = place("LOCAL_DIR").unwrap_or_else(|| "/var".into());
    let mut settings = Settings::new(
        Origin::Condor { submit_id: 0 },
        local_dir.join("lib/condor/ccsync"),
    );
    settings.tools.directory = place("BIN");
    settings.htcondor.machine_attributes = MachineAttributes {
        cpu_ids: is_recorded_and_protected(knobs, "AssignedCpuIds"),
        gpu_addresses: is_recorded_and_protected(knobs, "GpuPciIds"),
    };
    settings.htcondor.log = place("LOG").map(|directory| directory.join("CcsyncLog"));
    if let Some(queue_log) = place("JOB_QUEUE_LOG") {
        settings.htcondor.queue_log = queue_log;
    }
    settings
}

/// The first of the things that a request needs and that no knob gives.
fn missing_for_delivery(knobs: &Knobs) -> Option<Problem> {
    let needed: [&[&str]; 3] = [
        &[URL_KNOB],
        &[CLUSTER_KNOB],
        &[TOKEN_FILE_KNOB, INLINE_TOKEN_KNOB],
    ];
    let missing = needed
        .into_iter()
        .find(|names| names.iter().all(|name| value_of(knobs, name).is_none()))?;
    Some(Problem {
        knob: missing.join(" or "),
        cause: "not set, so runs are recorded but not sent".into(),
    })
}

pub fn read(knobs: &Knobs) -> Reading {
    let mut settings = defaults(knobs);
    let mut problems = Vec::new();
    for setting in SCHEMA.iter() {
        if let Some(knob) = setting.name(Form::Knob)
            && let Some(value) = value_of(knobs, knob)
            && let Err(cause) =
                setting.set(Form::Knob, &mut settings, &Value::Text(value.into()), None)
        {
            problems.push(Problem {
                knob: knob.into(),
                cause: format!("{cause:#}"),
            });
        }
    }
    problems.extend(missing_for_delivery(knobs));
    let recorded = settings.htcondor.machine_attributes;
    let lines = u32::from(recorded.cpu_ids) | u32::from(recorded.gpu_addresses) << 1;
    settings.fingerprint.insert(
        "SYSTEM_JOB_MACHINE_ATTRS or PROTECTED_JOB_ATTRS".into(),
        lines,
    );
    Reading { settings, problems }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::schema;

    fn config(changes: &[(&str, &str)]) -> Reading {
        let good = [
            ("CCSYNC_URL", "http://127.0.0.1:1"),
            ("CCSYNC_APIKEY", "a.b.c"),
            ("CCSYNC_CLUSTER_NAME", "c"),
        ];
        read(
            &good
                .iter()
                .chain(changes)
                .map(|(knob, value)| (knob.to_string(), value.to_string()))
                .collect(),
        )
    }

    #[test]
    fn takes_values_as_people_write_them() {
        let config = config(&[
            ("CCSYNC_URL", " \"HTTP://127.0.0.1:1/api/\" "),
            ("CCSYNC_KEEP_DOMAIN", "True"),
            ("LOCAL_DIR", "/l"),
        ]);
        assert_eq!(config.problems, []);
        assert_eq!(config.settings.server().unwrap().url, "http://127.0.0.1:1");
        assert_eq!(
            config.settings.state_dir,
            PathBuf::from("/l/lib/condor/ccsync")
        );
        assert_eq!(config.settings.host_names, crate::config::HostNames::Whole);
    }

    #[test]
    fn a_setting_of_both_schedulers_has_a_knob_like_its_key() {
        for key in [
            "state_dir",
            "gpu_map",
            "tag_runs",
            "ignore_hosts",
            "ignore_projects",
            "keep_days",
            "reconcile_interval",
            "node_state_interval",
            "metrics_file",
            "log_level",
        ] {
            let knob = schema::find(Form::Key, key).unwrap().name(Form::Knob);
            assert_eq!(
                knob,
                Some(format!("CCSYNC_{}", key.to_uppercase()).as_str())
            );
        }
    }

    #[test]
    fn names_knob_and_cause_in_one_line() {
        for (knob, value, cause) in [
            ("CCSYNC_URL", "", "not set"),
            ("CCSYNC_URL", "cc.example.org", "http:// or https://"),
            ("CCSYNC_CLUSTER_NAME", "", "not set"),
            ("CCSYNC_APIKEY", "", "not set"),
            ("CCSYNC_APIKEY", "sécret", "no token"),
            ("CCSYNC_SUBMIT_ID", "64", "0 to 63"),
            ("CCSYNC_STATE_DIR", "state", "must start with /"),
            ("CCSYNC_TAG_RUNS", "maybe", "neither true nor false"),
            ("CCSYNC_IGNORE_HOSTS", "n[1-", "bad host list"),
            ("CCSYNC_METADATA_ATTRS", "a, MY.Environment", "secrets"),
            ("CCSYNC_METADATA_ATTRS", "Message", "its own meaning"),
            ("CCSYNC_TAG_ATTRS", "ClaimIds", "secrets"),
        ] {
            let problems = Vec::from_iter(
                config(&[(knob, value)])
                    .problems
                    .iter()
                    .map(Problem::to_string),
            );
            assert!(
                matches!(&problems[..], [line] if line.contains(knob) && line.contains(cause)),
                "{problems:?}"
            );
            assert!(!problems[0].contains("sécret"));
        }
    }

    #[test]
    fn names_the_schedd_as_htcondor_does() {
        for (knob, name) in [
            ("", "ap.x"),
            ("two", "two@ap.x"),
            ("ha@pool", "ha@pool"),
            ("two@", "two@"),
            ("AP", "ap.x"),
        ] {
            let knobs = Knobs::from([
                ("FULL_HOSTNAME".into(), "ap.x".into()),
                ("SCHEDD_NAME".into(), knob.into()),
            ]);
            assert_eq!(schedd_name(&knobs), name);
        }
    }

    #[test]
    fn a_bad_attribute_name_drops_only_itself() {
        let reading = config(&[("CCSYNC_METADATA_ATTRS", "a, b-c, +d Environment")]);
        assert_eq!(reading.settings.htcondor.metadata_attributes, ["a", "d"]);
        assert!(
            reading.problems[0].cause.contains("b-c")
                && reading.problems[0].cause.contains("Environment")
        );
    }

    #[test]
    fn trusts_a_machine_attribute_only_if_it_is_recorded_and_protected() {
        let recorded = ("SYSTEM_JOB_MACHINE_ATTRS", "Cpus, assignedcpuids GpuPciIds");
        let protected = ("PROTECTED_JOB_ATTRS", "MachineAttrAssignedCpuIds0");
        let trusted = |knobs: &[_]| config(knobs).settings.htcondor.machine_attributes;
        assert_eq!(
            trusted(&[recorded, protected]),
            MachineAttributes {
                cpu_ids: true,
                gpu_addresses: false
            }
        );
        for knobs in [
            &[recorded][..],
            &[protected],
            &[
                recorded,
                protected,
                ("SYSTEM_JOB_MACHINE_ATTRS_HISTORY_LENGTH", "0"),
            ],
        ] {
            assert_eq!(trusted(knobs), MachineAttributes::default());
        }
    }
}
