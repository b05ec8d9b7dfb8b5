//! Runs from whole job ads, as `condor_q` and `condor_history` print them.

use anyhow::{Context, Result};
use serde_json::{Map, value::RawValue};

use crate::{
    htcondor::{
        ad::{Attr, Attributes, value::Value},
        outcome::{Status, outcome},
        record,
        record::{JobId, Rules},
    },
    model::{Ending, Fact, RunKey},
};

/// What only a whole ad needs.
const MORE_NAMES: [&str; 9] = [
    "ClusterId",
    "ProcId",
    "EpochWriteDate",
    "LastRemoteHost",
    "LastRemoteWallClockTime",
    "LastJobStatus",
    "LastHoldReasonCode",
    "JobLastStartDate",
    "NumShadowStarts",
];

struct WholeAd {
    values: Vec<(Attr, Value)>,
    more: [Option<Value>; MORE_NAMES.len()],
}

impl Attributes for WholeAd {
    fn value(&self, attr: Attr) -> Option<Value> {
        self.values
            .iter()
            .find(|(other, _)| *other == attr)
            .map(|(_, value)| value.clone())
    }
}

/// How much an ad tells about the end of its run. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Witness {
    /// The job is still in the status that the run left it in.
    Status,
    /// The shadow wrote the ad as the run ended. It does not know about holds and removals.
    Epoch,
    Leftovers,
}

pub struct Found {
    pub fact: Fact,
    witness: Witness,
    pub is_parallel: bool,
}

pub fn attribute_list(rules: &Rules) -> String {
    [rules.names.all().join(","), MORE_NAMES.join(",")].join(",")
}

impl WholeAd {
    fn new(json: &Map<String, serde_json::Value>, rules: &Rules) -> Self {
        let values = json.iter().filter_map(|(name, value)| {
            Some((rules.names.find(name.as_bytes())?, Value::from_json(value)?))
        });
        let named = |wanted: &str| {
            Value::from_json(
                json.iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case(wanted))?
                    .1,
            )
        };
        Self {
            values: values.collect(),
            more: MORE_NAMES.map(named),
        }
    }

    fn replace(&mut self, attr: Attr, value: Option<Value>) {
        self.values.retain(|(other, _)| *other != attr);
        self.values.extend(value.map(|value| (attr, value)));
    }

    fn found(mut self, is_epoch: bool, rules: &Rules) -> Option<Found> {
        let [
            cluster,
            proc,
            written,
            last_host,
            wall_time,
            last_status,
            last_hold,
            last_start,
            shadows,
        ] = std::mem::take(&mut self.more);
        let [cluster, proc, written, wall_time, last_status, shadows] =
            [cluster, proc, written, wall_time, last_status, shadows].map(|value| value?.integer());
        let key = record::key(
            JobId {
                cluster: cluster?.try_into().ok()?,
                proc: proc?.try_into().ok()?,
            },
            &self,
        )?;
        let (status, since) = (
            Status::from_code(self.integer(Attr::STATUS)),
            self.integer(Attr::STATUS_SINCE),
        );
        let written = written.filter(|_| is_epoch);
        let is_running = written.is_none() && status == Status::Running;
        // A run that failed in its input transfer has held its slot too.
        let has_run = record::has_executed(&self, !is_running)
            || (written.is_some() && self.integer(Attr::VACATE_CODE) == Some(13));
        // A schedd that crashes before the activation fails to reconnect. If the run before ended in the
        // second of this match, the executing date may be that run's.
        let last_end = last_start
            .and_then(|time| time.integer())
            .map(|time| time.saturating_add(written.and(wall_time).unwrap_or(0)));
        let is_in_doubt = self.integer(Attr::VACATE_CODE) == Some(1008)
            && last_end >= self.integer(Attr::EXECUTING_SINCE);
        // Only a shadow writes an epoch. Any other ad may have had its dates from its owner.
        // The count of starts stays 0 if the schedd restarts before the shadow has reported it.
        let is_plausible = Some(key.start) >= self.integer(Attr::SUBMITTED)
            && (is_running || self.count(Attr::STARTS) > Some(0) || shadows > Some(0));
        let is_proven = has_run && !is_in_doubt && (is_epoch || is_plausible);
        if written.is_none() && !is_running {
            // A job that never ran has no LastRemoteHost, whatever its owner has put into RemoteHost.
            self.replace(Attr::HOST, last_host);
        }
        let vacated = self
            .integer(Attr::VACATE_TIME)
            .filter(|&time| time >= key.start);
        self.replace(Attr::VACATE_TIME, vacated.map(Value::Integer));
        self.replace(
            Attr::STARTS,
            self.count(Attr::STARTS)
                .map(|starts| Value::Integer(starts.saturating_sub(1).into())),
        );
        let run = is_proven.then(|| rules.run(key.clone(), &self)).flatten();

        let left = vacated
            .or(wall_time.map(|length| key.start.saturating_add(length)))
            .or(since);
        let (witness, status, time) = match written {
            Some(_) if self.integer(Attr::HOLD_CODE).is_some() => {
                (Witness::Epoch, Status::Held, written)
            }
            Some(_) => (Witness::Epoch, Status::Idle, written),
            None if status == Status::Completed => (Witness::Status, status, since),
            None if since
                .zip(left)
                .is_some_and(|(since, left)| since <= left.saturating_add(1)) =>
            {
                (Witness::Status, status, left)
            }
            None if Status::from_code(last_status) == Status::Held
                && self
                    .integer(Attr::VACATE_CODE)
                    .is_none_or(|code| code < 1000 || code == 1009) =>
            {
                self.replace(Attr::HOLD_CODE, last_hold);
                (Witness::Leftovers, Status::Held, left)
            }
            None => (Witness::Leftovers, Status::Idle, left),
        };
        let end = (!is_running)
            .then(|| Ending::known(time.unwrap_or(0).max(key.start), outcome(status, &self)));
        // An ad that proves no run may still tell the end of one that we saw begin.
        let fact = match run {
            Some(run) => Fact::ran(run, end, true),
            None => Fact::Ended { key, end: end? },
        };
        Some(Found {
            fact,
            witness,
            is_parallel: record::is_parallel(&self),
        })
    }
}

/// The runs in the output of a tool's `-json`, which is empty if there is no ad.
pub fn parse(output: &str, are_epochs: bool, rules: &Rules) -> Result<Vec<Found>> {
    let list = if output.trim().is_empty() {
        "[]"
    } else {
        output
    };
    let ads: Vec<&RawValue> = serde_json::from_str(list).context("it is no JSON list")?;
    // An ad that cannot be read, such as one with an endless number, must not hide the others.
    let ads = ads
        .into_iter()
        .filter_map(|ad| serde_json::from_str(ad.get()).ok());
    Ok(ads
        .filter_map(|ad| WholeAd::new(&ad, rules).found(are_epochs, rules))
        .collect())
}

/// Oldest first, and for each run its best witness first, because the ledger keeps the first word.
pub fn in_order(mut found: Vec<Found>) -> Vec<Fact> {
    found.sort_by_cached_key(|found| {
        (
            found.fact.key().start,
            found.fact.key().clone(),
            found.witness,
        )
    });
    found.into_iter().map(|found| found.fact).collect()
}

impl Found {
    /// The end of another proc of a parallel job. History has only proc 0.
    pub fn ending_for(&self, job: &str) -> Option<Self> {
        let key = RunKey {
            job: job.into(),
            ..self.fact.key().clone()
        };
        Some(Self {
            fact: Fact::Ended {
                key,
                end: self.fact.end()?,
            },
            ..*self
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Outcome::*;

    fn ending(particulars: serde_json::Value) -> Option<Option<Ending>> {
        let mut ad = json!({
            "ClusterId": 1, "ProcId": 0, "Owner": "ann", "NumJobStarts": 1, "JobCurrentStartDate": 100, "JobCurrentStartExecutingDate": 101,
            "LastRemoteHost": "n1", "LastRemoteWallClockTime": 20.0, "RequestCpus": "/Expr(1 + 1)/",
        });
        ad.as_object_mut()
            .unwrap()
            .extend(particulars.as_object().unwrap().clone());
        parse(
            &json!([ad]).to_string(),
            ad.get("EpochWriteDate").is_some(),
            &Rules::default(),
        )
        .unwrap()
        .pop()
        .filter(|found| matches!(found.fact, Fact::Ran { .. }))
        .map(|found| found.fact.end())
    }

    #[test]
    fn finds_the_end_of_the_run_not_of_the_job() {
        for (ad, time, outcome) in [
            (
                json!({"JobStatus": 4, "EnteredCurrentStatus": 130, "ExitCode": 0}),
                130,
                Completed,
            ),
            (
                json!({"JobStatus": 3, "EnteredCurrentStatus": 118, "LastVacateTime": 119}),
                119,
                Cancelled,
            ),
            (
                json!({"JobStatus": 3, "EnteredCurrentStatus": 900, "LastVacateTime": 119, "LastJobStatus": 1}),
                119,
                Preempted,
            ),
            (
                json!({"JobStatus": 3, "EnteredCurrentStatus": 900, "LastJobStatus": 5, "LastHoldReasonCode": 46}),
                120,
                Timeout,
            ),
            (
                json!({"JobStatus": 1, "EnteredCurrentStatus": 120, "LastVacateTime": 50, "ExitCode": 2}),
                120,
                Failed,
            ),
            (
                json!({"JobStatus": 2, "RemoteHost": "n1", "EpochWriteDate": 125, "ExitCode": 0}),
                125,
                Completed,
            ),
            (
                json!({"JobStatus": 2, "RemoteHost": "n1", "EpochWriteDate": 125, "ExitCode": 0, "VacateReasonCode": 1005}),
                125,
                Preempted,
            ),
            (
                json!({"JobStatus": 2, "RemoteHost": "n1", "EpochWriteDate": 125, "HoldReasonCode": 47}),
                125,
                Timeout,
            ),
        ] {
            assert_eq!(
                ending(ad.clone()),
                Some(Some(Ending::known(time, outcome))),
                "{ad}"
            );
        }
        assert_eq!(
            ending(json!({"JobStatus": 2, "RemoteHost": "n1"})),
            Some(None)
        );
    }

    #[test]
    fn finds_a_run_whose_count_was_lost_in_a_restart() {
        let ad = json!({"JobStatus": 4, "EnteredCurrentStatus": 130, "ExitCode": 0, "NumJobStarts": 0, "NumShadowStarts": 2});
        assert_eq!(ending(ad), Some(Some(Ending::known(130, Completed))));
    }

    #[test]
    fn tells_the_end_of_a_run_that_never_executed() {
        let ad = json!([{"ClusterId": 1, "ProcId": 0, "JobCurrentStartDate": 100, "JobStatus": 3, "EnteredCurrentStatus": 101}]);
        let fact = parse(&ad.to_string(), false, &Rules::default())
            .unwrap()
            .remove(0)
            .fact;
        assert!(matches!(fact, Fact::Ended { end, .. } if end == Ending::known(101, Cancelled)));
    }

    #[test]
    fn invents_no_run() {
        let lost = json!({"EpochWriteDate": 104, "RemoteHost": "n1", "VacateReasonCode": 1008, "JobCurrentStartExecutingDate": 100, "JobLastStartDate": 80});
        assert_eq!(ending(lost), None, "the executing date of the run before");
        assert_eq!(
            ending(json!({"JobStatus": 3, "JobCurrentStartExecutingDate": 50})),
            None,
            "a failed activation"
        );
        assert_eq!(
            ending(json!({"JobStatus": 3, "RemoteHost": "forged", "LastRemoteHost": null})),
            None
        );
        assert_eq!(ending(json!({"JobStatus": 3, "NumJobStarts": 0})), None);
        assert_eq!(ending(json!({"JobStatus": 3, "QDate": 500})), None);
        assert_eq!(ending(json!({"JobStatus": 4, "JobUniverse": 12})), None);
    }
}
