//! What a scheduler knows of one job, for `ccsync explain`.

use base::model::Fact;

/// An id of a large array or cluster is explained by its first jobs.
pub const MOST_JOBS_SOUGHT: usize = 1000;

/// The texts go on after "the job".
#[expect(clippy::large_enum_variant, reason = "most sightings are runs")]
pub enum Sighting {
    /// It has not run, or waits to run again.
    NotOnNodes {
        job: String,
        why: String,
    },
    /// It is of a kind that uses no node of the cluster.
    NotRecordable {
        job: String,
        why: String,
    },
    Ran(Fact),
}
