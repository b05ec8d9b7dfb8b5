//! The side of `slurm-sync`.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
};

use base::sys::files;
use serde_json::de::StrRead;

use super::{DIRECTORY, EXTENSION, Heading, MAX_NOTE};
use crate::{
    Job, State,
    parse::{json, text},
};

/// Its name may go to a later note.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct NoteFile {
    path: PathBuf,
    inode: u64,
}

#[derive(Clone)]
pub struct Note {
    pub file: NoteFile,
    pub job: u32,
    /// There is more than one if the owner has forged a record in Slurm's text.
    pub readings: Vec<Job>,
    /// A later note shows that the controller has forgotten this start in a crash.
    pub is_superseded: bool,
}

impl Note {
    fn read(file: NoteFile, cluster: &str) -> Option<Self> {
        let content = files::read_text(&file.path, MAX_NOTE).ok()?;
        let (heading, record) = content.split_once('\n')?;
        let heading: Heading = serde_json::from_str(heading).ok()?;
        let readings = match json::jobs(StrRead::new(record)) {
            Ok(jobs) => jobs,
            // The parser has no use for the nodes of a job that is still waiting.
            Err(_) => text::readings(&record.replace("JobState=CONFIGURING", "JobState=RUNNING"))
                .collect(),
        };
        let as_started = |job| Job {
            state: State::Running,
            user: heading.user.clone(),
            ..job
        };
        let is_it =
            |job: &Job| job.id == heading.job && job.has_run() && heading.cluster == cluster;
        Some(Self {
            file,
            job: heading.job,
            readings: readings.into_iter().map(as_started).filter(is_it).collect(),
            is_superseded: false,
        })
    }

    pub fn only_reading(&self) -> Option<&Job> {
        self.readings.first().filter(|_| self.readings.len() == 1)
    }

    /// The hook runs once for each allocation, and only a requeue should lead to another.
    pub fn supersedes(&self, earlier: &Self) -> bool {
        match (self.only_reading(), earlier.only_reading()) {
            (Some(this), Some(that)) => this.restarts == that.restarts && this.start > that.start,
            _ => false,
        }
    }

    /// Slurm moves the start on while nodes boot, and resets the submit time at a requeue.
    pub fn is_of(&self, run: &Job) -> bool {
        self.readings.iter().any(|noted| {
            noted.start == run.start
                || (!self.is_superseded
                    && noted.restarts == run.restarts
                    && run.resizes == 0
                    && (run.submit..run.start).contains(&noted.start))
        })
    }
}

pub struct Folder {
    directory: PathBuf,
    known: HashSet<NoteFile>,
}

impl Folder {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            directory: state_dir.join(DIRECTORY),
            known: HashSet::new(),
        }
    }

    /// Most sites have no hook, and so no directory.
    pub fn read_new(&mut self, cluster: &str) -> Vec<Note> {
        let mut notes = Vec::new();
        for entry in fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten()
        {
            let (path, inode) = (entry.path(), entry.ino());
            let file = NoteFile { path, inode };
            if file.path.extension() == Some(EXTENSION.as_ref()) && !self.known.contains(&file) {
                notes.extend(Note::read(file, cluster));
            }
        }
        let files = notes.iter().map(|note| note.file.clone());
        self.known.extend(files);
        notes
    }

    pub fn delete(&mut self, Note { file, .. }: &Note) {
        if fs::metadata(&file.path).is_ok_and(|about| about.ino() == file.inode) {
            let _ = fs::remove_file(&file.path);
        }
        self.known.remove(file);
    }
}
