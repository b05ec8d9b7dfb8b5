//! Keeps the courier running, though the schedd gives a plugin no timer.
//!
//! The courier is two processes. The plugin starts the supervisor, and the supervisor a worker,
//! which runs the service. The supervisor replaces a dead worker, an orphaned worker turns into the
//! supervisor, and if both die the plugin notices at its next callback.

use std::{
    env, io,
    os::unix::process::CommandExt,
    process::Command,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use base::{launch, sys::process};

/// By name, not through /proc, so that it still works after an upgrade has replaced the file.
fn own_command() -> Command {
    let mut command = Command::new(env::args_os().next().unwrap_or_default());
    command.arg("courier");
    command
}

/// The supervisor's whole life.
pub fn supervise(schedd: u32) {
    // A signal to all processes of this name is to end the worker only. We end with the schedd.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGTERM, Arc::default());
    let mut pause = Duration::ZERO;
    while process::exists(schedd) {
        let started = Instant::now();
        let worker = own_command()
            .arg("--worker")
            .arg(std::process::id().to_string())
            .status();

        match worker {
            Ok(status) if !process::exists(schedd) => {
                log::info!("the schedd has ended, and so has the courier ({status})")
            }
            Ok(status) => log::warn!("the courier has ended ({status}), and is started again"),
            Err(cause) => log::error!("cannot start the courier: {cause}"),
        }
        pause = launch::pause_after(started.elapsed(), pause);
        let next_start = Instant::now() + pause;
        while Instant::now() < next_start && process::exists(schedd) {
            thread::sleep(Duration::from_secs(1));
        }
    }
}

/// Returns only if it fails.
pub fn become_supervisor() -> io::Error {
    own_command().exec()
}
