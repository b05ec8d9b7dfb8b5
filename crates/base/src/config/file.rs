//! The configuration file of `slurm-sync`, whose content decides which reader it gets.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Settings, adapter, toml_file};
use crate::{model::Origin, sys::files};

pub const DEFAULT_PATH: &str = "/etc/ccsync/slurm-sync.toml";
const MAX_SIZE: u64 = 1 << 20;

pub fn defaults() -> Settings {
    Settings::new(Origin::Slurm, "/var/lib/ccsync".into())
}

/// Without `path`, the default file is read if it is there.
pub fn load(path: Option<&Path>) -> Result<Settings> {
    let default = Path::new(DEFAULT_PATH);
    match path {
        Some(path) => read(path),
        None if matches!(default.try_exists(), Ok(false)) => Ok(defaults()),
        None => read(default),
    }
}

/// Also one with comments in front, so that the error speaks of JSON.
fn is_json(content: &str) -> bool {
    let first = content
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with('#'));
    first.is_some_and(|line| {
        ["{", "//", "/*"]
            .iter()
            .any(|start| line.starts_with(start))
            && content.contains('{')
    })
}

fn read(path: &Path) -> Result<Settings> {
    let content = files::read_text(path, MAX_SIZE)?;
    let name = || path.display().to_string();
    let mut settings = defaults();
    settings.file = path.into();
    if is_json(&content) {
        settings.unused_keys = adapter::read(&mut settings, &content).with_context(name)?;
    } else {
        let directory = std::path::absolute(path)?.with_file_name("");
        toml_file::read(&mut settings, &content, &directory).with_context(name)?;
    }

    Ok(settings)
}
