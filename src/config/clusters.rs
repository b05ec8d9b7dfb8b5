//! The Slurm clusters that one `slurm-sync` serves, and the settings that are each one's own.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::{Settings, toml_file, value::Value};
use crate::sys::text::excerpt;

/// The table in `slurm-sync.toml` that has a section for each cluster.
pub const TABLE: &str = "per_cluster";
const KEYS_FOR_ALL: [&str; 3] = ["clusters", "state_dir", "metrics_file"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clusters {
    /// The one that answers Slurm's commands on this machine.
    Own,
    Listed(Vec<String>),
    /// Those of slurmdbd.
    All,
}

impl Clusters {
    pub fn named(names: &[String]) -> Result<Self> {
        let mut names = names
            .iter()
            .map(|written| name(written))
            .collect::<Result<Vec<_>>>()?;
        names.sort();
        names.dedup();
        if names == ["all"] {
            return Ok(Self::All);
        }
        ensure!(
            !names.iter().any(|name| name == "all"),
            "\"all\" must stand alone"
        );
        Ok(Self::Listed(names))
    }
}

/// In lower case, as Slurm has it. It becomes the name of a directory.
pub fn name(written: &str) -> Result<String> {
    let name = written.trim().to_lowercase();
    let is_plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    ensure!(
        is_plain && name.starts_with(char::is_alphanumeric),
        "{} is no name of a cluster",
        excerpt(written)
    );
    Ok(name)
}

#[derive(Clone, Debug, Default)]
pub struct Sections {
    by_cluster: BTreeMap<String, BTreeMap<String, Value>>,
    /// Where a relative path starts.
    directory: PathBuf,
}

impl Sections {
    /// `general` are the settings from the top of the file.
    pub(super) fn read(table: &Value, general: &Settings, directory: &Path) -> Result<Self> {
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
            let cluster = name(written)?;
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
            let key = toml_file::plain_key(written);
            ensure!(
                !KEYS_FOR_ALL.contains(&key.as_str()),
                "{}: it is for all clusters, so move it above the first section",
                place()
            );
            toml_file::set(settings, &key, value, &self.directory).with_context(place)?;
        }
        Ok(())
    }

    pub fn clusters(&self) -> impl Iterator<Item = &String> {
        self.by_cluster.keys()
    }

    pub fn has_key(&self, cluster: &str, key: &str) -> bool {
        let mut keys = self
            .by_cluster
            .get(cluster)
            .into_iter()
            .flat_map(BTreeMap::keys);
        keys.any(|written| toml_file::plain_key(written) == key)
    }
}
