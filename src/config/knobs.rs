//! The plugin's configuration, from HTCondor's knobs.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, anyhow, ensure};

use crate::{
    cockpit::{
        ServerSettings, {self},
    },
    config::{
        Token,
        settings::{
            Settings, timeout, truth, whole, {self},
        },
    },
    hardware::gpu_map::GpuMap,
    htcondor::{
        ad::{Attr, MAX_SITE_ATTRIBUTES, Names},
        record::Rules,
    },
    model::{MAX_SUBMIT_ID, Origin},
    sys::text::{excerpt, items},
};

pub const KNOBS: [&str; 23] = [
    "CCSYNC_URL",
    "CCSYNC_APIKEY",
    "CCSYNC_APIKEY_FILE",
    "CCSYNC_CLUSTER_NAME",
    "CCSYNC_GPU_MAP",
    "CCSYNC_SUBMIT_ID",
    "CCSYNC_STATE_DIR",
    "CCSYNC_CA_FILE",
    "CCSYNC_TIMEOUT",
    "CCSYNC_LOG",
    "CCSYNC_PROGRAM",
    "CCSYNC_PARTITION",
    "CCSYNC_DEFAULT_PROJECT",
    "CCSYNC_KEEP_DOMAIN",
    "CCSYNC_IGNORE_HOSTS",
    "CCSYNC_IGNORE_PROJECTS",
    "CCSYNC_METADATA_ATTRS",
    "CCSYNC_TAG_ATTRS",
    "CCSYNC_TAG_RUNS",
    "CCSYNC_KEEP_DAYS",
    "CCSYNC_RECONCILE_INTERVAL",
    "CCSYNC_NODE_STATE_INTERVAL",
    "CCSYNC_METRICS_FILE",
];
/// HTCondor's own knobs that tell where things are.
pub const PLACES: [&str; 4] = ["LOCAL_DIR", "LOG", "BIN", "JOB_QUEUE_LOG"];

/// The knobs that are set, by their name in upper case.
pub type Knobs = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Config {
    pub settings: Settings,
    pub rules: Rules,
    pub queue_log: PathBuf,
    pub log: Option<PathBuf>,
    pub program: Option<PathBuf>,
    /// Ids cannot be changed once they are given, so nothing is taken in under a guessed submit id.
    pub submit_id_is_valid: bool,
    /// One line for each knob that is wrong. Its default is in use.
    pub problems: Vec<String>,
}

struct Reader<'a> {
    knobs: &'a Knobs,
    problems: Vec<String>,
}

impl Reader<'_> {
    fn raw(&self, knob: &str) -> Option<&str> {
        // HTCondor keeps the quotes that people put around a value.
        let value = self.knobs.get(knob)?.trim();
        let unquoted = ['"', '\'']
            .into_iter()
            .find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
        Some(unquoted.unwrap_or(value).trim()).filter(|value| !value.is_empty())
    }

    fn get<T>(&mut self, knob: &str, parse: impl FnOnce(&str) -> Result<T>) -> Option<T> {
        parse(self.raw(knob)?)
            .map_err(|cause| self.problems.push(format!("{knob}: {cause:#}")))
            .ok()
    }

    fn server(&mut self) -> Option<ServerSettings> {
        let url = self.get("CCSYNC_URL", cockpit::base_url);
        let cluster = self.get("CCSYNC_CLUSTER_NAME", text);
        let token_file = self.get("CCSYNC_APIKEY_FILE", path).map(Token::File);
        let token = token_file.or_else(|| self.get("CCSYNC_APIKEY", Token::inline));
        let ca_file = self.get("CCSYNC_CA_FILE", path);
        let timeout = self.get("CCSYNC_TIMEOUT", timeout);
        for knobs in [
            &["CCSYNC_URL"][..],
            &["CCSYNC_CLUSTER_NAME"],
            &["CCSYNC_APIKEY_FILE", "CCSYNC_APIKEY"],
        ] {
            if knobs.iter().all(|knob| self.raw(knob).is_none()) {
                self.problems.push(format!(
                    "{}: not set, so runs are recorded but not sent",
                    knobs.join(" or ")
                ));
                break;
            }
        }
        let timeout = timeout.unwrap_or(cockpit::DEFAULT_TIMEOUT);
        Some(ServerSettings {
            url: url?,
            cluster: cluster?,
            token: token?,
            ca_file,
            timeout,
        })
    }

    fn settings(&mut self, origin: Origin) -> Settings {
        let local = PathBuf::from(self.raw("LOCAL_DIR").unwrap_or("/var"));
        let mut settings = Settings::new(origin, local.join("lib/condor/ccsync"));
        settings.tools.directory = self.raw("BIN").map(PathBuf::from);
        settings.server = self.server();
        let values = KNOBS.map(|knob| self.raw(knob).unwrap_or_default());
        settings.fingerprint = crc32fast::hash(values.join("\n").as_bytes());
        for key in settings::KEYS {
            self.get(&format!("CCSYNC_{}", key.to_uppercase()), |value| {
                settings.set(key, value, path)
            });
        }
        settings
    }

    fn rules(&mut self) -> Rules {
        let mut names = Names::default();
        Rules {
            partition: self
                .get("CCSYNC_PARTITION", text)
                .unwrap_or_else(|| "main".into()),
            default_project: self.get("CCSYNC_DEFAULT_PROJECT", text).unwrap_or_default(),
            keep_domain: self.get("CCSYNC_KEEP_DOMAIN", truth).unwrap_or(false),
            meta: self
                .get("CCSYNC_METADATA_ATTRS", |list| {
                    site_attributes(list, &mut names)
                })
                .unwrap_or_default(),
            tags: self
                .get("CCSYNC_TAG_ATTRS", |list| site_attributes(list, &mut names))
                .unwrap_or_default(),
            names,
        }
    }
}

impl Config {
    pub fn read(knobs: &Knobs) -> Self {
        let mut reader = Reader {
            knobs,
            problems: Vec::new(),
        };
        let submit_id = reader.get("CCSYNC_SUBMIT_ID", |value| {
            whole(value, 0, MAX_SUBMIT_ID.into())
                .map_err(|cause| anyhow!("{cause}; runs wait in the spool until it is mended"))
        });
        Self {
            submit_id_is_valid: reader.problems.is_empty(),
            settings: reader.settings(Origin::Condor {
                submit_id: submit_id.unwrap_or(0) as u8,
            }),
            rules: reader.rules(),
            queue_log: reader
                .raw("JOB_QUEUE_LOG")
                .unwrap_or("/var/spool/condor/job_queue.log")
                .into(),
            log: reader
                .get("CCSYNC_LOG", path)
                .or_else(|| Some(PathBuf::from(reader.raw("LOG")?).join("CcsyncLog"))),
            program: reader.get("CCSYNC_PROGRAM", path),
            problems: reader.problems,
        }
    }

    /// What is wrong with the files that the knobs name, for the user that we are now.
    pub fn file_problems(&self) -> Vec<String> {
        let server = self.settings.server.as_ref();
        let checks = [
            (
                "CCSYNC_APIKEY_FILE",
                server.and_then(|server| server.token.read().err()),
            ),
            (
                "CCSYNC_CA_FILE",
                server
                    .and_then(|server| cockpit::read_certificates(server.ca_file.as_ref()?).err()),
            ),
            (
                "CCSYNC_GPU_MAP",
                self.settings
                    .gpu_map
                    .as_ref()
                    .and_then(|path| GpuMap::read(path).err()),
            ),
        ];
        checks
            .into_iter()
            .filter_map(|(knob, cause)| Some(format!("{knob}: {:#}", cause?)))
            .collect()
    }
}

fn text(value: &str) -> Result<String> {
    Ok(value.to_owned())
}

fn path(value: &str) -> Result<PathBuf> {
    ensure!(value.starts_with('/'), "the path must start with /");
    Ok(value.into())
}

fn site_attributes(list: &str, names: &mut Names) -> Result<Vec<(String, Attr)>> {
    ensure!(
        items(list).count() <= MAX_SITE_ATTRIBUTES,
        "more than {MAX_SITE_ATTRIBUTES} attributes"
    );
    let checked = |written: &str| {
        let name = written.strip_prefix('+').unwrap_or(written);
        let name = if name.to_lowercase().starts_with("my.") {
            &name[3..]
        } else {
            name
        };
        let lower = name.to_lowercase();
        let secret = ["claimid", "capability", "transferkey", "_condor_priv"]
            .iter()
            .any(|part| lower.contains(part));
        ensure!(
            !secret && lower != "env" && !lower.ends_with("environment"),
            "{name} may hold secrets"
        );
        ensure!(
            !cockpit::is_reserved_key(name),
            "{name} has its own meaning in metaData"
        );
        let plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        ensure!(plain, "{} is no attribute name", excerpt(written));
        Ok(name.to_owned())
    };
    let chosen: Vec<String> = items(list).map(checked).collect::<Result<_>>()?;
    Ok(chosen
        .into_iter()
        .map(|name| (names.add(&name), name))
        .map(|(attr, name)| (name, attr))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(changes: &[(&str, &str)]) -> Config {
        let good = [
            ("CCSYNC_URL", "http://127.0.0.1:1"),
            ("CCSYNC_APIKEY", "a.b.c"),
            ("CCSYNC_CLUSTER_NAME", "c"),
        ];
        Config::read(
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
        assert_eq!(config.problems, [""; 0]);
        assert_eq!(config.settings.server.unwrap().url, "http://127.0.0.1:1");
        assert_eq!(
            config.settings.state_dir,
            PathBuf::from("/l/lib/condor/ccsync")
        );
        assert!(config.rules.keep_domain);
    }

    #[test]
    fn asks_the_schedd_for_every_shared_setting() {
        for key in settings::KEYS {
            assert!(
                KNOBS.contains(&format!("CCSYNC_{}", key.to_uppercase()).as_str()),
                "{key}"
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
            let problems = config(&[(knob, value)]).problems;
            assert!(
                matches!(&problems[..], [line] if line.contains(knob) && line.contains(cause)),
                "{problems:?}"
            );
            assert!(!problems[0].contains("sécret"));
        }
    }
}
