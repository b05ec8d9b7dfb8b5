//! From the scheduler's names for CPUs and GPUs to those that the metrics have.

pub mod gpu_map;
mod map_file;
mod placement;
pub mod topology;

pub use self::placement::{Hardware, Placement, Resource};
