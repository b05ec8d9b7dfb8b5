//! All that runs inside the schedd starts here, and nothing else is here.
//!
//! The schedd is one event loop, so this code may use no thread, socket, lock wait, `fsync`, name
//! service or SQLite, and read no large file. `tests/structure.rs` holds it to that.

mod ffi;
mod host;
mod recorder;
mod starter;
mod unwritten;
