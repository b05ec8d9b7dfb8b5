//! The two programs.

pub mod ccsync;
pub mod exit;
pub mod slurm_sync;
mod verbosity;
