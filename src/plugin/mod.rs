//! All that runs inside the schedd.

pub mod ffi;
mod recorder;
