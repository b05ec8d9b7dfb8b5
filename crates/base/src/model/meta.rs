//! The keys in a record's `metaData` that ccsync itself gives a meaning.

pub const SCHEDULER: &str = "scheduler";
pub const SCHEDULER_JOB_ID: &str = "schedulerJobId";
pub const SOURCE: &str = "source";
pub const SUBMIT_ID: &str = "submitId";
pub const ATTEMPT: &str = "schedulerAttempt";
pub const RUN_NUMBER: &str = "runNumber";
pub const JOB_NAME: &str = "jobName";
pub const JOB_SCRIPT: &str = "jobScript";
pub const SLURM_INFO: &str = "slurmInfo";
pub const SUBMIT_TIME: &str = "submitTime";
pub const DAG_NODE: &str = "dagNode";
pub const EXIT_CODE: &str = "exitCode";
pub const EXIT_SIGNAL: &str = "exitSignal";
pub const END_REASON: &str = "endReason";
pub const PEAK_MEMORY: &str = "peakMemoryMB";
/// It is `true` while the record's ending is our guess.
pub const ENDING_IS_INFERRED: &str = "endingIsInferred";
/// The run's `Allotment`, as JSON.
pub const ALLOTMENT: &str = "ccsyncAllotment";
/// Marks the passing job of a resend, and has the key of its run.
pub const TRIAL_OF: &str = "ccsyncTrialOf";
/// Most versions of ClusterCockpit show it as raw HTML, so nothing ever goes there.
const MESSAGE: &str = "message";

/// Whether a site may not give this key to a job's attribute.
pub fn is_reserved(key: &str) -> bool {
    let reserved = [
        SCHEDULER,
        SCHEDULER_JOB_ID,
        SUBMIT_ID,
        ATTEMPT,
        RUN_NUMBER,
        JOB_NAME,
        JOB_SCRIPT,
        SLURM_INFO,
        TRIAL_OF,
        ENDING_IS_INFERRED,
        ALLOTMENT,
        MESSAGE,
    ];
    reserved.iter().any(|name| name.eq_ignore_ascii_case(key))
}

/// Whether a record is found and recognised by this key. No user can write its value.
pub fn identifies_the_run(key: &str) -> bool {
    let identifying = [
        SCHEDULER,
        SCHEDULER_JOB_ID,
        SOURCE,
        SUBMIT_ID,
        ATTEMPT,
        RUN_NUMBER,
        TRIAL_OF,
    ];
    identifying.contains(&key)
}
