//! The four programs. `cli` has their flags and prints their reports, and `commands` has what each command does.
//!
//! Flags, prompts, progress and printing are in no other crate.
#![forbid(unsafe_code)]

mod cli;
mod commands;
#[cfg(test)]
use cockpit::testing;

use std::process::ExitCode;

pub fn ccsync_main() -> ExitCode {
    cli::run(cli::ccsync::main)
}

pub fn ccsync_affinity_main() -> ExitCode {
    cli::affinity::main()
}

pub fn slurm_sync_main() -> ExitCode {
    cli::run(cli::slurm_sync::main)
}

pub fn slurm_sync_prolog_main() -> ExitCode {
    cli::prolog::main()
}
