//! HTCondor's own commands, and what they print.

pub mod config_val;
pub mod history;
pub mod local_schedd;
pub mod queue;
pub mod slots;
pub mod whole_ad;
