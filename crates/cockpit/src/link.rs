//! The address at which ClusterCockpit lists a job. The job's own page is under a database row that
//! only the server knows.

use std::{collections::BTreeSet, fmt::Display};

use base::model::{JobName, Origin, Run, WrittenId};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

fn of_array(array: impl Display, mark: Option<String>) -> String {
    let by_name = mark.map(|mark| format!("&jobName={}", utf8_percent_encode(&mark, ESCAPED)));
    format!("arrayJobId={array}{}", by_name.unwrap_or_default())
}

/// `None` if `job` is no id of this scheduler.
fn filter(origin: Origin, name: &JobName, job: &str) -> Option<String> {
    let id: WrittenId = job.parse().ok()?;
    let is_slurm = origin == Origin::Slurm;
    let id = if is_slurm { id.in_slurm() } else { id };
    let job = &id.to_string();
    let mark = name.mark_of(job);
    match id {
        // The task's own number is not in its id.
        WrittenId::Task { array, .. } if is_slurm => return Some(of_array(array, mark)),
        WrittenId::Part { .. } if is_slurm => return Some(format!("jobId={}", id.job()?)),
        _ => {}
    }
    if let Some(cluster) = origin.array_id_of(&format!("{job}.0")) {
        return Some(of_array(cluster, None));
    }
    // Later runs have other ids, so only the name finds them all.
    match (origin.array_id_of(job), origin.first_id(job)) {
        (Some(cluster), first) if mark.is_some() || first.is_none() => {
            Some(of_array(cluster, mark))
        }
        (_, first) => Some(format!("jobId={}", first?)),
    }
}

/// Web servers take addresses of about 8,000 bytes.
const MOST_IDS: usize = 250;

/// The ids that these runs have on the server, unless one was taken and had to be replaced.
fn ids_of(origin: Origin, runs: &[Run]) -> Vec<i64> {
    let mut ids = BTreeSet::new();
    for run in runs {
        let first_id = origin.first_id(&run.key.job);
        ids.extend(first_id);
        if run.earlier_runs > 0 || first_id.is_none() {
            ids.extend(origin.spare_ids(&run.key).next());
        }
    }
    ids.into_iter().collect()
}

/// The jobs of a DAG, and the parts of a heterogeneous job, share nothing that the server can filter by.
fn of_each_run(origin: Origin, runs: &[Run]) -> String {
    let ids = ids_of(origin, runs);
    if ids.len() > MOST_IDS {
        log::warn!(
            "the address has room for only {MOST_IDS} of the {} runs",
            ids.len()
        );
    }
    let filters = ids.iter().take(MOST_IDS).map(|id| format!("jobId={id}"));
    Vec::from_iter(filters).join("&")
}

pub fn to_job(
    url: &str,
    cluster: &str,
    origin: Origin,
    name: &JobName,
    job: &str,
) -> Option<String> {
    Some(to_list(url, cluster, &filter(origin, name, job)?))
}

pub fn to_slurm_array(url: &str, cluster: &str, array: WrittenId) -> String {
    to_list(url, cluster, &of_array(array, None))
}

pub fn to_runs(url: &str, cluster: &str, origin: Origin, runs: &[Run]) -> String {
    to_list(url, cluster, &of_each_run(origin, runs))
}

fn to_list(url: &str, cluster: &str, filter: &str) -> String {
    let cluster = utf8_percent_encode(cluster, ESCAPED);
    format!("{url}/monitoring/jobs/?cluster={cluster}&{filter}")
}

/// The page of one record.
pub fn to_row(url: &str, row: i64) -> String {
    format!("{url}/monitoring/job/{row}")
}

#[cfg(test)]
mod tests {
    use super::{Origin::Slurm, *};

    #[test]
    fn lists_the_id_of_each_run_of_a_dag() {
        let origin = Origin::Condor { submit_id: 0 };
        let mut runs = ["2.0", "3.0", "3.0"].map(|job| base::testing::run(job, 100));
        runs[2].earlier_runs = 1;
        let spare = origin.spare_ids(&runs[2].key).next().unwrap();
        assert_eq!(
            of_each_run(origin, &runs),
            format!("jobId={spare}&jobId={}&jobId={}", 2i64 << 32, 3i64 << 32)
        );
    }

    #[test]
    fn uses_the_closest_filter_that_the_records_allow() {
        let condor = |submit_id| Origin::Condor { submit_id };
        let named = "{id} {name}";
        for (origin, template, job, expected) in [
            (condor(1), named, "12.3", "arrayJobId=121&jobName=12.3%20"),
            (condor(0), "{name}", "12.3", "jobId=51539607564"),
            (condor(7), "{name}", "12.3", "arrayJobId=127"),
            (condor(0), "{id}", "12", "arrayJobId=120"),
            (condor(0), "{id}", "12.x", "none"),
            (Slurm, named, "4711", "jobId=4711"),
            (Slurm, "{name}", "12.3", "jobId=12"),
            (Slurm, named, "14_7", "arrayJobId=14&jobName=14_7%20"),
            (Slurm, "{name}", "10+1", "jobId=11"),
            (condor(0), "{name}", "14_7", "none"),
        ] {
            let found = filter(origin, &JobName::parse(template).unwrap(), job);
            assert_eq!(found.as_deref().unwrap_or("none"), expected);
        }
    }
}
