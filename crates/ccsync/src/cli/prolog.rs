//! The `slurm-sync-prolog` program. A hook that fails has its job requeued or killed, and one that
//! hangs holds it for ever. So this one succeeds, and soon, whatever happens.

use std::{env, path::PathBuf, process::ExitCode, sync::mpsc, thread, time::Duration};

use anyhow::Result;
use base::{config::file, sys::logging};
use log::LevelFilter;
use slurm::prolog::writer;

/// It may be asked twice.
const TIME_FOR_SCONTROL: Duration = Duration::from_millis(1100);
/// The rest is for a disk that hangs.
const TIME_IN_ALL: Duration = Duration::from_millis(2500);

fn take_note() -> Result<()> {
    // Slurm passes no arguments. A site's wrapper can name another file.
    let config = env::args_os()
        .skip_while(|word| word != "--config")
        .nth(1)
        .map(PathBuf::from);
    let mut settings = file::load(config.as_deref())?;
    settings.tools.timeout = TIME_FOR_SCONTROL;
    writer::take_note(&settings)
}

pub fn main() -> ExitCode {
    let (done, finished) = mpsc::channel::<()>();
    let _ = thread::Builder::new().spawn(move || {
        logging::to_standard_error(LevelFilter::Error);
        if let Err(cause) = take_note() {
            log::error!("{cause:#}");
        }
        drop(done);
    });
    let _ = finished.recv_timeout(TIME_IN_ALL);
    ExitCode::SUCCESS
}
