//! The programs.

pub mod affinity;
pub mod ccsync;
pub mod exit;
pub mod prolog;
pub mod slurm_sync;
mod verbosity;
