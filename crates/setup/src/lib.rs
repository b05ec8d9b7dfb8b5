//! Writes what a site needs before its first plot: the server's directory, the files of the server and the
//! collectors, the GPU map, an HTCondor node's configuration, and our settings from another bridge's.
#![forbid(unsafe_code)]

pub mod cockpit_config;
pub mod cockpit_init;
pub mod execute_config;
pub mod gpu_map;
pub mod migrate;
