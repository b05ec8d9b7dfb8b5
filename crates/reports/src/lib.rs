//! What the ledger tells a site: its `jobs`, their `usage` and waste, and the `page` with charts.
//!
//! Each report declares its columns once, and gives them as a table, as CSV and as JSON. It prints nothing.
#![forbid(unsafe_code)]

mod blind_times;
mod choice;
mod columns;
pub mod jobs;
pub mod mail;
pub mod page;
mod provenance;
pub mod running;
pub mod statements;
mod table;
pub mod usage;

#[cfg(test)]
use ledger::testing;

pub use self::{
    blind_times::warn_of_blind_times,
    choice::Choice,
    provenance::Provenance,
    table::{Table, write_csv},
};
