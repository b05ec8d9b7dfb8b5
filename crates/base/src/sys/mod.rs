//! The operating system and plain text. Nothing here knows of runs or schedulers.

pub mod command;
pub mod files;
pub mod logging;
pub mod parallel;
pub mod process;
pub mod state_dir;
pub mod text;
pub mod time;
mod typed_time;
pub mod users;
