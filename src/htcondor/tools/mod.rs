//! HTCondor's own commands, and what they print.

pub mod config_val;
pub mod history;
pub mod queue;
pub mod slots;
pub mod whole_ad;
