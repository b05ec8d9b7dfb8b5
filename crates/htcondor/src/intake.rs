//! Feeds the service with the facts that the plugin has put into the spool.

use std::{path::PathBuf, thread, time::Duration};

use base::{
    config::Settings,
    spool::reader::Reader,
    sys::{command::Tools, files::DirectoryWatch, state_dir, text::counted},
};
use ledger::scheduler::{Intake, Result, RunRecorder};

use crate::supplement::Supplement;

/// How soon we notice that the schedd has ended, and delete a spool file that has gone quiet.
const TICK: Duration = Duration::from_secs(1);

/// In seconds. In a longer pause the schedd may have run without the plugin, or another ledger may have had the spool.
const LONGEST_SURE_PAUSE: i64 = 30;

pub struct SpoolIntake {
    state_dir: PathBuf,
    reader: Reader,
    supplement: Supplement,
    watch: Option<DirectoryWatch>,
    has_failed: bool,
}

impl SpoolIntake {
    pub fn new(settings: &Settings, tools: Tools, reader: Reader) -> Self {
        let state_dir = &settings.state_dir;
        let spool = state_dir.join(state_dir::SPOOL);
        let watch = state_dir::create_directory(&spool).and_then(|()| DirectoryWatch::new(&spool));
        if let Err(cause) = &watch {
            log::warn!("cannot watch {}, so it is polled: {cause}", spool.display());
        }
        Self {
            state_dir: state_dir.into(),
            reader,
            supplement: Supplement::new(settings, tools),
            watch: watch.ok(),
            has_failed: false,
        }
    }

    fn read(&mut self, recorder: &mut RunRecorder) -> Result<()> {
        self.reader.take_in(|facts| {
            log::debug!("poll: the spool has {}", counted(facts.len(), "new fact"));
            self.supplement.record(facts, recorder)
        })?;
        self.supplement.complete_held_runs(recorder)?;
        // A disk that is full for the plugin leaves us nothing to fail on, but costs facts all the same.
        state_dir::check_room(&self.state_dir)?;
        Ok(recorder
            .ledger
            .note_feed((recorder.clock)(), LONGEST_SURE_PAUSE)?)
    }
}

impl Intake for SpoolIntake {
    fn take_in(&mut self, recorder: &mut RunRecorder) -> Result<()> {
        let taken = self.read(recorder);
        self.has_failed = taken.is_err();
        taken
    }

    fn wait(&mut self, _: &dyn Fn() -> bool) {
        match &self.watch {
            Some(watch) if !self.has_failed => watch.wait(TICK),
            _ => thread::sleep(TICK),
        }
    }

    /// The schedd's last words.
    fn finish(&mut self, recorder: &mut RunRecorder) -> Result<()> {
        self.read(recorder)
    }
}
