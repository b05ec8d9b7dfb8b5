//! HTCondor: the plugin inside the schedd, and the process that it starts.

pub mod ad;
pub mod classad;
pub mod config_val;
mod ffi;
mod keeper;
pub mod knobs;
pub mod outcome;
mod plugin;
pub mod record;
pub mod spool;
pub mod tracker;
pub mod worker;
