//! How a run ended, from the job's status and the attributes that were set during the run.

use crate::{
    htcondor::ad::{Attr, Attributes},
    model::Outcome,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Idle,
    /// Also while it is suspended or transfers its output.
    Running,
    Removed,
    Completed,
    Held,
}

impl Status {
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
fn by_code(code: i64, subcode: Option<i64>) -> Outcome {
    const DISK: Option<i64> = Some(104);
    match code {
        1 | 1023 => Outcome::Cancelled,
        46 | 47 => Outcome::Timeout,
        34 if subcode != DISK => Outcome::OutOfMemory,
        1008 => Outcome::NodeFail,
        0 | 1000.. => Outcome::Preempted,
        _ => Outcome::Failed,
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
pub fn outcome(status: Status, ad: &impl Attributes) -> Outcome {
    match status {
        Status::Removed => Outcome::Cancelled,
        Status::Completed => by_exit(ad).unwrap_or(Outcome::Failed),
        Status::Held => match by_code(
            ad.integer(Attr::HOLD_CODE).unwrap_or(0),
            ad.integer(Attr::HOLD_SUBCODE),
        ) {
            Outcome::Preempted => Outcome::Failed,
            outcome => outcome,
        },
        Status::Idle | Status::Running => {
            // An evicted job also reports the signal that it died of, so this comes first.
            let vacated = ad
                .integer(Attr::VACATE_CODE)
                .or(ad.integer(Attr::VACATE_TIME).map(|_| 0));
            let eviction = vacated.map(|code| by_code(code, ad.integer(Attr::VACATE_SUBCODE)));
            eviction
                .or_else(|| by_exit(ad))
                .unwrap_or(Outcome::Preempted)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Outcome::*, *};
    use crate::htcondor::ad::Ad;

    #[test]
    fn follows_the_record_rules() {
        let (hold, subcode, vacate) = (Attr::HOLD_CODE, Attr::HOLD_SUBCODE, Attr::VACATE_CODE);
        let (exit, signal) = (Attr::EXIT_CODE, Attr::EXIT_BY_SIGNAL);
        for (status, values, expected) in [
            (
                Status::Completed,
                &[(signal, "false"), (exit, "0")][..],
                Completed,
            ),
            (Status::Completed, &[(signal, "true"), (exit, "0")], Failed),
            (Status::Idle, &[(exit, "2")], Failed),
            (Status::Idle, &[(exit, "0")], Completed),
            (
                Status::Idle,
                &[(signal, "true"), (vacate, "1011")],
                Preempted,
            ),
            (
                Status::Idle,
                &[(signal, "true"), (Attr::VACATE_TIME, "5")],
                Preempted,
            ),
            (Status::Idle, &[(vacate, "1008")], NodeFail),
            (
                Status::Idle,
                &[(vacate, "34"), (Attr::VACATE_SUBCODE, "102")],
                OutOfMemory,
            ),
            (Status::Idle, &[(hold, "1")], Preempted),
            (Status::Held, &[(hold, "1")], Cancelled),
            (Status::Held, &[(hold, "3"), (exit, "1")], Failed),
            (Status::Held, &[(hold, "12"), (exit, "0")], Failed),
            (Status::Held, &[(hold, "34"), (subcode, "102")], OutOfMemory),
            (Status::Held, &[(hold, "34"), (subcode, "104")], Failed),
            (Status::Held, &[(hold, "47")], Timeout),
            (Status::Held, &[], Failed),
            (Status::Removed, &[(signal, "true")], Cancelled),
        ] {
            let mut ad = Ad::default();
            values
                .iter()
                .for_each(|(attr, source)| ad.set(*attr, source.as_bytes()));
            assert_eq!(outcome(status, &ad), expected, "{status:?} {values:?}");
        }
    }
}
