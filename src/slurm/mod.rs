//! Slurm: its jobs, the tracker that follows them from poll to poll, and the cluster as a `Scheduler`.

mod checks;
mod cluster;
pub mod field;
mod intake;
pub mod job;
pub mod live;
pub mod parse;
pub mod poll;
pub mod record;
pub mod saved;
#[cfg(test)]
mod tests;
pub mod tools;
mod tracker;
mod unit;

pub use self::cluster::Cluster;
