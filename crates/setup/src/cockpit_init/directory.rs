//! The server's directory, which only the server's user may read.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{PermissionsExt, lchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use base::sys::{files, state_dir};
use nix::unistd::{User, getegid, geteuid};

const LARGEST_FILE: u64 = 16 << 20;
/// What a directory may hold and still be new: the program, and the mark of a file system's root.
const HARMLESS: [&str; 2] = ["cc-backend", "lost+found"];

pub fn read(server: &Path, name: &str) -> Result<String> {
    files::read_text(&server.join(name), LARGEST_FILE)
}

pub fn write(server: &Path, name: &str, content: &str) -> Result<()> {
    let path = server.join(name);
    state_dir::create_directory(&path.with_file_name(""))
        .and_then(|()| files::replace(&path, content.as_bytes(), 0o600))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Its entries, apart from the harmless ones.
pub fn contents(server: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(server)? {
        let entry = entry?;
        if !HARMLESS.iter().any(|name| entry.file_name() == *name) {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}

pub fn close_to_others(server: &Path) -> io::Result<()> {
    fs::set_permissions(server, Permissions::from_mode(0o700))
}

/// Until `hand_over`, nobody else can read the keys or put a link in our way.
pub fn take_over(server: &Path) -> io::Result<()> {
    lchown(server, Some(geteuid().as_raw()), Some(getegid().as_raw()))?;
    close_to_others(server)
}

fn hand_over_entry(path: &Path, user: &User) -> io::Result<()> {
    let is_directory = path.symlink_metadata()?.is_dir();
    if is_directory {
        for entry in fs::read_dir(path)? {
            hand_over_entry(&entry?.path(), user)?;
        }
    }
    fs::set_permissions(
        path,
        Permissions::from_mode(if is_directory { 0o700 } else { 0o600 }),
    )?;
    lchown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
}

/// The directory itself goes last.
pub fn hand_over(server: &Path, user: &User) -> io::Result<()> {
    for path in contents(server)? {
        hand_over_entry(&path, user)?;
    }
    lchown(server, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
}

/// For a directory that was new, so that a second try finds it new again.
pub fn empty(server: &Path) -> io::Result<()> {
    for path in contents(server)? {
        if path.is_dir() {
            fs::remove_dir_all(path)?;
        } else {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
