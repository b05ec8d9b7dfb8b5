//! The notes that `slurm-sync-prolog` takes at each job's start, when Slurm still knows its GPUs.
//!
//! A note is a line of JSON with what Slurm has put into the hook's environment, and then the output
//! of `scontrol -d show job`.

mod reader;
pub mod writer;

use serde::{Deserialize, Serialize};

pub use self::reader::Notes;

pub const PROGRAM: &str = "slurm-sync-prolog";
/// In the state directory.
pub const DIRECTORY: &str = "prolog";
/// In `DIRECTORY`. It is empty if the last run of the hook has worked, and otherwise has the cause.
pub const LAST_RESULT: &str = "last-result";
const EXTENSION: &str = "note";
const MAX_NOTE: u64 = 1 << 20;

/// What no job's owner can write.
#[derive(Serialize, Deserialize)]
struct Heading {
    cluster: String,
    job: u32,
    user: String,
}
