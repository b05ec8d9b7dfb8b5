//! Keeps the courier running, though the schedd gives a plugin no timer.
//!
//! The plugin starts a keeper, and the keeper a worker. The keeper replaces a dead worker, an
//! orphaned worker turns into the keeper, and if both die the plugin notices at its next callback.

use std::{
    env,
    fs::File,
    io::{
        PipeReader, Write, {self},
    },
    os::{
        fd::AsFd,
        unix::{fs::FileExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{
    config::knobs::Knobs,
    plugin::ffi,
    sys::{command, process},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A process that lived this long was not in a crash loop.
const STEADY: Duration = Duration::from_secs(3);

/// What the courier reads from its standard input, so that no token is in a command line.
#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub knobs: Knobs,
    pub schedd: u32,
    pub uid: u32,
}

impl Brief {
    pub fn receive() -> Result<Self> {
        // By position, because keeper and worker share the one open file.
        let read = || -> Result<Self> {
            let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
            let mut json = vec![0; file.metadata()?.len() as usize];
            file.read_exact_at(&mut json, 0)?;
            Ok(serde_json::from_slice(&json)?)
        };
        read()
            .ok()
            .context("this command is for the schedd plugin to start")
    }
}

fn pause_after(lifetime: Duration, last_pause: Duration) -> Duration {
    if lifetime >= STEADY {
        FIRST_PAUSE
    } else {
        (last_pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE)
    }
}

/// The plugin's side.
pub struct Starter {
    program: Option<PathBuf>,
    brief: Brief,
    /// The standard output of keeper and worker. It ends when both have.
    lifeline: Option<(PipeReader, Instant)>,
    next_look: Instant,
    pause: Duration,
    complained: bool,
}

impl Starter {
    pub fn new(program: Option<PathBuf>, knobs: Knobs, uid: u32) -> Self {
        let brief = Brief {
            knobs,
            schedd: std::process::id(),
            uid,
        };
        Self {
            program,
            brief,
            lifeline: None,
            next_look: Instant::now(),
            pause: Duration::ZERO,
            complained: false,
        }
    }

    pub fn keep_running(&mut self) {
        let now = Instant::now();
        if now < self.next_look {
            return;
        }
        self.next_look = now + FIRST_PAUSE;
        if self
            .lifeline
            .as_ref()
            .is_some_and(|(pipe, _)| !process::is_readable(pipe, Duration::ZERO))
        {
            return;
        }
        let lifetime = self.lifeline.take().map(|(_, started)| now - started);
        if lifetime.is_some() {
            ffi::log("the courier has ended, and is started again");
        }
        self.pause = pause_after(
            lifetime.unwrap_or_default().saturating_sub(self.pause),
            self.pause,
        );
        self.next_look = now + self.pause;
        match self.spawn() {
            Ok(pipe) => (self.lifeline, self.complained) = (Some((pipe, now)), false),
            Err(cause) if !self.complained => {
                ffi::log(&format!(
                    "CCSYNC_PROGRAM: {cause:#}; runs wait in the spool"
                ));
                self.complained = true;
            }
            Err(_) => {}
        }
    }

    fn spawn(&self) -> Result<PipeReader> {
        let program = match &self.program {
            Some(program) => program.clone(),
            None => {
                program_near(&ffi::library_path().context("the plugin cannot find its own file")?)?
            }
        };
        let mut brief = process::memory_file()?;
        brief.write_all(&serde_json::to_vec(&self.brief)?)?;
        let (lifeline, output) = io::pipe()?;
        // This is posix_spawn, which does not copy the schedd's memory. The schedd reaps the child.
        Command::new(&program)
            .arg("courier")
            .env_clear()
            .envs(command::environment())
            .stdin(brief)
            .stdout(output)
            .stderr(Stdio::null())
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        Ok(lifeline)
    }
}

/// `ccsync` beside the library, or in the `bin` of its prefix.
fn program_near(library: &Path) -> Result<PathBuf> {
    let library = library
        .canonicalize()
        .with_context(|| format!("cannot find {}", library.display()))?;
    let in_prefix = library
        .ancestors()
        .skip(2)
        .take(3)
        .map(|prefix| prefix.join("bin/ccsync"));
    let mut places = [library.with_file_name("ccsync")]
        .into_iter()
        .chain(in_prefix);
    places.find(|path| path.is_file()).with_context(|| {
        format!(
            "there is no ccsync beside {} or in the bin of its prefix",
            library.display()
        )
    })
}

/// By name, not through /proc, so that it still works after an upgrade has replaced the file.
fn own_command() -> Command {
    let mut command = Command::new(env::args_os().next().unwrap_or_default());
    command.arg("courier");
    command
}

/// The keeper's whole life.
pub fn keep_worker(schedd: u32) {
    // A signal to all processes of this name is to end the worker only. We end with the schedd.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGTERM, std::sync::Arc::default());
    let mut pause = Duration::ZERO;
    while process::exists(schedd) {
        let started = Instant::now();
        match own_command()
            .arg("--worker")
            .arg(std::process::id().to_string())
            .status()
        {
            Ok(status) if !process::exists(schedd) => {
                return log::info!("the schedd has ended, and so has the courier ({status})");
            }
            Ok(status) => log::warn!("the courier has ended ({status}), and is started again"),
            Err(cause) => log::error!("cannot start the courier: {cause}"),
        }
        pause = pause_after(started.elapsed(), pause);
        for _ in (0..pause.as_secs()).take_while(|_| process::exists(schedd)) {
            thread::sleep(Duration::from_secs(1));
        }
    }
}

/// Returns only if it fails.
pub fn become_keeper() -> io::Error {
    own_command().exec()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_crash_loop_backs_off() {
        let pauses = std::iter::successors(Some(Duration::ZERO), |&pause| {
            Some(pause_after(Duration::ZERO, pause))
        });
        assert_eq!(
            pauses
                .skip(1)
                .take(8)
                .map(|pause| pause.as_secs())
                .collect::<Vec<_>>(),
            [1, 2, 4, 8, 16, 32, 60, 60]
        );
        assert_eq!(pause_after(STEADY, LONGEST_PAUSE), FIRST_PAUSE);
    }

    #[test]
    fn finds_the_program_in_each_layout() {
        for (library, program) in [
            ("a/libccsync.so", "a/ccsync"),
            ("lib/libccsync.so", "bin/ccsync"),
            ("lib/ccsync/libccsync.so", "bin/ccsync"),
        ] {
            let directory = tempfile::tempdir().unwrap();
            let [library, program] =
                [library, program].map(|file| directory.path().canonicalize().unwrap().join(file));
            for file in [&library, &program] {
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                fs::write(file, "").unwrap();
            }
            assert_eq!(program_near(&library).unwrap(), program);
        }
    }
}
