//! The address at which ClusterCockpit lists a job. The job's own page is under a database row that
//! only the server knows.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::{JobName, Origin, WrittenId};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// `None` if `job` is no id of this scheduler.
fn filter(origin: Origin, name: &JobName, job: &str) -> Option<String> {
    let id: WrittenId = job.parse().ok()?;
    let id = if origin == Origin::Slurm {
        id.in_slurm()
    } else {
        id
    };
    let job = &id.to_string();
    match id {
        WrittenId::Task { array, .. } if origin == Origin::Slurm => {
            // The task's own number is not in its id.
            let by_name = name
                .mark_of(job)
                .map(|mark| format!("&jobName={}", utf8_percent_encode(&mark, ESCAPED)));
            return Some(format!("arrayJobId={array}{}", by_name.unwrap_or_default()));
        }
        part @ WrittenId::Part { .. } if origin == Origin::Slurm => {
            return Some(format!("jobId={}", part.job()?));
        }
        _ => {}
    }
    if let Some(cluster) = origin.array_id_of(&format!("{job}.0")) {
        return Some(format!("arrayJobId={cluster}"));
    }
    // Later runs have other ids, so only the name finds them all.
    match (
        origin.array_id_of(job),
        name.mark_of(job),
        origin.first_id(job),
    ) {
        (Some(cluster), Some(mark), _) => Some(format!(
            "arrayJobId={cluster}&jobName={}",
            utf8_percent_encode(&mark, ESCAPED)
        )),
        (_, _, Some(id)) => Some(format!("jobId={id}")),
        (cluster, _, None) => Some(format!("arrayJobId={}", cluster?)),
    }
}

pub fn to_job(
    url: &str,
    cluster: &str,
    origin: Origin,
    name: &JobName,
    job: &str,
) -> Option<String> {
    Some(format!(
        "{url}/monitoring/jobs/?cluster={}&{}",
        utf8_percent_encode(cluster, ESCAPED),
        filter(origin, name, job)?
    ))
}

/// The page of one record.
pub fn to_row(url: &str, row: i64) -> String {
    format!("{url}/monitoring/job/{row}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uses_the_closest_filter_that_the_records_allow() {
        let condor = |submit_id| Origin::Condor { submit_id };
        for (origin, template, job, expected) in [
            (
                condor(1),
                "{id} {name}",
                "12.3",
                Some("arrayJobId=121&jobName=12.3%20"),
            ),
            (condor(0), "{name}", "12.3", Some("jobId=51539607564")),
            (condor(7), "{name}", "12.3", Some("arrayJobId=127")),
            (condor(0), "{id}", "12", Some("arrayJobId=120")),
            (condor(0), "{id}", "12.x", None),
            (Origin::Slurm, "{id} {name}", "4711", Some("jobId=4711")),
            (Origin::Slurm, "{name}", "12.3", Some("jobId=12")),
            (
                Origin::Slurm,
                "{id} {name}",
                "14_7",
                Some("arrayJobId=14&jobName=14_7%20"),
            ),
            (Origin::Slurm, "{name}", "10+1", Some("jobId=11")),
            (condor(0), "{name}", "14_7", None),
        ] {
            assert_eq!(
                filter(origin, &JobName::parse(template).unwrap(), job).as_deref(),
                expected
            );
        }
    }
}
