//! The Slurm clusters that one `slurm-sync` serves, and the settings that are each one's own.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, ensure};

use super::value::Value;
use crate::sys::text::excerpt;

/// The table in `slurm-sync.toml` that has a section for each cluster.
pub const TABLE: &str = "per_cluster";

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
        "{} is not a cluster name",
        excerpt(written)
    );
    Ok(name)
}

#[derive(Clone, Debug, Default)]
pub struct Sections {
    pub(super) by_cluster: BTreeMap<String, BTreeMap<String, Value>>,
    /// Where a relative path starts.
    pub(super) directory: PathBuf,
}

impl Sections {
    pub fn clusters(&self) -> impl Iterator<Item = &String> {
        self.by_cluster.keys()
    }
}
