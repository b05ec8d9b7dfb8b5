//! HTCondor's own commands, and what they print.

pub mod ad_list;
pub mod config_val;
pub mod history;
pub mod local_schedd;
pub mod parallel;
pub mod queue;
pub mod search;
pub mod slots;
mod spill;
pub mod whole_ad;
