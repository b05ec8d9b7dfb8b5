//! How a run ended, from the job's status and the attributes that were set during the run.

use base::model::Outcome;

use crate::ad::{Attr, Attributes};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JobStatus {
    #[default]
    Idle,
    /// Also while it is suspended or transfers its output.
    Running,
    Removed,
    Completed,
    Held,
}

impl JobStatus {
    pub fn from_code(code: Option<i64>) -> Self {
        match code {
            Some(2 | 6 | 7) => Self::Running,
            Some(3) => Self::Removed,
            Some(4) => Self::Completed,
            Some(5) => Self::Held,
            _ => Self::Idle,
        }
    }
}

/// Hold and vacate codes share one table, `condor_holdcodes.h`.
pub mod code {
    pub const UNSPECIFIED: i64 = 0;
    pub const USER_REQUEST: i64 = 1;
    pub const JOB_POLICY: i64 = 3;

    pub const INPUT_TRANSFER: i64 = 13;
    pub const STARTD_POLICY: i64 = 21;
    pub const SYSTEM_POLICY: i64 = 26;
    pub const OUT_OF_RESOURCES: i64 = 34;
    pub const JOB_DURATION: i64 = 46;
    pub const EXECUTE_DURATION: i64 = 47;
    /// Those below are causes of a hold.
    pub const FIRST_VACATE: i64 = 1000;
    pub const RECONNECT_FAILED: i64 = 1008;
    const VACATED_TO_BE_HELD: i64 = 1009;
    pub const REMOVED: i64 = 1023;

    /// The stock policies use these too.
    pub const SUBCODE_MEMORY: i64 = 102;
    pub const SUBCODE_RUNTIME: i64 = 103;
    pub const SUBCODE_DISK: i64 = 104;

    /// A fault of shadow, starter, startd, virtual machine, container or scratch directory.
    pub fn is_an_error_of_htcondor(code: i64) -> bool {
        matches!(code, 1002 | 1007 | 1012 | 1020 | 1021 | 1024)
    }

    pub fn goes_with_a_hold(code: i64) -> bool {
        code < FIRST_VACATE || code == VACATED_TO_BE_HELD
    }

    /// The match never became a run.
    pub fn is_refused_activation(code: i64) -> bool {
        matches!(code, 1003 | 1006 | 1026..=1036)
    }
}

/// Why a job was held or vacated.
struct Cause {
    code: i64,
    subcode: Option<i64>,
    reason: Attr,
}

impl Cause {
    /// HTCondor 23 has no subcode for the disk, and says it only in words.
    fn is_the_disk(&self, ad: &impl Attributes) -> bool {
        let names_the_disk = |reason: String| reason.to_lowercase().contains("disk");
        match self.subcode {
            None | Some(0) => ad.text(self.reason).is_some_and(names_the_disk),
            Some(subcode) => subcode == code::SUBCODE_DISK,
        }
    }

    fn outcome(&self, ad: &impl Attributes) -> Outcome {
        match (self.code, self.subcode) {
            (code::USER_REQUEST | code::REMOVED, _) => Outcome::Cancelled,
            (code::JOB_DURATION | code::EXECUTE_DURATION, _)
            | (code::STARTD_POLICY, Some(code::SUBCODE_RUNTIME)) => Outcome::Timeout,
            (code::STARTD_POLICY, Some(code::SUBCODE_MEMORY)) => Outcome::OutOfMemory,
            (code::OUT_OF_RESOURCES, _) if !self.is_the_disk(ad) => Outcome::OutOfMemory,
            (code::RECONNECT_FAILED, _) => Outcome::NodeFail,
            (code, _) if code::is_an_error_of_htcondor(code) => Outcome::Failed,
            (code::UNSPECIFIED | code::FIRST_VACATE.., _) => Outcome::Preempted,
            _ => Outcome::Failed,
        }
    }
}

fn by_exit(ad: &impl Attributes) -> Option<Outcome> {
    match (
        ad.integer(Attr::EXIT_BY_SIGNAL),
        ad.integer(Attr::EXIT_CODE),
    ) {
        (Some(1), _) => Some(Outcome::Failed),
        (_, Some(0)) => Some(Outcome::Completed),
        (_, Some(_)) => Some(Outcome::Failed),
        (_, None) => None,
    }
}

/// `status` is the one that the job left its slot for.
pub fn outcome(status: JobStatus, ad: &impl Attributes) -> Outcome {
    match status {
        JobStatus::Removed => Outcome::Cancelled,
        JobStatus::Completed => by_exit(ad).unwrap_or(Outcome::Failed),
        JobStatus::Held => {
            let cause = Cause {
                code: ad.integer(Attr::HOLD_CODE).unwrap_or(0),
                subcode: ad.integer(Attr::HOLD_SUBCODE),
                reason: Attr::HOLD_REASON,
            };
            match cause.outcome(ad) {
                Outcome::Preempted => Outcome::Failed,
                outcome => outcome,
            }
        }
        JobStatus::Idle | JobStatus::Running => {
            // An evicted job also reports the signal that it died of, so this comes first.
            match ad.integer(Attr::VACATE_CODE) {
                Some(code) => Cause {
                    code,
                    subcode: ad.integer(Attr::VACATE_SUBCODE),
                    reason: Attr::VACATE_REASON,
                }
                .outcome(ad),
                None if ad.integer(Attr::VACATE_TIME).is_some() => Outcome::Preempted,
                None => by_exit(ad).unwrap_or(Outcome::Preempted),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Outcome::*, *};
    use crate::ad::Ad;

    #[test]
    fn follows_the_record_rules() {
        let (hold, subcode, vacate) = (Attr::HOLD_CODE, Attr::HOLD_SUBCODE, Attr::VACATE_CODE);
        let (exit, signal) = (Attr::EXIT_CODE, Attr::EXIT_BY_SIGNAL);
        for (status, values, expected) in [
            (
                JobStatus::Completed,
                &[(signal, "false"), (exit, "0")][..],
                Completed,
            ),
            (
                JobStatus::Completed,
                &[(signal, "true"), (exit, "0")],
                Failed,
            ),
            (JobStatus::Idle, &[(exit, "2")], Failed),
            (JobStatus::Idle, &[(exit, "0")], Completed),
            (
                JobStatus::Idle,
                &[(signal, "true"), (vacate, "1011")],
                Preempted,
            ),
            (
                JobStatus::Idle,
                &[(signal, "true"), (Attr::VACATE_TIME, "5")],
                Preempted,
            ),
            (JobStatus::Idle, &[(vacate, "1008")], NodeFail),
            (
                JobStatus::Idle,
                &[(vacate, "34"), (Attr::VACATE_SUBCODE, "102")],
                OutOfMemory,
            ),
            (JobStatus::Idle, &[(hold, "1")], Preempted),
            (JobStatus::Held, &[(hold, "1")], Cancelled),
            (JobStatus::Held, &[(hold, "3"), (exit, "1")], Failed),
            (JobStatus::Held, &[(hold, "12"), (exit, "0")], Failed),
            (
                JobStatus::Held,
                &[(hold, "34"), (subcode, "102")],
                OutOfMemory,
            ),
            (JobStatus::Held, &[(hold, "34"), (subcode, "104")], Failed),
            (JobStatus::Held, &[(hold, "47")], Timeout),
            (
                JobStatus::Held,
                &[(hold, "21"), (subcode, "102")],
                OutOfMemory,
            ),
            (JobStatus::Held, &[(hold, "21"), (subcode, "103")], Timeout),
            (JobStatus::Held, &[(hold, "21"), (subcode, "104")], Failed),
            (
                JobStatus::Held,
                &[(hold, "34"), (subcode, "0")],
                OutOfMemory,
            ),
            (
                JobStatus::Held,
                &[
                    (hold, "34"),
                    (subcode, "0"),
                    (Attr::HOLD_REASON, "\"Job has exceeded request_disk\""),
                ],
                Failed,
            ),
            (JobStatus::Idle, &[(vacate, "1002")], Failed),
            (JobStatus::Idle, &[(vacate, "1024")], Failed),
            (JobStatus::Held, &[], Failed),
            (JobStatus::Removed, &[(signal, "true")], Cancelled),
        ] {
            let mut ad = Ad::default();
            values
                .iter()
                .for_each(|(attr, expression)| ad.set(*attr, expression.as_bytes()));
            assert_eq!(outcome(status, &ad), expected, "{status:?} {values:?}");
        }
    }
}
