//! What a record on the server tells of its run, for when no ledger has the run.

use base::model::{Epilogue, Exit, Node, Origin, Run, RunKey, info, meta};
use ledger::Entry;

use crate::{Delivery, ServerJob, Tracked};

impl ServerJob {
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
        let hosts = content.resources.iter().map(|node| node.hostname.clone());
        Run {
            key,
            user: content.user.clone(),
            project: content.project.clone(),
            partition: content.partition.clone(),
            cpus: content.num_hwthreads,
            gpus: content.num_acc,
            nodes: hosts.map(Node::named).collect(),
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
