//! `ccsync backup`

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use base::{
    exit::{Exit, Result},
    sys::{state_dir, users},
};
use serde::Serialize;
use tempfile::NamedTempFile;

use super::{
    Answer, Report, Text,
    site::{self, Site},
    sites::{Reach, Sites},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The copy, which only you can read
    file: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    yes: bool,
}

#[derive(Serialize)]
pub struct Backup {
    file: PathBuf,
    bytes: u64,
}

impl Report for Backup {
    fn write(&self, text: &mut Text) {
        let megabytes = self.bytes as f64 / 1e6;
        text.line(format!(
            "Wrote {} ({megabytes:.1} MB). It has users' scripts, so keep it private.",
            self.file.display()
        ));
    }
}

fn only_site(arguments: &site::Arguments) -> Result<Site> {
    let mut sites = Sites::of(Site::read(arguments)?, arguments, Reach::Ledgers)?;
    if sites.all.len() > 1 {
        return Err(
            Exit::Usage.saying("each cluster has a ledger of its own; choose one with --cluster")
        );
    }
    Ok(sites.all.swap_remove(0))
}

fn directory_of(file: &Path) -> io::Result<PathBuf> {
    Ok(std::path::absolute(file)?.with_file_name(""))
}

fn check_target(site: &Site, arguments: &Arguments) -> Result<()> {
    let name = arguments.file.display();
    let directory = directory_of(&arguments.file)?;
    if !directory.is_dir() {
        return Err(Exit::Io.saying(format!(
            "cannot write {name}: the directory {} does not exist",
            directory.display()
        )));
    }
    let Ok(target) = fs::metadata(&arguments.file) else {
        return Ok(());
    };
    let is_the_target = |own: &str| {
        fs::metadata(site.settings.state_dir.join(own))
            .is_ok_and(|own| (own.dev(), own.ino()) == (target.dev(), target.ino()))
    };
    if state_dir::FILES.into_iter().any(is_the_target) {
        return Err(Exit::Usage.saying(format!(
            "{name} is a file of the service itself; choose another name"
        )));
    }
    if !target.is_file() {
        return Err(Exit::Usage.saying(format!(
            "{name} is not a regular file; give the name of the copy"
        )));
    }
    if !arguments.yes {
        return Err(Exit::Usage.saying(format!("{name} exists; add --yes to replace it")));
    }
    Ok(())
}

/// A temporary file has mode 0600 from its creation on, and the rename shows the copy only when it is whole.
fn draft_beside(file: &Path) -> io::Result<NamedTempFile> {
    let directory = directory_of(file)?;
    Ok(
        NamedTempFile::with_prefix_in(".ccsync-backup-", directory)
            .map_err(|cause| cause.kind())?,
    )
}

/// Root stays root, so that it can write where the service's user cannot.
pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<Answer<Backup>> {
    let site = only_site(site)?;
    check_target(&site, arguments)?;
    let cannot_write = |cause: io::Error| {
        Exit::Io.saying(format!(
            "cannot write {}: {cause}",
            arguments.file.display()
        ))
    };
    let owner = state_dir::user_of(&site.settings.state_dir);
    let ledger = users::with_files_of(owner, || Ok(site.ledger()))??;
    let draft = draft_beside(&arguments.file).map_err(cannot_write)?;
    let copied = ledger.copy_to(draft.path());
    users::with_files_of(owner, || {
        drop(ledger);
        Ok(())
    })?;
    copied?;
    draft.as_file().sync_all().map_err(cannot_write)?;
    let copy = draft
        .persist(&arguments.file)
        .map_err(|cause| cannot_write(cause.error))?;
    Ok(Answer::well(Backup {
        file: arguments.file.clone(),
        bytes: copy.metadata()?.len(),
    }))
}
