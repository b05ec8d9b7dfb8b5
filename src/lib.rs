//! All that runs inside the schedd starts here, and nothing else is here.
//!
//! The schedd is one event loop, so this code may use no thread, socket, lock wait, `fsync`, name
//! service or SQLite, and read no large file. `tests/programs/structure.rs` holds it to that.
#![deny(unsafe_code)]

mod ffi;
mod host;
mod recorder;
mod starter;
mod unwritten;

/// For the benchmarks, which call the plugin as the schedd does.
#[doc(hidden)]
pub use self::host::header;
