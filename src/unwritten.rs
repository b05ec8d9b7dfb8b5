//! The facts on their way to the spool. They wait here while the disk takes nothing.

use std::{
    io, mem,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use base::{
    model::Fact,
    spool::{format, writer::Writer},
    sys::{time, users},
};

use crate::host;

const MAX_BYTES: usize = 16 << 20;
/// The replay of the queue's log yields many facts, which are written together.
const REPLAY_PORTION: usize = 64 << 10;
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Disk {
    Works,
    FailedAt(Instant),
}

pub struct Unwritten {
    lines: Vec<u8>,
    /// Facts that found no room.
    dropped: u64,
    disk: Disk,
    writer: Writer,
    state_dir: PathBuf,
    /// The user whose files ours are.
    uid: u32,
}

impl Unwritten {
    pub fn new(state_dir: &Path, source: &str, uid: u32) -> Self {
        let writer = Writer::new(state_dir, source, time::now());
        let prepared = users::with_files_of(uid, || writer.prepare());
        let mut unwritten = Self {
            lines: Vec::new(),
            dropped: 0,
            disk: Disk::Works,
            writer,
            state_dir: state_dir.into(),
            uid,
        };
        unwritten.note(prepared);
        unwritten
    }

    pub fn add(&mut self, fact: &Fact) {
        if self.lines.len() < MAX_BYTES {
            format::encode(fact, &mut self.lines);
        } else {
            self.dropped += 1;
        }
        if self.lines.len() > REPLAY_PORTION && self.may_try() {
            self.write();
        }
    }

    pub fn write_all(&mut self) {
        if !self.lines.is_empty() && self.may_try() {
            self.write();
        }
        if self.lines.is_empty() {
            // A replay or an outage has made it large.
            self.lines.shrink_to_fit();
        }
    }

    pub fn write_at_shutdown(&mut self) {
        if !self.lines.is_empty() {
            self.write();
        }
    }

    fn may_try(&self) -> bool {
        match self.disk {
            Disk::Works => true,
            Disk::FailedAt(time) => time.elapsed() > RETRY_AFTER,
        }
    }

    fn write(&mut self) {
        let written = users::with_files_of(self.uid, || self.writer.append(&mut self.lines));
        self.note(written);
    }

    fn note(&mut self, written: io::Result<()>) {
        match (&written, self.disk) {
            // By number, because looking up a name can wait on LDAP.
            (Err(cause), Disk::Works) => host::log(&format!(
                "CCSYNC_STATE_DIR: uid {} cannot write to {}: {cause}; records wait in memory",
                self.uid,
                self.state_dir.display()
            )),
            (Ok(()), Disk::FailedAt(_)) => {
                let dropped = mem::take(&mut self.dropped);
                host::log(&format!(
                    "the spool can be written again; {dropped} records are left to reconciliation"
                ));
            }
            _ => {}
        }
        self.disk = match written {
            Ok(()) => Disk::Works,
            Err(_) => Disk::FailedAt(Instant::now()),
        };
    }
}
