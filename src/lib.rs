//! Records every run of every HTCondor and Slurm job in ClusterCockpit.
//!
//! The interface is the plugin and the programs; `docs/architecture.md` is the map of the code.
#![deny(unsafe_code)]

mod cli;
mod cockpit;
mod command;
mod condor;
mod courier;
mod exit;
#[cfg(fuzzing)]
pub mod fuzz;
mod gpu_map;
mod hostlist;
mod ids;
mod index_set;
mod inventory;
mod ledger;
mod logging;
mod os;
mod pci;
mod reconcile;
mod run;
mod scheduler;
mod service;
mod settings;
#[cfg(test)]
mod simulation;
mod slurm;
mod state;
mod status;
#[cfg(test)]
mod testing;
mod text;
mod time;

use std::process::ExitCode;

#[doc(hidden)]
pub fn ccsync_main() -> ExitCode {
    exit::run(cli::main)
}

#[doc(hidden)]
pub fn slurm_sync_main() -> ExitCode {
    exit::run(slurm::sync::main)
}
