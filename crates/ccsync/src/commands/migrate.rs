//! `ccsync migrate`

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::chown,
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::Context;
use base::{
    config::{
        Settings,
        conversion::{Conversion, GPU_MAP_FILE, NewFile, SETTINGS_FILE},
        file,
    },
    exit::{Exit, OrExit, Result},
    sys::{files, text::printable},
};
use nix::unistd::User;
use serde::Serialize;
use slurm::Cluster;

use super::{
    Answer, Report, Text,
    site::{self, Site},
    sites::{Reach, Sites},
};

/// As the unit of slurm-sync has it.
const SERVICE_USER: &str = "slurm";

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The configuration of cc-slurm-adapter
    #[arg(default_value = "/etc/cc-slurm-adapter/config.json")]
    file: PathBuf,
    /// The directory for our configuration, GPU map and token
    #[arg(long, short, value_name = "DIR", default_value = "/etc/ccsync")]
    output: PathBuf,
    /// Begin with a trial: set read_only
    #[arg(long)]
    read_only: bool,
    /// Replace files that are in use
    #[arg(long)]
    force: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Migration {
    files: Vec<PathBuf>,
    /// By the adapter's key, the reason.
    not_carried_over: BTreeMap<String, String>,
}

impl Report for Migration {
    fn write(&self, text: &mut Text) {
        for path in &self.files {
            text.line(format!("Wrote {}.", printable(&path.display().to_string())));
        }
        if !self.not_carried_over.is_empty() {
            text.line("");
            let rows = self.not_carried_over.clone().into_iter();
            text.table(["NOT CARRIED OVER", "WHY"], rows.map(<[String; 2]>::from));
        }
    }
}

/// The adapter has patterns, and the map names hosts, so Slurm is asked for them.
fn gpu_map(
    settings: &Settings,
    arguments: &site::Arguments,
    left: &mut BTreeMap<String, String>,
) -> Result<NewFile> {
    let general = Site {
        scheduler: Rc::new(Cluster::new(settings)),
        settings: settings.clone(),
    };
    let sites = Sites::of(general, arguments, Reach::SlurmdbdToo)?;
    sites.check_all_were_reached()?;
    let mut map: BTreeMap<String, BTreeMap<usize, &String>> = BTreeMap::new();
    for site in &sites.all {
        for machine in site.scheduler.machines()? {
            let mut patterns = settings.gpu_patterns.iter();
            if let Some((_, ids)) = patterns.find(|(pattern, _)| pattern.is_match(&machine.host)) {
                map.insert(machine.host, ids.iter().enumerate().collect());
            }
        }
    }
    for (pattern, _) in &settings.gpu_patterns {
        if !map.keys().any(|host| pattern.is_match(host)) {
            left.insert(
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

pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<Answer<Migration>> {
    let source = site.config.as_ref().unwrap_or(&arguments.file);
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
    } = Conversion::new(&settings, arguments.read_only).or_exit(Exit::BadData)?;
    if !settings.gpu_patterns.is_empty() {
        files.insert(0, gpu_map(&settings, site, &mut not_carried_over)?);
    }
    let paths = Vec::from_iter(files.iter().map(|new| arguments.output.join(new.name)));
    if let Some((path, _)) = paths
        .iter()
        .zip(&files)
        .find(|(path, new)| !arguments.force && is_in_use(path, new))
    {
        return Err(Exit::Config.saying(format!(
            "{} is in use, so nothing was written; --force replaces it",
            path.display()
        )));
    }
    for (path, new) in paths.iter().zip(&files) {
        fs::create_dir_all(&arguments.output)
            .and_then(|()| write(path, new))
            .with_context(|| format!("cannot write {}", path.display()))
            .or_exit(Exit::Io)?;
    }
    Ok(Answer::well(Migration {
        files: paths,
        not_carried_over,
    }))
}
