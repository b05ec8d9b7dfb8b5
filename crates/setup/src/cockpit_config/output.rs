//! Puts a file on the disk, and keeps a copy of the one that it replaces.

use std::{
    fs, io,
    os::unix::fs::{MetadataExt, chown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use base::sys::files;
use serde::Serialize;

pub struct Draft {
    pub path: PathBuf,
    pub content: String,
    /// Without any, the file is left alone.
    pub changes: Vec<String>,
    pub is_secret: bool,
}

#[derive(Serialize)]
pub struct Written {
    pub path: PathBuf,
    pub changes: Vec<String>,
    /// Where the old file is.
    pub copy: Option<PathBuf>,
}

/// No copy is ever replaced, so the first one remains the site's original.
fn free_name_for_copy(path: &Path) -> PathBuf {
    let mut number = 1;
    loop {
        let mut name = path.as_os_str().to_owned();
        name.push(format!(".old{number}"));
        if fs::symlink_metadata(&name).is_err() {
            return name.into();
        }
        number += 1;
    }
}

impl Draft {
    fn create(&self) -> io::Result<()> {
        fs::create_dir_all(self.path.with_file_name(""))?;
        let mode = if self.is_secret { 0o600 } else { 0o644 };
        files::replace(&self.path, self.content.as_bytes(), mode)
    }

    /// A link stays a link, and the file stays readable for the service that owns it.
    fn replace(&self) -> io::Result<PathBuf> {
        let target = fs::canonicalize(&self.path)?;
        let about = fs::metadata(&target)?;
        let copy = free_name_for_copy(&self.path);
        // The old file may have a token that the new one has not.
        files::replace(&copy, &fs::read(&target)?, 0o600)?;
        let allowed = if self.is_secret { 0o660 } else { 0o666 };
        files::replace(&target, self.content.as_bytes(), about.mode() & allowed)?;
        if let Err(cause) = chown(&target, Some(about.uid()), Some(about.gid())) {
            log::warn!(
                "{} has another owner than before: {cause}",
                target.display()
            );
        }
        Ok(copy)
    }

    pub fn write(self) -> Result<Written> {
        let copy = if self.changes.is_empty() {
            Ok(None)
        } else if self.path.exists() {
            self.replace().map(Some)
        } else {
            self.create().map(|()| None)
        };
        Ok(Written {
            copy: copy.with_context(|| format!("cannot write {}", self.path.display()))?,
            path: self.path,
            changes: self.changes,
        })
    }
}
