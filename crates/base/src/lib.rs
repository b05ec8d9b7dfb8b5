//! What every other crate builds on: runs and facts in `model`, the settings in `config`, the files in which
//! the plugin leaves facts in `spool`, and the operating system in `sys`.
//!
//! The plugin links it, so it may not depend on SQLite, TLS, an HTTP client, tokio or clap.
#![forbid(unsafe_code)]

pub mod config;
pub mod exit;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
pub mod launch;
pub mod model;
pub mod spool;
pub mod sys;
#[cfg(any(feature = "testing", test))]
pub mod testing;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
