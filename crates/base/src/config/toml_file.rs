//! Reads the settings from `slurm-sync.toml`.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::Spanned;

use super::{
    Settings,
    clusters::{self, Clusters, Sections, TABLE},
    schema::{self, Form},
    value::Value,
};
use crate::sys::text;

const KEYS_FOR_ALL: [&str; 3] = ["clusters", "state_dir", "metrics_file"];

fn unknown_key(key: &str) -> anyhow::Error {
    let longer = || schema::names(Form::Key).find(|known| known.starts_with(key));
    match text::nearest(key, schema::names(Form::Key)).or_else(longer) {
        Some(known) => anyhow!("unknown key; did you mean {known}?"),
        None => anyhow!("unknown key"),
    }
}

pub fn plain_key(written: &str) -> String {
    written.trim().to_lowercase().replace('-', "_")
}

pub fn set(settings: &mut Settings, key: &str, value: &Value, directory: &Path) -> Result<()> {
    let setting = schema::find(Form::Key, key).ok_or_else(|| unknown_key(key))?;
    setting.set(Form::Key, settings, value, Some(directory))
}

/// Relative paths start at `directory`.
pub fn read(settings: &mut Settings, content: &str, directory: &Path) -> Result<()> {
    let line_at = |offset: usize| text::cut(content, offset).matches('\n').count() + 1;
    // The parser's own message quotes the line, which may hold a token.
    let entries: BTreeMap<Spanned<String>, Value> = toml::from_str(content).map_err(|cause| {
        let offset = cause.span().map_or(0, |span| span.start);
        let hint = text::hint_for_line(content, line_at(offset));
        anyhow!("line {}: {}{hint}", line_at(offset), cause.message().trim())
    })?;
    let mut seen = HashSet::new();
    let mut sections = None;
    for (written, value) in &entries {
        let key = plain_key(written.get_ref());
        if key == TABLE {
            sections = Some(value);
            continue;
        }
        let place = || {
            format!(
                "line {}: {}",
                line_at(written.span().start),
                written.get_ref()
            )
        };
        ensure!(seen.insert(key.clone()), "{}: it is set twice", place());
        set(settings, &key, value, directory).with_context(place)?;
    }
    if let Some(table) = sections {
        settings.slurm.sections = Sections::read(table, settings, directory)?;
    }
    Ok(())
}

impl Sections {
    /// `general` are the settings from the top of the file.
    fn read(table: &Value, general: &Settings, directory: &Path) -> Result<Self> {
        let Value::Table(table) = table else {
            bail!("write [{TABLE}.NAME] above the keys of a cluster");
        };
        let mut sections = Self {
            by_cluster: BTreeMap::new(),
            directory: directory.into(),
        };
        for (written, section) in table {
            let Value::Table(keys) = section else {
                bail!("{written} must be below [{TABLE}.NAME]");
            };
            let cluster = clusters::name(written)?;
            let is_served = match &general.slurm.clusters {
                Clusters::Own => false,
                Clusters::Listed(names) => names.contains(&cluster),
                Clusters::All => true,
            };
            ensure!(
                is_served,
                "[{TABLE}.{written}] is for a cluster that the key clusters does not name"
            );
            sections.by_cluster.insert(cluster.clone(), keys.clone());
            sections.apply(&cluster, &mut general.clone())?;
        }
        Ok(sections)
    }

    pub fn apply(&self, cluster: &str, settings: &mut Settings) -> Result<()> {
        for (written, value) in self.by_cluster.get(cluster).into_iter().flatten() {
            let place = || format!("[{TABLE}.{cluster}] {written}");
            let key = plain_key(written);
            ensure!(
                !KEYS_FOR_ALL.contains(&key.as_str()),
                "{}: it is for all clusters, so move it above the first section",
                place()
            );
            set(settings, &key, value, &self.directory).with_context(place)?;
        }
        Ok(())
    }

    pub fn has_key(&self, cluster: &str, key: &str) -> bool {
        let mut keys = self
            .by_cluster
            .get(cluster)
            .into_iter()
            .flat_map(BTreeMap::keys);
        keys.any(|written| plain_key(written) == key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::file;

    const EXAMPLE: &str = include_str!("../../../../packaging/slurm-sync.toml");

    fn parse(content: &str) -> Result<Settings> {
        let mut settings = file::defaults();
        read(&mut settings, content, Path::new("/etc/x"))?;
        Ok(settings)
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
            Vec::from_iter(schema::names(Form::Key))
        );
        assert_eq!(
            parse(&lines.join("\n")).unwrap().slurm.poll_interval(),
            file::defaults().slurm.poll_interval()
        );
    }

    #[test]
    fn takes_values_as_people_write_them() {
        let config = parse("URL = ' http://cc.test/ '\ngpu-map = 'm.json'\ninterval = '2'\nignore_hosts = ['N[1-2]', 'x']\njob_script = 'No'").unwrap();
        assert_eq!(
            (
                config.url.unwrap(),
                config.slurm.poll_interval().as_secs(),
                config.sends_scripts
            ),
            ("http://cc.test".into(), 2, false)
        );
        assert_eq!(
            (config.gpu_map.unwrap(), config.ignore.covers_host("n2")),
            ("/etc/x/m.json".into(), true)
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
            ("clusters = 'a'\n[per_cluster.b]", "does not name"),
            ("clusters = ['../x']", "not a cluster name"),
            (
                "clusters = 'all'\n[per_cluster.b]\ngpumap = 'x'",
                "[per_cluster.b] gpumap: unknown key; did you mean gpu_map?",
            ),
            (
                "clusters = 'all'\n[per_cluster.b]\nstate_dir = 'x'",
                "is for all clusters",
            ),
            ("[cluster.b]", "[per_cluster.NAME]"),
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
