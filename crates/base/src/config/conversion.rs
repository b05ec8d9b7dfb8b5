//! Our files for the settings that were read from cc-slurm-adapter's.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Secret, Settings};

pub const SETTINGS_FILE: &str = "slurm-sync.toml";
pub const GPU_MAP_FILE: &str = "gpu-map.json";

pub struct NewFile {
    pub name: &'static str,
    pub content: String,
    pub is_secret: bool,
}

impl NewFile {
    pub fn open(name: &'static str, content: String) -> Self {
        Self {
            name,
            content,
            is_secret: false,
        }
    }
}

/// Without the GPU map, for which Slurm has to tell its hosts.
#[derive(Default)]
pub struct Conversion {
    /// The settings come last, because they name the others.
    pub files: Vec<NewFile>,
    /// By the adapter's key, the reason.
    pub not_carried_over: BTreeMap<String, String>,
}

fn why_it_is_left(key: &str) -> Option<&'static str> {
    Some(match key.trim().to_lowercase().as_str() {
        "slurmpollinterval" => {
            "slurm-sync polls every 5 s, because a poll costs little and short jobs keep their GPU ids; the key interval changes that"
        }
        "ccpollinterval" => {
            "slurm-sync reconciles every 15 minutes; the key reconcile_interval changes that"
        }
        "lastrunpath" => "the ledger in state_dir takes its place",
        "pidfilepath" => "systemd keeps track of the service",
        "slurmquerymaxspan" => "older jobs come in with ccsync backfill",
        "slurmquerydelay" | "slurmmaxretries" | "slurmquerymaxretries" => {
            "a run waits in the ledger until Slurm has answered"
        }
        "prepsocklistenpath" | "prepsockconnectpath" | "ipcsockpath" => {
            "the hook slurm-sync-prolog needs no socket"
        }
        key if key.starts_with("fleet") => {
            "settings are not fetched from the server; write gpu_map and ignore_hosts here"
        }
        _ => return None,
    })
}

impl Conversion {
    pub fn new(settings: &Settings, is_read_only: bool) -> Result<Self> {
        let mut conversion = Self::default();
        let mut table = toml::Table::new();
        let mut set = |key: &str, value: Option<toml::Value>| {
            table.extend(value.map(|value| (key.into(), value)))
        };
        set("url", settings.url.clone().map(Into::into));
        set("clusters", Some("all".into()));
        set("read_only", is_read_only.then_some(true.into()));
        if let Some(token) = &settings.inline_token {
            set(
                "token_file",
                Some(conversion.keep_secret("token", token.read()?)),
            );
        }
        set(
            "gpu_map",
            (!settings.gpu_patterns.is_empty()).then(|| GPU_MAP_FILE.into()),
        );
        // The adapter's pattern may match anywhere in a name, and the caret marks ours as one.
        set(
            "ignore_hosts",
            settings
                .ignore
                .hosts()
                .pattern
                .as_ref()
                .map(|pattern| format!("^.*({pattern})").into()),
        );
        let nats = &settings.nats;
        if nats.is_on() {
            set("nats_url", Some(nats.addresses().into()));
            set("nats_subject", Some(nats.subject.clone().into()));
            set("nats_user", nats.user.clone().map(Into::into));
            for (key, secret) in [
                ("nats_password_file", &nats.password),
                ("nats_credentials_file", &nats.credentials),
                ("nats_nkey_file", &nats.nkey_seed),
            ] {
                let path = secret.as_ref().map(|secret| match secret {
                    Secret::Inline(password) => {
                        conversion.keep_secret("nats-password", password.clone())
                    }
                    Secret::File(path) => path.display().to_string().into(),
                });
                set(key, path);
            }
        }
        let heading = "# The configuration of slurm-sync, converted from that of cc-slurm-adapter.";
        conversion
            .files
            .push(NewFile::open(SETTINGS_FILE, format!("{heading}\n{table}")));
        conversion.name_the_rest(settings);
        Ok(conversion)
    }

    /// Returns the file's name, as a setting has it.
    fn keep_secret(&mut self, name: &'static str, secret: String) -> toml::Value {
        self.files.push(NewFile {
            name,
            content: secret + "\n",
            is_secret: true,
        });
        name.into()
    }

    fn name_the_rest(&mut self, settings: &Settings) {
        let mut leave = |key: &str, why: &str| self.not_carried_over.insert(key.into(), why.into());
        for key in &settings.unused_keys {
            leave(
                key,
                why_it_is_left(key).unwrap_or("slurm-sync has no such setting"),
            );
        }
        for key in settings.fingerprint.keys() {
            if let Some(why) = why_it_is_left(key) {
                leave(key, why);
            }
        }
        if settings.nats.is_the_only_way {
            leave(
                "ccRestSubmitJobs",
                "jobs go by NATS whenever the server has no REST route for them",
            );
        }
    }
}
