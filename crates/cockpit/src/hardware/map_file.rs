//! The GPU map's file, which may change or break while the service runs.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use base::sys::files;

use super::gpu_map::GpuMap;

/// Changes whenever the file does.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    length: u64,
    changed: (i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let about = fs::metadata(path).ok()?;
        Some(Self {
            inode: about.ino(),
            length: about.len(),
            changed: (about.ctime(), about.ctime_nsec()),
        })
    }
}

#[derive(Default)]
pub struct MapFile {
    path: PathBuf,
    stamp: Option<Stamp>,
    last_good: GpuMap,
    problem: Option<String>,
    /// Where the last good map is kept, for a start with a broken one.
    copy: Option<PathBuf>,
}

impl MapFile {
    pub fn open(path: PathBuf) -> Self {
        let mut file = Self {
            path,
            ..Self::default()
        };
        file.reload();
        file
    }

    pub fn open_with_copy(path: PathBuf, copy: PathBuf) -> Self {
        let last_good = GpuMap::read(&copy).unwrap_or_default();
        let mut file = Self {
            path,
            last_good,
            copy: Some(copy),
            ..Self::default()
        };
        file.reload();
        file
    }

    pub fn map(&self) -> &GpuMap {
        &self.last_good
    }

    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    /// Whether there is a new map.
    pub fn reload(&mut self) -> bool {
        let stamp = Stamp::of(&self.path);
        if stamp.is_some() && stamp == self.stamp {
            return false;
        }
        self.stamp = stamp;
        match GpuMap::read(&self.path) {
            Ok(map) => {
                self.last_good = map;
                self.problem = None;
                if let Some(copy) = &self.copy {
                    // The copy is a spare. Delivery must not depend on it.
                    let _ = fs::read(&self.path)
                        .and_then(|content| files::replace(copy, &content, 0o600));
                }
            }
            Err(cause) => self.problem = Some(format!("{cause:#}")),
        }
        self.problem.is_none()
    }
}
