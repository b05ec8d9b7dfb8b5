//! The courier's side of the spool.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};

use super::format::{decode, extension_for};
use crate::{model::Fact, sys::state_dir};

#[derive(Debug)]
pub enum ReadError<E> {
    Unreadable(anyhow::Error),
    /// The facts stay in the spool.
    NotStored(E),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Changes nothing.
    Look,
    /// Deletes files and sets damaged lines aside. Only the holder of the state directory's lock may.
    Consume,
}

pub struct Reader {
    state_dir: PathBuf,
    /// How far each file is in the ledger. A restart forgets it, and states the facts again.
    offsets: HashMap<PathBuf, u64>,
    access: Access,
    /// Those of our schedd's files. The files that 0.1 has left have none.
    extensions: Vec<String>,
}

pub(super) fn files(state_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(state_dir.join(state_dir::SPOOL)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let is_file = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_file());
    let mut paths: Vec<PathBuf> = entries
        .flatten()
        .filter(is_file)
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    Ok(paths)
}

impl Reader {
    pub fn new<'a>(
        state_dir: &Path,
        sources: impl IntoIterator<Item = &'a str>,
        access: Access,
    ) -> Self {
        Self {
            state_dir: state_dir.into(),
            offsets: HashMap::new(),
            access,
            extensions: sources.into_iter().map(extension_for).collect(),
        }
    }

    fn is_ours(&self, path: &Path) -> bool {
        path.extension().is_none_or(|extension| {
            self.extensions
                .iter()
                .any(|ours| extension == ours.as_str())
        })
    }

    /// Hands all new facts to `store`, and deletes the files that had none. A file that fails
    /// blocks no other.
    pub fn take_in<E>(
        &mut self,
        mut store: impl FnMut(Vec<Fact>) -> Result<(), E>,
    ) -> Result<(), ReadError<E>> {
        let paths = files(&self.state_dir)
            .context("cannot list the spool")
            .map_err(ReadError::Unreadable)?;
        let mut outcome = Ok(());
        for path in paths {
            if self.is_ours(&path) {
                outcome = outcome.and(self.take_file(&path, &mut store));
            } else if self.access == Access::Consume {
                let extension = path.extension().unwrap_or_default().display();
                outcome = outcome.and(Err(ReadError::Unreadable(anyhow!("another schedd writes to {}; give it a CCSYNC_STATE_DIR of its own, and move the files spool/*.{extension} there", self.state_dir.display()))));
            }
        }
        outcome
    }

    fn take_file<E>(
        &mut self,
        path: &Path,
        store: &mut impl FnMut(Vec<Fact>) -> Result<(), E>,
    ) -> Result<(), ReadError<E>> {
        let unreadable = |cause: io::Error| {
            ReadError::Unreadable(anyhow!(
                "cannot read {} into the ledger: {cause}",
                path.display()
            ))
        };
        let Some(portion) = self.next_portion(path).map_err(unreadable)? else {
            return Ok(());
        };
        let mut facts = Vec::new();
        let mut damaged = Vec::new();
        for line in portion
            .lines
            .split(|&byte| byte == b'\n')
            .filter(|line| !line.is_empty())
        {
            match decode(line) {
                Ok(fact) => facts.push(fact),
                Err(cause) => damaged.push((line, cause)),
            }
        }
        if !facts.is_empty() {
            store(facts).map_err(ReadError::NotStored)?;
        }
        if self.access == Access::Consume {
            for (line, cause) in damaged {
                self.set_aside(path, line, &cause).map_err(unreadable)?;
            }
        }
        match portion.rest {
            Rest::From(offset) => self.offsets.insert(path.into(), offset),
            Rest::Nothing { .. } => {
                fs::remove_file(path).map_err(unreadable)?;
                self.offsets.remove(path)
            }
        };
        Ok(())
    }

    fn next_portion(&self, path: &Path) -> io::Result<Option<Portion>> {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let offset = self.offsets.get(path).copied().unwrap_or(0);
        let mut lines = Vec::new();
        file.seek(SeekFrom::Start(offset))?;
        file.read_to_end(&mut lines)?;
        if let Some(end) = memchr::memrchr(b'\n', &lines) {
            lines.truncate(end);
            return Ok(Some(Portion {
                lines,
                rest: Rest::From(offset + end as u64 + 1),
            }));
        }
        // While we hold the lock nobody is writing, so an unfinished line will stay that way.
        let is_finished = self.access == Access::Consume
            && file.try_lock().is_ok()
            && file.metadata()?.len() <= offset + lines.len() as u64;
        if !is_finished {
            return Ok(None);
        }
        Ok(Some(Portion {
            lines,
            rest: Rest::Nothing { _lock: file },
        }))
    }

    fn set_aside(&self, path: &Path, line: &[u8], cause: &anyhow::Error) -> io::Result<()> {
        let aside = self.state_dir.join(state_dir::DAMAGED_LINES);
        state_dir::private_file(&aside)?.write_all(&[line, b"\n"].concat())?;
        log::warn!(
            "a line of {} is kept aside in {}: {cause}",
            path.display(),
            aside.display()
        );
        Ok(())
    }
}

/// What is new in one file.
struct Portion {
    lines: Vec<u8>,
    rest: Rest,
}

enum Rest {
    /// More may be appended at this offset.
    From(u64),
    /// The file is used up, and stays locked until it is deleted.
    Nothing { _lock: File },
}
