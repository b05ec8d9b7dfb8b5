//! What is added to a run after a listing has shown it.

pub mod details;
pub mod node_facts;
pub mod notes;
pub mod scripts;
pub mod usage;
