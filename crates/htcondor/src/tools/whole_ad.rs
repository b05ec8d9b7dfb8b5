//! Runs from whole job ads, as `condor_q` and `condor_history` print them.
//!
//! A whole ad mixes the job's latest match with what earlier runs left and what its owner wrote.
//! Two things are read from it: whether that match was a run, and how it ended.

use std::io::BufRead;

use anyhow::Result;
use base::model::{Ending, Fact, RunKey};
use jobads::{
    ad::{Attr, Attributes, value::Value},
    epilogue::epilogue,
    outcome::{JobStatus, code, outcome},
    record::{self, JobId, RecordRules},
};
use serde::{Deserialize, Serialize};
use serde_json::Map;

use super::ad_list;
use crate::queue_log::ARGUMENTS;

/// What only a whole ad needs, so that the plugin does not keep it.
const CLUSTER_ID: &str = "ClusterId";
const PROC_ID: &str = "ProcId";
const GLOBAL_ID: &str = "GlobalJobId";
const EPOCH_WRITTEN: &str = "EpochWriteDate";
const LAST_HOST: &str = "LastRemoteHost";
const LAST_LENGTH: &str = "LastRemoteWallClockTime";
const LAST_STATUS: &str = "LastJobStatus";
const LAST_HOLD_CODE: &str = "LastHoldReasonCode";
const LAST_HOLD_SUBCODE: &str = "LastHoldReasonSubCode";
const LAST_POOL: &str = "LastRemotePool";
const ROUNDED_MEMORY: &str = "ResidentSetSize";
const START_BEFORE: &str = "JobLastStartDate";
const SHADOW_STARTS: &str = "NumShadowStarts";

pub fn attribute_list(rules: &RecordRules) -> String {
    let further = [
        CLUSTER_ID,
        PROC_ID,
        GLOBAL_ID,
        EPOCH_WRITTEN,
        LAST_HOST,
        LAST_LENGTH,
        LAST_STATUS,
        LAST_HOLD_CODE,
        LAST_HOLD_SUBCODE,
        LAST_POOL,
        ROUNDED_MEMORY,
        START_BEFORE,
        SHADOW_STARTS,
    ];
    let mut names: Vec<&str> = rules
        .names
        .all()
        .iter()
        .map(String::as_str)
        .chain(further)
        .collect();
    if rules.sends_commands {
        names.extend(ARGUMENTS);
    }
    names.join(",")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdKind {
    /// From the queue, or from the history of jobs.
    Job,
    /// From the history of runs.
    Epoch,
}

/// When the ad was taken, in the life of the job's latest match.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Moment {
    WhileRunning,
    /// The shadow wrote it at this time, as the run ended.
    AtTheEnd(i64),
    Afterwards,
}

/// How much an ad tells about the end of its run. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Witness {
    /// The job is still in the status that the run left it in.
    Status,
    /// The run was vacated for a hold, which has been lifted since.
    PastHold,
    /// The shadow wrote the ad as the run ended. It does not know about holds and removals.
    Epoch,
    Leftovers,
}

/// How a job left its slot.
struct Departure {
    witness: Witness,
    left_for: JobStatus,
    time: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub struct Found {
    pub fact: Fact,
    witness: Witness,
    pub is_parallel: bool,
    /// The one that the job was submitted to.
    pub schedd: Option<String>,
}

impl Found {
    /// The same ending, for another proc of a parallel job.
    pub fn ending_for(&self, job: &str) -> Option<Self> {
        let key = RunKey {
            job: job.into(),
            ..self.fact.key().clone()
        };
        Some(Self {
            fact: Fact::ended(key, self.fact.end()?).with(self.fact.epilogue().clone()),
            schedd: self.schedd.clone(),
            ..*self
        })
    }
}

struct WholeAd {
    kept: Vec<(Attr, Value)>,
    json: Map<String, serde_json::Value>,
}

impl Attributes for WholeAd {
    fn value(&self, attr: Attr) -> Option<Value> {
        let (_, value) = self.kept.iter().find(|(other, _)| *other == attr)?;
        Some(value.clone())
    }
}

impl WholeAd {
    fn new(json: Map<String, serde_json::Value>, rules: &RecordRules) -> Self {
        let kept = json.iter().filter_map(|(name, value)| {
            Some((rules.names.find(name.as_bytes())?, Value::from_json(value)?))
        });
        Self {
            kept: kept.collect(),
            json,
        }
    }

    fn named(&self, wanted: &str) -> Option<Value> {
        let (_, value) = self
            .json
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        Value::from_json(value)
    }

    fn number(&self, name: &str) -> Option<i64> {
        self.named(name)?.integer()
    }

    fn replace(&mut self, attr: Attr, value: Option<Value>) {
        self.kept.retain(|(other, _)| *other != attr);
        if let Some(value) = value {
            self.kept.push((attr, value));
        }
    }

    fn key(&self) -> Option<RunKey> {
        let id = JobId {
            cluster: self.number(CLUSTER_ID)?.try_into().ok()?,
            proc: self.number(PROC_ID)?.try_into().ok()?,
        };
        record::key(id, self)
    }

    /// What is missing from the ad of a job that has run.
    fn lack(&self) -> Option<String> {
        if self.count(Attr::STARTS).unwrap_or(0) == 0 || !record::holds_slots(self) {
            return None;
        }
        let Some(key) = self.key() else {
            return Some("it has no job id or no start date".into());
        };
        let needed = [
            ("Owner", Attr::OWNER),
            ("JobCurrentStartExecutingDate", Attr::EXECUTING_SINCE),
        ];
        let (name, _) = needed
            .into_iter()
            .find(|(_, attr)| self.value(*attr).is_none())?;
        Some(format!("job {} has no {name}", key.job))
    }

    fn schedd(&self) -> Option<String> {
        let id = self.named(GLOBAL_ID)?.into_text();
        Some(id.split_once('#')?.0.to_owned())
    }

    fn status(&self) -> JobStatus {
        JobStatus::from_code(self.integer(Attr::STATUS))
    }

    fn moment(&self, kind: AdKind) -> Moment {
        match (kind, self.number(EPOCH_WRITTEN)) {
            (AdKind::Epoch, Some(time)) => Moment::AtTheEnd(time),
            _ if self.status() == JobStatus::Running => Moment::WhileRunning,
            _ => Moment::Afterwards,
        }
    }

    fn has_held_its_slot(&self, moment: Moment) -> bool {
        let failed_in_transfer = matches!(moment, Moment::AtTheEnd(_))
            && self.integer(Attr::VACATE_CODE) == Some(code::INPUT_TRANSFER);
        record::has_executed(self, moment != Moment::WhileRunning) || failed_in_transfer
    }

    /// A schedd that crashes before the activation fails to reconnect. If the run before ended in
    /// the second of this match, the executing date may be that run's.
    fn may_show_the_run_before(&self, moment: Moment) -> bool {
        let length_before = match moment {
            Moment::AtTheEnd(_) => self.number(LAST_LENGTH).unwrap_or(0),
            _ => 0,
        };
        let end_before = self
            .number(START_BEFORE)
            .map(|start| start.saturating_add(length_before));
        self.integer(Attr::VACATE_CODE) == Some(code::RECONNECT_FAILED)
            && end_before >= self.integer(Attr::EXECUTING_SINCE)
    }

    /// Only a shadow writes an epoch. Any other ad may have had its dates from its owner.
    fn has_credible_dates(&self, key: &RunKey, kind: AdKind, moment: Moment) -> bool {
        // The count of starts stays 0 if the schedd restarts before the shadow has reported it.
        let has_started = moment == Moment::WhileRunning
            || self.count(Attr::STARTS) > Some(0)
            || self.number(SHADOW_STARTS) > Some(0);
        kind == AdKind::Epoch || (has_started && Some(key.start) >= self.integer(Attr::SUBMITTED))
    }

    /// Makes the ad look as the tracker would have seen it for this run.
    fn rewind(&mut self, key: &RunKey, moment: Moment) {
        if moment == Moment::Afterwards {
            // A job that never ran has no LastRemoteHost, whatever its owner has put into RemoteHost.
            self.replace(Attr::HOST, self.named(LAST_HOST));
            self.replace(Attr::POOL, self.named(LAST_POOL));
        }
        if self.count(Attr::STARTS) > Some(1) {
            // It is the peak of all runs so far.
            self.replace(Attr::PEAK_MEMORY, None);
        } else if matches!(moment, Moment::AtTheEnd(_)) {
            // It is the schedd that rounds, and the shadow wrote this ad.
            self.replace(Attr::PEAK_MEMORY, self.named(ROUNDED_MEMORY));
        }
        if self.integer(Attr::VACATE_TIME) < Some(key.start) {
            self.replace(Attr::VACATE_TIME, None);
        }
        let earlier_starts = self
            .count(Attr::STARTS)
            .map(|starts| starts.saturating_sub(1));
        self.replace(
            Attr::STARTS,
            earlier_starts.map(|starts| Value::Integer(starts.into())),
        );
    }

    fn departure(&mut self, key: &RunKey, moment: Moment) -> Departure {
        if let Moment::AtTheEnd(time) = moment {
            let is_held = self.integer(Attr::HOLD_CODE).is_some();
            let left_for = if is_held {
                JobStatus::Held
            } else {
                JobStatus::Idle
            };
            return Departure {
                witness: Witness::Epoch,
                left_for,
                time: Some(time),
            };
        }
        let status = self.status();
        let status_since = self.integer(Attr::STATUS_SINCE);
        if status == JobStatus::Completed {
            return Departure {
                witness: Witness::Status,
                left_for: status,
                time: status_since,
            };
        }
        let by_length = self
            .number(LAST_LENGTH)
            .map(|length| key.start.saturating_add(length));
        let time = self
            .integer(Attr::VACATE_TIME)
            .or(by_length)
            .or(status_since);
        if let (Some(since), Some(left)) = (status_since, time)
            && since <= left.saturating_add(1)
        {
            return Departure {
                witness: Witness::Status,
                left_for: status,
                time,
            };
        }
        let was_held = JobStatus::from_code(self.number(LAST_STATUS)) == JobStatus::Held
            && self
                .integer(Attr::VACATE_CODE)
                .is_none_or(code::goes_with_a_hold);
        let mut left_for = JobStatus::Idle;
        if was_held {
            self.replace(Attr::HOLD_CODE, self.named(LAST_HOLD_CODE));
            self.replace(Attr::HOLD_SUBCODE, self.named(LAST_HOLD_SUBCODE));
            self.replace(Attr::HOLD_REASON, self.value(Attr::LAST_HOLD_REASON));
            left_for = JobStatus::Held;
        }
        let was_vacated =
            self.integer(Attr::VACATE_TIME).is_some() && self.integer(Attr::VACATE_CODE).is_some();
        Departure {
            witness: if was_held && was_vacated {
                Witness::PastHold
            } else {
                Witness::Leftovers
            },
            left_for,
            time,
        }
    }

    fn arguments(&self) -> String {
        let mut texts = ARGUMENTS
            .iter()
            .filter_map(|name| Some(self.named(name)?.into_text()));
        texts.find(|text| !text.is_empty()).unwrap_or_default()
    }

    fn into_found(mut self, kind: AdKind, rules: &RecordRules) -> Option<Found> {
        let key = self.key()?;
        let moment = self.moment(kind);
        let proves_a_run = self.has_held_its_slot(moment)
            && !self.may_show_the_run_before(moment)
            && self.has_credible_dates(&key, kind, moment);
        self.rewind(&key, moment);
        let run = if proves_a_run {
            rules.run(key.clone(), &self)
        } else {
            None
        };
        let Departure {
            witness,
            left_for,
            time,
        } = self.departure(&key, moment);
        let end = match moment {
            Moment::WhileRunning => None,
            _ => Some(Ending::known(
                time.unwrap_or(0).max(key.start),
                outcome(left_for, &self),
            )),
        };
        let single_run = run.as_ref().filter(|_| !record::is_parallel(&self));
        let told = end.map(|end| epilogue(left_for, &self, single_run.map(|run| (run, end))));
        // An ad that proves no run may still tell the end of one that we saw begin.
        let fact = match run {
            Some(mut run) => {
                record::add_arguments(&mut run, &self.arguments());
                Fact::ran(run, end, true)
            }
            None => Fact::ended(key, end?),
        };
        Some(Found {
            fact: fact.with(told.unwrap_or_default()),
            witness,
            is_parallel: record::is_parallel(&self),
            schedd: self.schedd(),
        })
    }
}

/// The runs in the output of a tool's `-json`. Returns the number of ads that had to be skipped.
pub fn each(
    output: impl BufRead,
    kind: AdKind,
    rules: &RecordRules,
    mut visit: impl FnMut(Found) -> Result<()>,
) -> Result<usize> {
    let mut in_doubt = 0;
    let unreadable = ad_list::each(output, |json| {
        let ad = WholeAd::new(json, rules);
        if let Some(lack) = ad.lack() {
            log::warn!("an ad in the history is skipped, because {lack}");
            in_doubt += 1;
        }
        ad.into_found(kind, rules).map_or(Ok(()), &mut visit)
    })?;
    Ok(unreadable + in_doubt)
}

/// For an output that is small enough to be in memory.
pub fn parse(output: &str, kind: AdKind, rules: &RecordRules) -> Result<Vec<Found>> {
    let mut all = Vec::new();
    each(output.as_bytes(), kind, rules, |found| {
        all.push(found);
        Ok(())
    })?;
    Ok(all)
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use base::model::Outcome::*;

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
            if ad.get("EpochWriteDate").is_some() {
                AdKind::Epoch
            } else {
                AdKind::Job
            },
            &RecordRules::default(),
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
        let fact = parse(&ad.to_string(), AdKind::Job, &RecordRules::default())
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
