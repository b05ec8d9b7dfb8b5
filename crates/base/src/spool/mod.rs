//! The spool: files of facts that the plugin appends and the courier takes into the ledger.
//!
//! Both sides lock a file without waiting: the plugin to append to it, the courier to delete it.

pub mod format;
pub mod reader;
#[cfg(test)]
mod tests;
pub mod writer;
