//! Slurm: the parsers of its outputs, the tracker, and the `slurm-sync` program.

pub mod accounting;
mod adapter;
pub mod cluster;
pub mod config;
pub mod controller;
mod detail;
mod details;
mod dry_run;
pub mod gres;
pub mod job;
mod json;
mod listing;
mod live;
pub mod nodes;
pub mod poll;
pub mod saved;
pub mod sync;
#[cfg(test)]
mod tests;
mod text;
mod tracker;
