//! The local schedd, asked through HTCondor's own tools.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow};

use super::{
    checks::ScheddChecks,
    intake::SpoolIntake,
    record::RecordRules,
    tools::{history::History, queue, slots},
};
use crate::{
    config::{
        Settings,
        knobs::{Knobs, Reading},
    },
    ledger::Ledger,
    model::{Fact, Machine},
    scheduler::{Checks, Error, GpuIds, Intake, Queue, Result, Runs, Scheduler, ServiceState},
    spool::reader::{Access, Reader},
    sys::command::Tools,
};

pub struct Schedd {
    knobs: Knobs,
    reading: Reading,
    rules: RecordRules,
}

impl Schedd {
    pub fn new(knobs: Knobs, reading: Reading) -> Self {
        let rules = RecordRules::new(&reading.settings);
        Self {
            knobs,
            reading,
            rules,
        }
    }

    fn settings(&self) -> &Settings {
        &self.reading.settings
    }

    fn tools(&self) -> &Tools {
        &self.settings().tools
    }

    fn history(&self) -> History<'_> {
        History {
            tools: self.tools(),
            rules: &self.rules,
        }
    }
}

impl Runs for Schedd {
    fn queue(&self) -> Result<Queue> {
        Ok(queue::ask(
            self.tools(),
            &self.settings().htcondor.queue_log,
        )?)
    }

    /// The plugin writes the spool whether or not a service reads it.
    fn unrecorded(&self, _: &Ledger, _: ServiceState) -> Result<Vec<Fact>> {
        let mut all = Vec::new();
        Reader::new(&self.settings().state_dir, Access::Look).take_in(|facts| {
            all.extend(facts);
            Ok(())
        })?;
        Ok(all)
    }

    fn ended_between(&self, from: i64, until: i64) -> Result<Vec<Fact>> {
        Ok(self.history().ended_between(from, until)?)
    }

    fn runs_of(&self, jobs: &BTreeSet<String>, since: i64) -> Result<Vec<Fact>> {
        Ok(self.history().runs_of(jobs, since)?)
    }
}

impl Scheduler for Schedd {
    fn intake(&self, _: &Ledger) -> Result<Box<dyn Intake>> {
        Ok(Box::new(SpoolIntake::new(&self.settings().state_dir)))
    }

    fn check_history(&self) -> Result<()> {
        if !self.history().exists()? {
            return Err(anyhow!("neither HISTORY nor JOB_EPOCH_HISTORY is set").into());
        }
        Ok(())
    }

    fn machines(&self) -> Result<Vec<Machine>> {
        let output = self.tools().run(
            "condor_status",
            &["-json", "-attributes", slots::ATTRIBUTES],
        )?;
        let slots = slots::parse(&output).context("cannot read the output of condor_status")?;
        Ok(slots::machines(&slots, &self.rules))
    }

    fn gpu_addresses(&self) -> Result<Option<GpuIds>> {
        let mut addresses = GpuIds::new();
        let output = self.tools().run("condor_status", &["-json"])?;
        slots::add_gpu_addresses(&mut addresses, &output, &self.rules)?;
        Ok(Some(addresses))
    }

    fn has_server(&self) -> bool {
        self.settings().server().is_some()
    }

    fn cluster_on_server(&self) -> Result<Option<String>> {
        Ok(self.settings().cluster.clone())
    }

    fn check_numbering(&self) -> Result<()> {
        match self.reading.submit_id_problem() {
            Some(problem) => Err(Error::Misconfigured(anyhow!("{problem}"))),
            None => Ok(()),
        }
    }

    fn advice_if_stopped(&self) -> &'static str {
        "see SchedLog and CcsyncLog, or run ccsync check"
    }

    fn checks(&self, _: bool) -> Box<dyn Checks + '_> {
        Box::new(ScheddChecks {
            schedd: self,
            knobs: &self.knobs,
            reading: &self.reading,
        })
    }
}
