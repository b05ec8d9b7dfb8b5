//! The plugin's side of the spool.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::format::extension_for;
use crate::sys::state_dir;

/// The reader takes in one file at a time, so this bounds its memory.
const FULL: u64 = 1 << 20;

pub struct Writer {
    directory: PathBuf,
    /// Makes file names that sort by age, and that no earlier schedd has used.
    prefix: String,
    extension: String,
    number: u32,
}

impl Writer {
    pub fn new(state_dir: &Path, source: &str, now: i64) -> Self {
        Self {
            directory: state_dir.join(state_dir::SPOOL),
            prefix: format!("{now}-{}", std::process::id()),
            extension: extension_for(source),
            number: 0,
        }
    }

    pub fn prepare(&self) -> io::Result<()> {
        state_dir::create_directory(&self.directory)
    }

    /// Removes from `lines` what was written. The rest is whole lines, to be offered again.
    pub fn append(&mut self, lines: &mut Vec<u8>) -> io::Result<()> {
        while !lines.is_empty() {
            let (mut file, length) = self.open()?;
            let beyond = lines
                .iter()
                .skip(FULL as usize)
                .position(|&byte| byte == b'\n');
            let portion = beyond.map_or(lines.len(), |beyond| FULL as usize + beyond + 1);
            if let Err(error) = file.write_all(&lines[..portion]) {
                // Keep the whole lines, which the courier may have read, and cut off the torn one.
                let written = file
                    .metadata()
                    .map_or(0, |about| about.len().saturating_sub(length))
                    as usize;
                let whole =
                    memchr::memrchr(b'\n', &lines[..written.min(portion)]).map_or(0, |end| end + 1);
                if file.set_len(length + whole as u64).is_err() {
                    self.number += 1;
                }
                lines.drain(..whole);
                return Err(error);
            }
            lines.drain(..portion);
        }
        Ok(())
    }

    fn open(&mut self) -> io::Result<(File, u64)> {
        for _ in 0..3 {
            let path = self.directory.join(format!(
                "{}-{:08}.{}",
                self.prefix, self.number, self.extension
            ));
            let file = state_dir::private_file(&path)
                .or_else(|_| self.prepare().and_then(|()| state_dir::private_file(&path)))?;
            if file.try_lock().is_ok() {
                let about = file.metadata()?;
                if about.nlink() > 0 && about.len() < FULL {
                    return Ok((file, about.len()));
                }
            }
            self.number += 1;
        }
        Err(io::Error::other("no spool file can be locked"))
    }
}
