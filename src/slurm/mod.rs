//! Slurm: the parsers of its outputs, the tracker, and the `slurm-sync` program.

mod accounting;
mod adapter;
pub mod cluster;
pub mod config;
pub mod controller;
mod details;
mod dry_run;
mod field;
pub mod gres;
pub mod job;
mod json;
mod listing;
mod live;
mod node_lines;
mod nodes;
pub mod poll;
pub mod record;
pub mod saved;
pub mod sync;
#[cfg(test)]
mod tests;
mod text;
mod tracker;
