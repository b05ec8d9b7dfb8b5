//! Starts the courier, and starts it again if both of its processes have died.

use std::{
    io::{self, PipeReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use base::{
    launch::{self, FIRST_PAUSE, Launch},
    sys::{command, process},
};

use crate::host;

enum Courier {
    NotStarted,
    Started {
        /// The standard output of supervisor and worker. It ends when both have.
        lifeline: PipeReader,
        at: Instant,
    },
    /// The log has had the reason.
    CannotStart,
}

pub struct Starter {
    program: Option<PathBuf>,
    launch: Launch,
    courier: Courier,
    next_look: Instant,
    pause: Duration,
}

impl Starter {
    pub fn new(program: Option<PathBuf>, launch: Launch) -> Self {
        Self {
            program,
            launch,
            courier: Courier::NotStarted,
            next_look: Instant::now(),
            pause: Duration::ZERO,
        }
    }

    pub fn keep_running(&mut self) {
        let now = Instant::now();
        if now < self.next_look {
            return;
        }
        let lifetime = match &self.courier {
            Courier::Started { lifeline, .. }
                if !process::is_readable(lifeline, Duration::ZERO) =>
            {
                self.next_look = now + FIRST_PAUSE;
                return;
            }
            Courier::Started { at, .. } => {
                host::log("the courier has ended, and is started again");
                // We have not looked during the pause, so it may have died at once.
                (now - *at).saturating_sub(self.pause)
            }
            Courier::NotStarted | Courier::CannotStart => Duration::ZERO,
        };
        self.pause = launch::pause_after(lifetime, self.pause);
        self.next_look = now + self.pause;
        self.courier = match self.spawn() {
            Ok(lifeline) => Courier::Started { lifeline, at: now },
            Err(cause) => {
                if !matches!(self.courier, Courier::CannotStart) {
                    host::log(&format!(
                        "CCSYNC_PROGRAM: {cause:#}; runs wait in the spool"
                    ));
                }
                Courier::CannotStart
            }
        };
    }

    fn spawn(&self) -> Result<PipeReader> {
        let program = match &self.program {
            Some(program) => program.clone(),
            None => {
                program_near(&host::library_path().context("the plugin cannot find its own file")?)?
            }
        };
        let (lifeline, output) = io::pipe()?;
        // This is posix_spawn, which does not copy the schedd's memory. The schedd reaps the child.
        Command::new(&program)
            .arg("courier")
            .env_clear()
            .envs(command::environment())
            .stdin(self.launch.to_file()?)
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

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
