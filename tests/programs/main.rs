//! Tests of the built programs that need neither root nor a scheduler.

mod check;
mod cockpit_init;
mod contract;
mod documents;
mod figures;
mod first_plot;
mod formats;
mod gpu_order;
mod inputs;
mod invocations;
mod questions;
mod repairs;
mod secrets;
mod site_files;
mod site_hardware;
mod statements;
mod structure;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod watch;
