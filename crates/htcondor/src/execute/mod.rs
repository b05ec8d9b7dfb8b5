//! What runs on an execute node: writing its configuration, and telling each starter its CPUs.

pub mod affinity;
pub mod configuration;
pub(crate) mod overrides;
pub mod processors;
mod slot_name;
