//! The programs: their flags, and the one renderer of what commands report.

pub mod affinity;
pub mod ccsync;
pub mod prolog;
pub mod slurm_sync;
mod verbosity;

use std::process::ExitCode;

use base::exit::{Abort, Exit, Result};

/// Parses the command line, runs `main` and reports how it went.
pub fn run<Arguments: clap::Parser>(main: impl FnOnce(Arguments) -> Result<()>) -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(help) => {
            let _ = help.print();
            return ExitCode::from(if help.use_stderr() {
                Exit::Usage as u8
            } else {
                0
            });
        }
    };
    match main(arguments) {
        Ok(()) | Err(Abort::OutputClosed) => ExitCode::SUCCESS,
        Err(Abort::Exit(code, message)) => {
            log::error!("{message}");
            ExitCode::from(code as u8)
        }
    }
}
