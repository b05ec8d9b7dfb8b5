//! HTCondor.

pub mod ad;
pub mod outcome;
pub mod pool;
pub mod record;
pub mod supervisor;
pub mod tools;
pub mod tracker;
