//! Reading, replacing and watching files.

use std::{
    fs::{OpenOptions, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    fcntl::OFlag,
    sys::{
        inotify::{AddWatchFlags, InitFlags, Inotify},
        statvfs::{FsFlags, statvfs},
    },
    unistd::{AccessFlags, access},
};
use tempfile::NamedTempFile;

use super::{process, text};

/// A regular file of at most `limit` bytes, as text whose lines end in LF.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let read = || {
        // Opening a named pipe must not wait for its writer.
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(OFlag::O_NONBLOCK.bits())
            .open(path)?;
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        // What it holds decides, because the files in /sys and /proc claim any size.
        let mut bytes = Vec::new();
        file.take(limit + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= limit,
            "it is larger than the limit of {limit} bytes"
        );
        let content = io::read_to_string(text::decoder(&bytes[..]))?;
        Ok(content.replace("\r\n", "\n").replace('\r', "\n"))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// A reader sees the old content or the new, never a part.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let directory = std::path::absolute(path)?.with_file_name("");
    // Without the random name, so that a lasting fault always has the same message.
    let mut draft = NamedTempFile::new_in(directory).map_err(|cause| cause.kind())?;
    draft
        .as_file()
        .set_permissions(Permissions::from_mode(mode))?;
    draft.as_file_mut().write_all(content)?;
    draft.persist(path)?;
    Ok(())
}

pub fn may_write(path: &Path) -> bool {
    access(path, AccessFlags::W_OK).is_ok()
}

/// The directory, or before it is created the one that it will be in.
pub fn nearest_existing(directory: &Path) -> &Path {
    directory
        .ancestors()
        .find(|path| path.exists())
        .unwrap_or(Path::new("."))
}

/// The bytes that a user may still write to the file system of `path`; 0 if it is read-only.
pub fn free_bytes(path: &Path) -> io::Result<u64> {
    let disk = statvfs(path)?;
    if disk.flags().contains(FsFlags::ST_RDONLY) {
        return Ok(0);
    }
    Ok(disk.blocks_available() * disk.fragment_size())
}

/// Tells when a file in a directory has been written and closed.
pub struct DirectoryWatch(Inotify);

impl DirectoryWatch {
    pub fn new(directory: &Path) -> io::Result<Self> {
        let events = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        events.add_watch(directory, AddWatchFlags::IN_CLOSE_WRITE)?;
        Ok(Self(events))
    }

    pub fn wait(&self, patience: Duration) {
        if process::is_readable(&self.0, patience) {
            while self.0.read_events().is_ok() {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn reads_files_as_editors_save_them() {
        let file = NamedTempFile::new().unwrap();
        let utf16: Vec<u8> = "\u{feff}é\r\nb"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for bytes in ["é\nb".into(), "\u{feff}é\r\nb".into(), "é\rb".into(), utf16] {
            fs::write(&file, bytes).unwrap();
            assert_eq!(read_text(file.path(), 99).unwrap(), "é\nb");
        }
    }

    #[test]
    fn reads_the_kernels_files_whatever_size_they_claim() {
        for file in [
            "/sys/devices/system/cpu/possible",
            "/proc/self/oom_score_adj",
        ] {
            let text = read_text(Path::new(file), 100).unwrap();
            assert!(text.ends_with('\n'), "{file}: {text}");
        }
    }

    #[test]
    fn refuses_what_is_no_small_file() {
        let error = format!("{:#}", read_text(Path::new("/dev/zero"), 10).unwrap_err());
        assert_eq!(error, "cannot read /dev/zero: it is not a regular file");
        assert!(
            format!("{:#}", read_text(Path::new("Cargo.toml"), 10).unwrap_err())
                .contains("limit of 10")
        );
    }

    #[test]
    fn replacing_a_file_leaves_its_neighbours_alone() {
        let directory = tempfile::tempdir().unwrap();
        let [file, neighbour] = ["map.json", "map.new"].map(|name| directory.path().join(name));
        fs::write(&neighbour, "mine").unwrap();
        for content in ["old", "new"] {
            replace(&file, content.as_bytes(), 0o644).unwrap();
        }
        assert_eq!(fs::read_to_string(&file).unwrap(), "new");
        assert_eq!(
            fs::metadata(&file).unwrap().permissions().mode() & 0o777,
            0o644
        );
        assert_eq!(fs::read_to_string(&neighbour).unwrap(), "mine");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
    }
}
