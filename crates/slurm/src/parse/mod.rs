//! The parsers of Slurm's descriptions of a job. They do no I/O.

pub mod gres;
pub mod json;
mod node_lines;
pub mod text;
