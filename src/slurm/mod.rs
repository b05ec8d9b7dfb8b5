//! Slurm.

pub mod cluster;
pub mod field;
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
