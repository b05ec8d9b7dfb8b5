//! Slurm: its jobs, the tracker that follows them from poll to poll, and the cluster as a `Scheduler`.

mod bulletin;
mod checks;
mod cluster;
pub mod field;
mod intake;
pub mod job;
mod lister;
pub mod live;
mod mirror;
mod node_facts;
pub mod parse;
pub mod poll;
pub mod prolog;
pub mod record;
mod resizes;
pub mod roster;
pub mod saved;
mod scripts;
#[cfg(test)]
mod tests;
pub mod tools;
mod tracker;
mod unit;

pub use self::cluster::Cluster;
