//! The question for a job's script, and its answer.

use std::collections::HashMap;

/// A job, or an array for all of its tasks.
pub type Owner = String;

/// `None` for one that is not to be had.
pub type Scripts = HashMap<Owner, Option<String>>;

pub struct ScriptRequest {
    pub owner: Owner,
    pub job: String,
}
