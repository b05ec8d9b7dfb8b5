//! Slurm's own commands, one file for each question that we ask.

pub mod accounting;
pub mod controller;
pub mod details;
pub mod listing;
pub mod nodes;
pub mod search;
pub mod steps;
