//! The `jobId` of a run in ClusterCockpit.
//!
//! The server refuses a second run under one id within 24 hours, so only a first run gets the
//! id that follows from the scheduler's. Every other gets a spare id, from a range that holds no
//! first id. Spare ids are a hash of the run, so that they come out the same after a lost ledger.

use super::{Run, RunKey};

pub const MAX_SUBMIT_ID: u8 = 63;
const FIRST_CONDOR_ID: i64 = 1 << 32;

/// The scheduler that a run comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Condor { submit_id: u8 },
    Slurm,
}

impl Origin {
    pub fn name(self) -> &'static str {
        match self {
            Self::Condor { .. } => "htcondor",
            Self::Slurm => "slurm",
        }
    }

    /// For a sentence.
    pub fn title(self) -> &'static str {
        match self {
            Self::Condor { .. } => "HTCondor",
            Self::Slurm => "Slurm",
        }
    }

    /// Whether its names for GPUs are the indices that the metric collector uses by default.
    pub fn names_gpus_by_index(self) -> bool {
        self == Self::Slurm
    }

    /// Whether the info text of its runs lacks what only the ledger knows, such as the run's number.
    pub fn needs_an_info_heading(self) -> bool {
        self != Self::Slurm
    }

    /// Whether its queue and history show what a job's owner has made of the job since its start.
    pub fn owners_can_edit_jobs(self) -> bool {
        self != Self::Slurm
    }

    pub fn submit_id(self) -> Option<u8> {
        match self {
            Self::Condor { submit_id } => Some(submit_id),
            Self::Slurm => None,
        }
    }

    /// `None` where the layout of cc-condor-sync has no room for the job or the submit id.
    pub fn first_id(self, job: &str) -> Option<i64> {
        match self {
            Self::Slurm => job.parse::<u32>().ok().map(i64::from),
            Self::Condor { submit_id } => {
                let (cluster, proc) = cluster_and_proc(job)?;
                if submit_id >= 4 || proc >= 1 << 30 {
                    return None;
                }
                Some(cluster << 32 | proc << 2 | i64::from(submit_id))
            }
        }
    }

    /// The job whose first run has this id, if the id is one of ours.
    pub fn job_of_first_id(self, id: i64) -> Option<String> {
        let job = match self {
            Self::Slurm => id.to_string(),
            Self::Condor { .. } => format!("{}.{}", id >> 32, (id & 0xffff_ffff) >> 2),
        };
        if self.first_id(&job) == Some(id) {
            Some(job)
        } else {
            None
        }
    }

    /// Whether the id is in one of our ranges.
    pub fn could_have_given(self, id: i64) -> bool {
        let is_spare = match self {
            Self::Condor { submit_id } => id < FIRST_CONDOR_ID && id & 63 == i64::from(submit_id),
            Self::Slurm => id >> 32 == 1,
        };
        is_spare || self.job_of_first_id(id).is_some()
    }

    /// The spare ids of a run, in the order in which they are tried.
    pub fn spare_ids(self, key: &RunKey) -> impl Iterator<Item = i64> {
        let RunKey {
            job,
            start,
            attempt,
        } = key;
        (0u32..).map(move |turn| {
            let hash = i64::from(crc32fast::hash(
                format!("{job}/{start}/{attempt}/{turn}").as_bytes(),
            ));
            match self {
                // No job has ClusterId 0, and no Slurm job id has more than 32 bits.
                Self::Condor { submit_id } => (hash >> 6).max(1) << 6 | i64::from(submit_id),
                Self::Slurm => FIRST_CONDOR_ID | hash,
            }
        })
    }

    pub fn array_id(self, run: &Run) -> Option<i64> {
        run.array_id.or_else(|| self.array_id_of(&run.key.job))
    }

    /// `None` where it does not follow from the job's id.
    pub fn array_id_of(self, job: &str) -> Option<i64> {
        Some(cluster_and_proc(job)?.0 * 10 + i64::from(self.submit_id()?))
    }
}

pub fn cluster_and_proc(job: &str) -> Option<(i64, i64)> {
    let (cluster, proc) = job.split_once('.')?;
    match (cluster.parse::<i32>(), proc.parse::<i32>()) {
        (Ok(cluster @ 1..), Ok(proc @ 0..)) => Some((cluster.into(), proc.into())),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn key(job: &str, start: i64) -> RunKey {
        RunKey {
            job: job.into(),
            start,
            attempt: 2,
        }
    }

    #[test]
    fn first_ids_are_those_of_the_older_bridges() {
        let schedd = Origin::Condor { submit_id: 1 };
        assert_eq!(schedd.first_id("12.3"), Some(51_539_607_565));
        assert_eq!(schedd.job_of_first_id(51_539_607_565).unwrap(), "12.3");
        assert_eq!(
            schedd.job_of_first_id(51_539_607_566),
            None,
            "another schedd's"
        );
        assert_eq!(schedd.job_of_first_id(4709), None, "a Slurm job");
        assert_eq!(Origin::Condor { submit_id: 4 }.first_id("12.3"), None);
        assert_eq!(Origin::Slurm.first_id("4711"), Some(4711));
        assert_eq!(Origin::Slurm.job_of_first_id(51_539_607_565), None);
    }

    /// Released ids must never change. The values are zlib's CRC-32 of the same text.
    #[test]
    fn spare_ids_are_stable() {
        let condor = Origin::Condor { submit_id: 5 }
            .spare_ids(&key("12.3", 1_800_000_000))
            .next();
        assert_eq!(condor, Some(1_470_834_373));
        assert_eq!(
            Origin::Slurm.spare_ids(&key("4711", 1_800_000_000)).next(),
            Some(7_980_205_387)
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn spare_ids_are_small_and_no_first_ids(n in 1..i32::MAX, start: i64, submit_id in 0..=MAX_SUBMIT_ID) {
            for id in (Origin::Condor { submit_id }).spare_ids(&key(&format!("{n}.0"), start)).take(5) {
                prop_assert!(id > 0 && id < FIRST_CONDOR_ID && id & 63 == i64::from(submit_id));
            }
            for id in Origin::Slurm.spare_ids(&key(&n.to_string(), start)).take(5) {
                prop_assert!(id > i64::from(u32::MAX) && id < 1 << 53);
            }
        }
    }
}
