//! What a record on the server tells of its run, for when no ledger has the run.

use base::model::{
    Allotment, Detail, Epilogue, Exit, Node, Origin, Run, RunKey, SeriesLoads, Suspension, info,
    meta,
};
use ledger::Entry;
use serde::{Deserialize, Serialize};

use crate::{Delivery, ServerJob, Tracked, hardware::Resource, placeholder};

/// What reports and the watch need of a run beyond ClusterCockpit's own fields. Records hold it, so the names are a format.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct RecordedAllotment {
    #[serde(flatten)]
    allotment: Allotment,
    /// As the scheduler counts them.
    cpus: Option<u32>,
    gpus: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    shares_gpus: bool,
}

pub(crate) fn allotment_of(run: &Run) -> Option<String> {
    let recorded = RecordedAllotment {
        allotment: run.allotment.clone(),
        cpus: Some(run.counted_cpus()),
        gpus: Some(run.gpus),
        shares_gpus: run.has_parts_of_gpus(),
    };
    serde_json::to_string(&recorded).ok()
}

/// What a report needs to compute an ended run's figures. Records hold it, so the names are a format.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Evidence {
    #[serde(flatten)]
    measured: Epilogue,
    /// It can become known after the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu_share: Option<f64>,
}

/// It changes only when a figure does, so it costs no request of its own.
pub(crate) fn evidence_of(entry: &Entry) -> Option<Detail> {
    let told = entry.epilogue.clone();
    let suspension = Suspension {
        seconds: entry.suspended,
        ..Suspension::default()
    };
    let evidence = Evidence {
        measured: Epilogue {
            exit: None,
            reason: None,
            peak_memory_mb: None,
            awaits_usage: false,
            suspension: (entry.suspended > 0).then_some(suspension),
            series: told
                .series
                .clone()
                .filter(|loads| *loads != SeriesLoads::default()),
            ..told
        },
        gpu_share: entry.run.allotment.gpu_share,
    };
    let value = serde_json::to_string(&evidence).ok()?;
    (evidence != Evidence::default()).then_some(Detail {
        key: None,
        label: info::EVIDENCE,
        value,
    })
}

impl ServerJob {
    fn evidence(&self) -> Option<Evidence> {
        // Until the ending is added, the last entry can be one that the owner wrote.
        self.meta(meta::END_REASON)?;
        let (_, last) = self.meta(meta::SLURM_INFO)?.rsplit_once('\n')?;
        let json = last.strip_prefix(info::EVIDENCE)?.strip_prefix('=')?;
        serde_json::from_str(json).ok()
    }

    /// For a record of any source. One of another bridge has only its number, and counts as Slurm's.
    pub fn as_tracked(&self) -> Tracked {
        let key = RunKey {
            job: self
                .meta(meta::SCHEDULER_JOB_ID)
                .map_or(self.job_id.to_string(), str::to_owned),
            start: self.start_time,
            attempt: self
                .meta(meta::ATTEMPT)
                .and_then(|text| text.parse().ok())
                .unwrap_or(0),
        };
        let origin = self
            .submit_id()
            .map_or(Origin::Slurm, |submit_id| Origin::Condor { submit_id });
        let mut tracked = self.to_tracked(key, origin);
        for key in [meta::JOB_NAME, meta::SUBMIT_TIME] {
            let value = self.meta(key).map(|value| (key.into(), value.into()));
            tracked.run.meta.extend(value);
        }
        if let Some(Evidence {
            measured,
            gpu_share,
        }) = self.evidence()
        {
            tracked.suspended = measured
                .suspension
                .map_or(0, |suspension| suspension.seconds);
            tracked.run.allotment.gpu_share = gpu_share;
            let Epilogue {
                exit,
                reason,
                peak_memory_mb,
                ..
            } = self.to_epilogue();
            tracked.epilogue = Epilogue {
                exit,
                reason,
                peak_memory_mb,
                ..measured
            };
        }
        tracked
    }

    /// One of the jobs that `resend` and `erase` need for a moment.
    pub fn is_no_run(&self) -> bool {
        self.meta(meta::TRIAL_OF).is_some() || self.meta(meta::JOB_NAME) == Some(placeholder::NAME)
    }

    /// For a run that is in no ledger at hand.
    pub fn to_tracked(&self, key: RunKey, origin: Origin) -> Tracked {
        let run = self.to_run(key);
        let entry = Entry {
            row: 0,
            origin,
            number: run.earlier_runs + 1,
            run,
            end: self.ending(),
            epilogue: self.to_epilogue(),
            suspended: 0,
            is_summed: false,
            is_announced: false,
        };
        Tracked::new(entry, Delivery::of_record(self))
    }

    /// What the record tells of its run.
    pub fn to_run(&self, key: RunKey) -> Run {
        let content = &self.content;
        let number = self
            .meta(meta::RUN_NUMBER)
            .and_then(|text| text.parse().ok());
        let (info_at_the_start, _) =
            info::split_off_ending(self.meta(meta::SLURM_INFO).unwrap_or_default());
        let recorded = self
            .meta(meta::ALLOTMENT)
            .and_then(|json| serde_json::from_str(json).ok());
        let recorded: RecordedAllotment = recorded.unwrap_or_default();
        let node_of = |resource: &Resource| Node {
            shares_gpus: recorded.shares_gpus,
            ..Node::named(resource.hostname.clone())
        };
        Run {
            key,
            user: content.user.clone(),
            project: content.project.clone(),
            partition: content.partition.clone(),
            cpus: content.num_hwthreads,
            accounted_cpus: recorded.cpus.filter(|&cpus| cpus != content.num_hwthreads),
            gpus: recorded.gpus.unwrap_or(content.num_acc),
            nodes: content.resources.iter().map(node_of).collect(),
            allotment: recorded.allotment,
            array_id: Some(self.array_job_id).filter(|&id| id != 0),
            earlier_runs: number.map_or(0, |number: u32| number.saturating_sub(1)),
            walltime: self.walltime,
            sharing: self.sharing().unwrap_or_default(),
            meta: vec![(meta::SLURM_INFO.into(), info_at_the_start.into())],
            ..Run::default()
        }
    }

    /// What the record tells of its run's ending.
    pub fn to_epilogue(&self) -> Epilogue {
        let number = |key| self.meta(key)?.parse().ok();
        let exit_code = number(meta::EXIT_CODE).map(Exit::Code);
        Epilogue {
            exit: exit_code.or(number(meta::EXIT_SIGNAL).map(Exit::Signal)),
            reason: self.meta(meta::END_REASON).map(str::to_owned),
            peak_memory_mb: number(meta::PEAK_MEMORY).map(u64::from),
            ..Epilogue::default()
        }
    }
}
