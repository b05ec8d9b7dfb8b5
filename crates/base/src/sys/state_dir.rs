//! The state directory: what is in it, who may use it, and who is using it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};

use super::{files, users};

pub const LEDGER: &str = "ledger.sqlite";
pub const SPOOL: &str = "spool";
pub const DAMAGED_LINES: &str = "spool.damaged";
pub const LAST_GPU_MAP: &str = "gpu-map.last-good.json";
/// Shows that there has been a ledger, should that be deleted.
pub const LEDGER_MARK: &str = "ledger.created";
/// Has a state directory for each further Slurm cluster.
pub const CLUSTERS: &str = "clusters";
const LOCK: &str = "lock";
/// What the service must be able to write. SQLite makes two more files beside the ledger.
pub const FILES: [&str; 6] = [
    LEDGER,
    "ledger.sqlite-wal",
    "ledger.sqlite-shm",
    SPOOL,
    DAMAGED_LINES,
    LOCK,
];

pub fn create_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens for appending. It follows no link, and does not wait for the reader of a named pipe.
pub fn private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits())
        .open(path)
}

/// The user whose files those in the directory are: ourselves, unless we are root.
pub fn user_of(directory: &Path) -> u32 {
    match users::effective_uid() {
        users::ROOT => users::controlling_uid(directory),
        uid => uid,
    }
}

/// If we are root, becomes the user who controls the directory, so that no link of theirs can
/// lead root anywhere and no file of root's gets in their way.
pub fn become_its_user(directory: &Path) -> Result<()> {
    let uid = user_of(directory);
    users::give_up_root(uid)
        .with_context(|| format!("cannot become the user {}", users::name_of(uid)))
}

/// The right to deliver from a directory, held until the file is dropped. `None` if it is taken.
pub fn lock(directory: &Path) -> Result<Option<File>> {
    let unusable = || format!("cannot use the state directory {}", directory.display());
    create_directory(directory).with_context(unusable)?;
    let file = private_file(&directory.join(LOCK)).with_context(unusable)?;
    // `is_locked` holds the lock for an instant.
    for _ in 0..5 {
        match file.try_lock() {
            Ok(()) => {
                // The signature is that of the holder before.
                let _ = file.set_len(0);
                return Ok(Some(file));
            }
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }
    }
    Ok(None)
}

/// Gives way to another service at once, and waits for a command. A command does not sign the
/// lock, and holds it for one request or one second.
pub fn lock_for_service(directory: &Path) -> Result<Option<File>> {
    const PATIENCE: Duration = Duration::from_secs(120);
    let began = Instant::now();
    let mut was_signed = false;
    while began.elapsed() < PATIENCE {
        if let Some(file) = lock(directory)? {
            return Ok(Some(file));
        }
        // Twice, because a command takes an instant to remove the last signature.
        let is_signed = directory
            .join(LOCK)
            .metadata()
            .is_ok_and(|about| about.len() > 0);
        if is_signed && was_signed {
            break;
        }
        was_signed = is_signed;
    }
    Ok(None)
}

/// The state directories of further Slurm clusters below this one.
pub fn of_further_clusters(directory: &Path) -> Vec<PathBuf> {
    let Ok(entries) = directory.join(CLUSTERS).read_dir() else {
        return Vec::new();
    };
    let paths = entries.flatten().map(|entry| entry.path());
    paths.filter(|path| path.is_dir()).collect()
}

/// The ledgers and spool lines that were set aside. They can have users' scripts.
pub fn damaged_files(directory: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().contains(".damaged") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    paths
}

/// A checksum of each setting that is set, by its name.
pub type Fingerprint = BTreeMap<String, u32>;

/// What a service leaves in the lock that it holds.
#[derive(Serialize, Deserialize)]
pub struct Signature {
    pub process: u32,
    pub version: String,
    pub settings: Fingerprint,
}

impl Signature {
    /// The names of the settings that are different now.
    pub fn changed(&self, now: &Fingerprint) -> Vec<String> {
        let names = BTreeSet::from_iter(self.settings.keys().chain(now.keys()));
        names
            .into_iter()
            .filter(|name| self.settings.get(*name) != now.get(*name))
            .cloned()
            .collect()
    }
}

pub fn sign(mut lock: &File, settings: &Fingerprint) -> io::Result<()> {
    let signature = Signature {
        process: std::process::id(),
        version: crate::VERSION.into(),
        settings: settings.clone(),
    };
    io::Write::write_all(&mut lock, &serde_json::to_vec(&signature)?)
}

/// The names of the settings that the running service has otherwise. Empty if none runs.
pub fn changed_settings(directory: &Path, now: &Fingerprint) -> Vec<String> {
    signature(directory).map_or(Vec::new(), |theirs| theirs.changed(now))
}

/// `None` unless a service holds the lock, and for one of version 0.1.
pub fn signature(directory: &Path) -> Option<Signature> {
    let text = files::read_text(&directory.join(LOCK), 1 << 20).ok()?;
    serde_json::from_str(&text)
        .ok()
        .filter(|_| is_locked(directory))
}

pub fn is_locked(directory: &Path) -> bool {
    File::open(directory.join(LOCK))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

pub fn check_room(directory: &Path) -> Result<()> {
    const NEEDED: u64 = 64 << 10;
    let free = files::free_bytes(directory)
        .with_context(|| format!("cannot use {}", directory.display()))?;
    anyhow::ensure!(
        free >= NEEDED,
        "the disk of {} is full or read-only",
        directory.display()
    );
    Ok(())
}
