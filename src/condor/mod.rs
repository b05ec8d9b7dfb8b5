//! HTCondor: the plugin inside the schedd, and the process that it starts.

mod ad;
pub mod classad;
pub mod config_val;
mod ffi;
pub mod history;
mod keeper;
pub mod knobs;
mod outcome;
mod plugin;
pub mod pool;
pub mod record;
pub mod slots;
pub mod spool;
pub mod tracker;
pub mod worker;
