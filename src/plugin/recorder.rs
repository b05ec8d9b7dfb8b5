//! What lives inside the schedd: the tracker, the spool's writer and the courier's starter.
//!
//! There is no thread, socket, lock wait, `fsync` or SQLite here; see `docs/architecture.md`.

use std::{
    io,
    path::PathBuf,
    time::{Duration, Instant},
};

use crate::{
    config::knobs::{Config, KNOBS, Knobs, PLACES},
    htcondor::{
        ad::Attr,
        supervisor::Starter,
        tracker::{Event, Key, Tracker},
    },
    plugin::ffi,
    spool,
    sys::{time, users},
};

/// While the disk takes nothing, facts wait in memory up to this many bytes.
const MAX_UNWRITTEN: usize = 16 << 20;
const REPLAY_PORTION: usize = 64 << 10;
const RETRY_WRITE_AFTER: Duration = Duration::from_secs(1);

pub struct Plugin {
    tracker: Tracker,
    writer: spool::Writer,
    state_dir: PathBuf,
    /// The user whose files ours are.
    uid: u32,
    courier: Option<Starter>,
    live: bool,
    unwritten: Vec<u8>,
    dropped: u64,
    write_failed_at: Option<Instant>,
}

impl Plugin {
    pub fn start() -> Self {
        let set = |name: &&str| Some((name.to_string(), ffi::param(name)?));
        let knobs: Knobs = KNOBS.iter().chain(&PLACES).filter_map(set).collect();
        let config = Config::read(&knobs);
        let state_dir = config.settings.state_dir.clone();
        let uid = match users::effective_uid() {
            users::ROOT => users::controlling_uid(&state_dir),
            uid => uid,
        };
        let file_problems =
            users::with_files_of(uid, || Ok(config.file_problems())).unwrap_or_default();
        config
            .problems
            .iter()
            .chain(&file_problems)
            .for_each(|problem| ffi::log(problem));

        let writer = spool::Writer::new(&state_dir, time::now());
        let prepared = users::with_files_of(uid, || writer.prepare());
        let mut plugin = Self {
            tracker: Tracker::new(config.rules),
            writer,
            state_dir,
            uid,
            courier: config
                .submit_id_is_valid
                .then(|| Starter::new(config.program, knobs, uid)),
            live: false,
            unwritten: Vec::new(),
            dropped: 0,
            write_failed_at: None,
        };
        plugin.note_write(prepared);
        ffi::log(&format!(
            "version {} keeps its state in {}",
            env!("CARGO_PKG_VERSION"),
            plugin.state_dir.display()
        ));
        plugin
    }

    pub fn attribute(&self, name: &[u8]) -> Option<Attr> {
        self.tracker.attribute(name)
    }

    pub fn handle_ad<'a>(
        &mut self,
        key: &[u8],
        event: impl FnOnce(Key) -> Event<'a>,
    ) -> Option<()> {
        Key::parse(key).map(|key| self.handle(event(key)))
    }

    pub fn handle(&mut self, event: Event) {
        self.live |= matches!(event, Event::Live);
        for fact in self.tracker.handle(event, time::now()) {
            if self.unwritten.len() < MAX_UNWRITTEN {
                spool::encode(&fact, &mut self.unwritten);
            } else {
                self.dropped += 1;
            }
            if self.unwritten.len() > REPLAY_PORTION {
                self.write_unless_failing();
            }
        }
        if self.live && !self.unwritten.is_empty() {
            self.write_unless_failing();
        }
        if let (Event::Live | Event::End, true, Some(courier)) =
            (event, self.live, &mut self.courier)
        {
            courier.keep_running();
        }
    }

    pub fn shut_down(&mut self) {
        if !self.unwritten.is_empty() {
            self.write();
        }
    }

    fn write_unless_failing(&mut self) {
        if self
            .write_failed_at
            .is_none_or(|failed_at| failed_at.elapsed() > RETRY_WRITE_AFTER)
        {
            self.write();
        }
    }

    fn write(&mut self) {
        let written = users::with_files_of(self.uid, || self.writer.append(&mut self.unwritten));
        if self.live && written.is_ok() {
            // A replay or an outage has made it large.
            self.unwritten.shrink_to_fit();
        }
        self.note_write(written);
    }

    fn note_write(&mut self, result: io::Result<()>) {
        match (&result, self.write_failed_at) {
            (Err(cause), None) => ffi::log(&format!(
                "CCSYNC_STATE_DIR: {} cannot write to {}: {cause}; records wait in memory",
                users::name_of(self.uid),
                self.state_dir.display()
            )),
            (Ok(()), Some(_)) => {
                ffi::log(&format!(
                    "the spool can be written again; {} records are left to reconciliation",
                    self.dropped
                ));
                self.dropped = 0;
            }
            _ => {}
        }
        self.write_failed_at = result.is_err().then(Instant::now);
    }
}
