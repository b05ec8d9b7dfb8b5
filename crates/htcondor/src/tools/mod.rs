//! HTCondor's own commands, and what they print.

pub(crate) mod access;
pub(crate) mod ad_list;
pub mod config_val;
pub(crate) mod history;
pub(crate) mod local_schedd;
pub(crate) mod parallel;
pub(crate) mod queue;
pub(crate) mod search;
pub mod slots;
mod spill;
pub mod whole_ad;
