//! Converts the configuration of cc-slurm-adapter to ours.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::chown,
    path::{Path, PathBuf},
};

use anyhow::Context;
use base::{
    config::{
        Settings,
        conversion::{Conversion, GPU_MAP_FILE, NewFile, SETTINGS_FILE},
        file,
    },
    exit::{Exit, OrExit, Result},
    sys::files,
};
use nix::unistd::User;
use serde::Serialize;

/// As the unit of slurm-sync has it.
const SERVICE_USER: &str = "slurm";

/// `ccsync migrate --help` describes them.
pub struct Options {
    pub output: PathBuf,
    pub read_only: bool,
    pub force: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Migration {
    pub files: Vec<PathBuf>,
    /// By the adapter's key, the reason.
    pub not_carried_over: BTreeMap<String, String>,
}

/// The adapter has patterns, and the map names hosts.
fn gpu_map(
    settings: &Settings,
    hosts: Vec<String>,
    not_carried_over: &mut BTreeMap<String, String>,
) -> Result<NewFile> {
    let mut map: BTreeMap<String, BTreeMap<usize, &String>> = BTreeMap::new();
    for host in hosts {
        let mut patterns = settings.gpu_patterns.iter();
        if let Some((_, ids)) = patterns.find(|(pattern, _)| pattern.is_match(&host)) {
            map.insert(host, ids.iter().enumerate().collect());
        }
    }
    for (pattern, _) in &settings.gpu_patterns {
        if !map.keys().any(|host| pattern.is_match(host)) {
            not_carried_over.insert(
                format!("gpuPciAddrs {pattern}"),
                "no node of Slurm matches it".into(),
            );
        }
    }
    let content = serde_json::to_string_pretty(&map).map_err(std::io::Error::from)?;
    Ok(NewFile::open(GPU_MAP_FILE, content + "\n"))
}

/// The package installs settings that name no server.
fn is_in_use(path: &Path, new: &NewFile) -> bool {
    match fs::read_to_string(path) {
        Err(_) => path.exists(),
        Ok(old) if old == new.content || old.trim().is_empty() => false,
        Ok(_) if new.name == SETTINGS_FILE => {
            !file::load(Some(path)).is_ok_and(|old| old.fingerprint.is_empty())
        }
        Ok(_) => true,
    }
}

fn write(path: &Path, new: &NewFile) -> std::io::Result<()> {
    files::replace(
        path,
        new.content.as_bytes(),
        if new.is_secret { 0o640 } else { 0o644 },
    )?;
    if let (true, Ok(Some(user))) = (new.is_secret, User::from_name(SERVICE_USER))
        && chown(path, None, Some(user.gid.as_raw())).is_err()
    {
        log::warn!("let the group {SERVICE_USER} read {}", path.display());
    }
    Ok(())
}

/// `ask_for_hosts` is called only if the adapter has GPU addresses.
pub fn run(
    source: &Path,
    options: &Options,
    ask_for_hosts: impl FnOnce(&Settings) -> Result<Vec<String>>,
) -> Result<Migration> {
    let settings = file::load(Some(source)).or_exit(Exit::NoInput)?;
    if !settings.slurm.is_from_the_adapter {
        return Err(Exit::BadData.saying(format!(
            "{} is not the JSON of cc-slurm-adapter",
            source.display()
        )));
    }
    let Conversion {
        mut files,
        mut not_carried_over,
    } = Conversion::new(&settings, options.read_only).or_exit(Exit::BadData)?;
    if !settings.gpu_patterns.is_empty() {
        files.insert(
            0,
            gpu_map(&settings, ask_for_hosts(&settings)?, &mut not_carried_over)?,
        );
    }
    let paths = Vec::from_iter(files.iter().map(|new| options.output.join(new.name)));
    if let Some((path, _)) = paths
        .iter()
        .zip(&files)
        .find(|(path, new)| !options.force && is_in_use(path, new))
    {
        return Err(Exit::Config.saying(format!(
            "{} is in use, so nothing was written; --force replaces it",
            path.display()
        )));
    }
    for (path, new) in paths.iter().zip(&files) {
        fs::create_dir_all(&options.output)
            .and_then(|()| write(path, new))
            .with_context(|| format!("cannot write {}", path.display()))
            .or_exit(Exit::Io)?;
    }
    Ok(Migration {
        files: paths,
        not_carried_over,
    })
}
