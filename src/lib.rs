//! Records every run of every HTCondor and Slurm job in ClusterCockpit.
//!
//! The interface is the plugin and the programs; `docs/architecture.md` is the map of the code.
#![deny(unsafe_code)]

mod cli;
mod cockpit;
mod commands;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod hardware;
mod htcondor;
mod ledger;
mod plugin;
mod scheduler;
mod service;
#[cfg(test)]
mod simulation;
mod slurm;
#[cfg(test)]
mod testing;

use std::process::ExitCode;

#[doc(hidden)]
pub fn ccsync_main() -> ExitCode {
    cli::run(cli::ccsync::main)
}

#[doc(hidden)]
pub fn ccsync_affinity_main() -> ExitCode {
    cli::affinity::main()
}

#[doc(hidden)]
pub fn slurm_sync_main() -> ExitCode {
    cli::run(cli::slurm_sync::main)
}

#[doc(hidden)]
pub fn slurm_sync_prolog_main() -> ExitCode {
    cli::prolog::main()
}
