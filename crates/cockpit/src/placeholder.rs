//! A job that keeps the server from giving the rows of deleted jobs to new ones.
//!
//! The server caches plots by row. A new job in such a row would be archived with the deleted job's plots.

use base::model::{Origin, RunKey, meta};
use http::Method;
use ledger::ERASED_USER;
use serde_json::json;

use crate::{
    Api, Failure, Request, ServerJob, Transport,
    answer::Expected,
    api::{START_ROUTE, STOP_ROUTE},
};

/// In seconds.
const PLOTS_STAY_CACHED: i64 = 5 * 3600;
pub(crate) const NAME: &str = "placeholder of ccsync erase";
/// The value of `monitoringStatus` with which the server archives nothing.
const NOT_MONITORED: u8 = 0;

/// Archiving a job puts its plots into the cache.
pub fn may_have_cached_plots(job: &ServerJob, now: i64) -> bool {
    !job.statistics.is_empty() && job.start_time + job.duration > now - PLOTS_STAY_CACHED
}

/// Puts an empty, ended job into a new highest row. Repeating it for the same job adds no second one.
pub fn put_above<T: Transport>(
    api: &mut Api<T>,
    job: &ServerJob,
    origin: Origin,
) -> Result<(), Failure> {
    let key = RunKey {
        job: format!("{NAME} for {}", job.job_id),
        start: job.start_time,
        attempt: 0,
    };
    let id = origin.spare_ids(&key).next().unwrap_or_default();
    let start = json!({
        "jobId": id, "cluster": job.cluster, "startTime": job.start_time, "user": ERASED_USER,
        "numNodes": 1, "resources": [{"hostname": job.content.first_host()}],
        "monitoringStatus": NOT_MONITORED, "metaData": {meta::JOB_NAME: NAME},
    });
    let stop = json!({
        "jobId": id, "cluster": job.cluster, "startTime": job.start_time,
        "stopTime": job.start_time + 1, "jobState": "cancelled",
    });
    for request in [
        (
            Request::new(Method::POST, START_ROUTE, &start),
            Expected::Started,
        ),
        (
            Request::new(Method::POST, STOP_ROUTE, &stop),
            Expected::Stopped(id),
        ),
    ] {
        api.send_all([request].into_iter()).swap_remove(0)?;
    }
    Ok(())
}
