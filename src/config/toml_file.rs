//! The configuration of `slurm-sync`: its flags, and a TOML file or cc-slurm-adapter's JSON.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::{Spanned, Value};

use crate::{
    cockpit::{
        ServerSettings, {self},
    },
    config::{
        Token, adapter,
        settings::{
            Settings, {self},
        },
    },
    model::Origin,
    slurm::{
        field::{Field, SITE_FIELDS},
        record::Rules,
    },
    sys::{files, text},
};

pub const DEFAULT_FILE: &str = "/etc/ccsync/slurm-sync.toml";
const DEFAULT_STATE_DIR: &str = "/var/lib/ccsync";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Details {
    /// JSON where Slurm has it.
    Auto,
    Text,
}

#[derive(Clone, Debug)]
pub struct Config {
    /// Without its server, until `with_server`.
    pub settings: Settings,
    pub url: Option<String>,
    pub token: Option<Token>,
    pub cluster: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub timeout: Duration,
    pub interval: Duration,
    pub details: Details,
    /// Bytes. 0 switches job scripts off.
    pub script_limit: usize,
    pub rules: Rules,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            settings: Settings::new(Origin::Slurm, DEFAULT_STATE_DIR.into()),
            url: None,
            token: None,
            cluster: None,
            ca_file: None,
            timeout: cockpit::DEFAULT_TIMEOUT,
            interval: Duration::from_secs(5),
            details: Details::Auto,
            script_limit: 64 << 10,
            rules: Rules::default(),
        }
    }
}

const KEYS: [&str; 25] = [
    "url",
    "token_file",
    "cluster",
    "ca_file",
    "timeout",
    "gpu_map",
    "topology",
    "state_dir",
    "interval",
    "details",
    "slurm_bin_dir",
    "command_timeout",
    "job_script",
    "job_script_limit",
    "default_project",
    "ignore_hosts",
    "ignore_partitions",
    "ignore_projects",
    "metadata_fields",
    "tag_fields",
    "tag_runs",
    "keep_days",
    "reconcile_interval",
    "node_state_interval",
    "metrics_file",
];

pub fn poll_interval(text: &str) -> Result<Duration> {
    let seconds = text
        .trim()
        .parse()
        .ok()
        .filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).with_context(|| {
        format!(
            "{} is not a number of seconds from 0.1 to 3600",
            text::excerpt(text)
        )
    })
}

/// Any value as text, so that `5` and `"5"`, or a list and `"a, b"`, mean the same.
fn written(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Array(items) => Ok(items
            .iter()
            .map(written)
            .collect::<Result<Vec<_>>>()?
            .join(",")),
        Value::Table(_) => bail!("this file has no sections"),
        other => Ok(other.to_string()),
    }
}

fn site_fields(list: &str) -> Result<Vec<(&'static str, Field)>> {
    let known = |name: &str| {
        SITE_FIELDS
            .into_iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(name))
    };
    text::items(list)
        .map(|name| {
            known(name).with_context(|| {
                format!(
                    "{name:?} is none of {}",
                    SITE_FIELDS.map(|(name, _)| name).join(", ")
                )
            })
        })
        .collect()
}

impl Config {
    /// Without `path`, the default file is read if it is there.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let default =
            Some(Path::new(DEFAULT_FILE)).filter(|file| file.try_exists().unwrap_or(true));
        let Some(path) = path.or(default) else {
            return Ok(Self::default());
        };
        let content = files::read_text(path, 1 << 20)?;
        let directory = std::path::absolute(path)?.with_file_name("");
        let config = if content.trim_start().starts_with('{') {
            adapter::parse(&content).map(|(config, unused)| {
                unused
                    .iter()
                    .for_each(|key| log::warn!("{}: the key {key} is not used", path.display()));
                config
            })
        } else {
            Self::parse(&content, &directory)
        };
        let mut config = config.with_context(|| path.display().to_string())?;
        config.settings.fingerprint = crc32fast::hash(content.as_bytes());
        Ok(config)
    }

    /// Relative paths start at `directory`.
    fn parse(content: &str, directory: &Path) -> Result<Self> {
        let line = |at: usize| text::cut(content, at).matches('\n').count() + 1;
        // The parser's own message quotes the line, which may hold a token.
        let entries: BTreeMap<Spanned<String>, Value> =
            toml::from_str(content).map_err(|cause| {
                anyhow!(
                    "line {}: {}",
                    line(cause.span().map_or(0, |span| span.start)),
                    cause.message().trim()
                )
            })?;
        let (mut config, mut scripts, mut seen) = (Self::default(), true, Vec::new());
        for (key, value) in &entries {
            let name = key.get_ref().trim().to_lowercase().replace('-', "_");
            let mut set = || {
                if !KEYS.contains(&name.as_str()) {
                    let suggestion = text::nearest(&name, KEYS)
                        .or(KEYS.into_iter().find(|key| key.starts_with(&name)));
                    bail!(
                        "unknown key{}",
                        suggestion
                            .map(|key| format!("; did you mean {key}?"))
                            .unwrap_or_default()
                    );
                }
                ensure!(!seen.contains(&name), "it is set twice");
                match (name.as_str(), written(value)?.as_str()) {
                    (_, "") => Ok(()),
                    ("job_script", value) => settings::truth(value).map(|wanted| scripts = wanted),
                    (name, value) => config.set(name, value, directory),
                }
            };
            set().with_context(|| format!("line {}: {}", line(key.span().start), key.get_ref()))?;
            seen.push(name);
        }
        Ok(Self {
            script_limit: if scripts { config.script_limit } else { 0 },
            ..config
        })
    }

    fn set(&mut self, key: &str, value: &str, directory: &Path) -> Result<()> {
        let (settings, path) = (&mut self.settings, || directory.join(value));
        match key {
            "url" => self.url = Some(cockpit::base_url(value)?),
            "token_file" => self.token = Some(Token::File(path())),
            "cluster" => self.cluster = Some(value.into()),
            "ca_file" => self.ca_file = Some(path()),
            "timeout" => self.timeout = settings::timeout(value)?,
            "topology" => settings.topology = Some(path()),
            "interval" => self.interval = poll_interval(value)?,
            "details" if value.eq_ignore_ascii_case("auto") => self.details = Details::Auto,
            "details" if value.eq_ignore_ascii_case("text") => self.details = Details::Text,
            "details" => bail!("{} is neither auto nor text", text::excerpt(value)),
            "slurm_bin_dir" => settings.tools.directory = Some(path()),
            "command_timeout" => settings.tools.timeout = settings::timeout(value)?,
            "job_script_limit" => self.script_limit = settings::whole(value, 0, 4 << 20)? as usize,
            "default_project" => self.rules.default_project = value.into(),
            "ignore_partitions" => {
                settings.ignore.partitions = text::items(value).map(str::to_owned).collect()
            }
            "metadata_fields" => self.rules.meta = site_fields(value)?,
            "tag_fields" => self.rules.tags = site_fields(value)?,
            _ => settings.set(key, value, |_| Ok(path()))?,
        }
        Ok(())
    }

    /// Puts the server's settings together. `slurm_cluster` gives the name if none is configured.
    pub fn with_server(
        mut self,
        slurm_cluster: impl FnOnce(&Settings) -> Result<String>,
    ) -> Result<Self> {
        let Some(url) = self.url.clone() else {
            return Ok(self);
        };
        let token = self
            .token
            .clone()
            .context("a URL is set but no token: set token_file, or give --token-file")?;
        let cluster = self
            .cluster
            .clone()
            .map_or_else(|| slurm_cluster(&self.settings), Ok)?;
        self.settings.server = Some(ServerSettings {
            url,
            cluster,
            token,
            ca_file: self.ca_file.clone(),
            timeout: self.timeout,
        });
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = include_str!("../../packaging/slurm-sync.toml");

    fn parse(content: &str) -> Result<Config> {
        Config::parse(content, Path::new("/etc/x"))
    }

    #[test]
    fn the_example_shows_every_key() {
        let lines = Vec::from_iter(
            EXAMPLE
                .lines()
                .filter_map(|line| line.strip_prefix('#'))
                .filter(|line| !line.starts_with(' ') && !line.is_empty()),
        );
        assert_eq!(
            Vec::from_iter(lines.iter().map(|line| line.split(' ').next().unwrap())),
            KEYS
        );
        assert_eq!(
            parse(&lines.join("\n")).unwrap().interval,
            Config::default().interval
        );
    }

    #[test]
    fn takes_values_as_people_write_them() {
        let config = parse("URL = ' http://cc.test/ '\ngpu-map = 'm.json'\ninterval = '2'\nignore_hosts = ['N[1-2]', 'x']\njob_script = 'No'").unwrap();
        assert_eq!(
            (
                config.url.unwrap(),
                config.interval.as_secs(),
                config.script_limit
            ),
            ("http://cc.test".into(), 2, 0)
        );
        assert_eq!(
            (
                config.settings.gpu_map.unwrap(),
                config.settings.ignore.hosts.len()
            ),
            ("/etc/x/m.json".into(), 3)
        );
    }

    #[test]
    fn names_line_key_and_cause() {
        for (content, message) in [
            (
                "\nintervall = 5",
                "line 2: intervall: unknown key; did you mean interval?",
            ),
            (
                "token = 'secret'",
                "line 1: token: unknown key; did you mean token_file?",
            ),
            (
                "interval = 0",
                "line 1: interval: \"0\" is not a number of seconds",
            ),
            ("\n\nurl = secret", "line 3: "),
            ("url = 'http://a'\nURL = 'http://b'", "it is set twice"),
            ("tag_fields = ['environment']", "is none of qos, wckey"),
        ] {
            let error = format!("{:#}", parse(content).unwrap_err());
            assert!(
                error.contains(message) && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
