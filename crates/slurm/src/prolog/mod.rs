//! The notes that `slurm-sync-prolog` takes at each job's start, when Slurm still knows its GPUs.
//!
//! A note is a line of JSON with what Slurm has put into the hook's environment, and then the output
//! of `scontrol -d show job`, as JSON or as text.

mod reader;
pub mod writer;

use base::config::clusters;
use serde::{Deserialize, Serialize};

pub use self::reader::{Folder, Note};

pub const PROGRAM: &str = "slurm-sync-prolog";
/// In the state directory.
pub const DIRECTORY: &str = "prolog";
const EXTENSION: &str = "note";
const MAX_NOTE: u64 = 1 << 20;

/// What no job's owner can write.
#[derive(Serialize, Deserialize)]
struct Heading {
    cluster: String,
    job: u32,
    user: String,
}

/// A file in `DIRECTORY`. Each cluster has its own, because the controller of one that is not served may run the hook too.
fn file_name(cluster: &str, rest: &str) -> String {
    format!("{}-{rest}", clusters::name(cluster).unwrap_or_default())
}

/// It is empty if the last run of the hook has worked, and otherwise has the cause.
pub fn last_result(cluster: &str) -> String {
    file_name(cluster, "last-result")
}
