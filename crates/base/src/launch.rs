//! What the plugin and the courier agree on when one starts the other.

use std::{
    fs::File,
    io::{self, Write},
    os::{fd::AsFd, unix::fs::FileExt},
    time::Duration,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{config::knobs::Knobs, sys::process};

pub const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A process that lived this long was not in a crash loop.
const STEADY: Duration = Duration::from_secs(3);

/// What the courier reads from its standard input, so that no token is in a command line.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    /// That of the plugin, which reads only the knobs that its own version has.
    #[serde(default)]
    pub version: String,
    pub knobs: Knobs,
    /// Its process id.
    pub schedd: u32,
    /// The user to become.
    pub uid: u32,
}

impl Launch {
    pub fn to_file(&self) -> Result<File> {
        let mut file = process::memory_file()?;
        file.write_all(&serde_json::to_vec(self)?)?;
        Ok(file)
    }

    pub fn from_standard_input() -> Result<Self> {
        let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut json = vec![0; file.metadata()?.len() as usize];
        // By position, because supervisor and worker share the one open file.
        file.read_exact_at(&mut json, 0)?;
        Ok(serde_json::from_slice(&json)?)
    }
}

/// The pause before a process that has ended is started again.
pub fn pause_after(lifetime: Duration, last_pause: Duration) -> Duration {
    if lifetime >= STEADY {
        FIRST_PAUSE
    } else {
        (last_pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE)
    }
}

#[cfg(test)]
mod tests {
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
}
