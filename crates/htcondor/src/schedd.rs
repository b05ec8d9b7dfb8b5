//! The local schedd, asked through HTCondor's own tools.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::{Context, anyhow};
use base::{
    config::{
        Settings,
        knobs::{self, Knobs, Reading},
    },
    model::{Binding, Fact, Machine, WrittenId},
    spool::reader::{Access, Reader},
    sys::command::Tools,
};
use jobads::record::RecordRules;
use ledger::{
    Ledger,
    scheduler::{
        Checks, Error, GpuIds, HistoryState, Intake, Portions, Queue, Result, Runs, Scheduler,
        ServiceState, Sighting, steps,
    },
};

use crate::{
    checks::ScheddChecks,
    intake::SpoolIntake,
    tools::{
        access,
        history::History,
        local_schedd::LocalSchedd,
        queue, search,
        slots::{self, Slot},
    },
};

pub struct Schedd {
    knobs: Knobs,
    reading: Reading,
    rules: RecordRules,
    local: LocalSchedd,
    skipped: AtomicUsize,
}

impl Schedd {
    pub fn new(knobs: Knobs, reading: Reading) -> Self {
        let rules = RecordRules::new(&reading.settings);
        let local = LocalSchedd::new(&knobs, &reading.settings.tools);
        Self {
            knobs,
            reading,
            rules,
            local,
            skipped: AtomicUsize::new(0),
        }
    }

    fn settings(&self) -> &Settings {
        &self.reading.settings
    }

    fn tools(&self) -> &Tools {
        &self.settings().tools
    }

    /// Its name by its knobs and by its own word, and those that the ledger has known it by.
    fn names(&self, binding: &Binding) -> Vec<String> {
        let mut names = vec![knobs::schedd_name(&self.knobs)];
        names.extend(self.local.advertised_name());
        names.extend(binding.sources().map(str::to_owned));
        names
    }

    fn histories(&self, binding: &Binding) -> History<'_> {
        History {
            schedd: &self.local,
            names: self.names(binding),
            rules: &self.rules,
            skipped: &self.skipped,
        }
    }

    /// Those on the site's own hosts.
    fn slots(&self, attributes: &str) -> Result<Vec<Slot>> {
        let output = self
            .tools()
            .run("condor_status", &["-json", "-attributes", attributes])
            .map_err(access::with_hint)?;
        let mut slots = slots::parse(&output).context("cannot read the output of condor_status")?;
        slots.retain(|slot| {
            slot.whole_host()
                .is_none_or(|host| !self.settings().ignore.is_foreign(host, false))
        });
        Ok(slots)
    }

    fn spool(&self, ledger: &Ledger, access: Access) -> Result<Reader> {
        let binding = ledger.binding()?;
        let name = knobs::schedd_name(&self.knobs);
        let older_name = knobs::schedd_name_with_host(&self.knobs);
        Ok(Reader::new(
            &self.settings().state_dir,
            binding
                .sources()
                .chain([name.as_str(), older_name.as_str()]),
            access,
        ))
    }
}

impl Runs for Schedd {
    /// The address and the files that we ask come from the same knobs.
    fn source(&self) -> Result<String> {
        Ok(knobs::schedd_name(&self.knobs))
    }

    fn queue(&self) -> Result<Queue> {
        Ok(queue::ask(&self.local, &self.settings().htcondor.queue_log)
            .map_err(access::with_hint)?)
    }

    /// The plugin writes the spool whether or not a service reads it.
    fn unrecorded(&self, ledger: &Ledger, _: ServiceState) -> Result<Vec<Fact>> {
        let mut all = Vec::new();
        self.spool(ledger, Access::Look)?.take_in(|facts| {
            all.extend(facts);
            Ok(())
        })?;
        Ok(all)
    }

    fn history_state(&self) -> Result<HistoryState> {
        Ok(self.histories(&Binding::default()).state()?)
    }

    fn ended_between(&self, binding: &Binding, from: i64, until: i64) -> Result<Vec<Fact>> {
        Ok(self.histories(binding).ended_between(from, until)?)
    }

    fn history<'a>(&'a self, binding: &'a Binding, from: i64, until: i64) -> Result<Portions<'a>> {
        if steps(from, until).count() > 1 {
            let portions = self.histories(binding).in_portions(from, until)?;
            return Ok(Box::new(portions.map(|portion| Ok(portion?))));
        }
        Ok(Box::new(steps(from, until).map(|(from, until)| {
            self.ended_between(binding, from, until)
        })))
    }

    fn divided_gpus(&self) -> Result<HashMap<(String, String), u32>> {
        let mut parts = HashMap::new();
        for machine in self.machines()? {
            for name in machine.gpu_names {
                *parts.entry((machine.host.clone(), name)).or_default() += 1;
            }
        }
        parts.retain(|_, count| *count > 1);
        Ok(parts)
    }

    fn take_skipped(&self) -> usize {
        self.skipped.swap(0, Ordering::Relaxed)
    }

    fn runs_of(&self, binding: &Binding, jobs: &BTreeSet<String>, since: i64) -> Result<Vec<Fact>> {
        Ok(self.histories(binding).runs_of(jobs, since)?)
    }
}

impl Scheduler for Schedd {
    fn intake(&self, ledger: &Ledger) -> Result<Box<dyn Intake>> {
        Ok(Box::new(SpoolIntake::new(
            self.settings(),
            self.local.tools().clone(),
            self.spool(ledger, Access::Consume)?,
        )))
    }

    fn check_history(&self) -> Result<()> {
        if !self.histories(&Binding::default()).exists() {
            return Err(anyhow!("neither HISTORY nor JOB_EPOCH_HISTORY is set").into());
        }
        Ok(())
    }

    fn look_for(&self, binding: &Binding, id: WrittenId) -> Result<Vec<Sighting>> {
        if !matches!(
            id,
            WrittenId::Proc {
                cluster: 1..=0x7fff_ffff,
                ..
            } | WrittenId::Number(1..=0x7fff_ffff)
        ) {
            return Ok(Vec::new());
        }
        let found = search::jobs_named(&self.local, id)?;
        let Some(since) = found.iter().map(|job| job.submitted).min() else {
            return Ok(Vec::new());
        };
        let mut runs = self.runs_of(
            binding,
            &found.iter().map(|job| job.job.clone()).collect(),
            since,
        )?;
        runs.retain(|fact| matches!(fact, Fact::Ran { .. }));
        // The best witness of each run comes first. An epoch, for one, takes a hold for an eviction.
        runs.dedup_by(|later, first| later.key() == first.key());
        let jobs_with_runs = BTreeSet::from_iter(runs.iter().map(|fact| fact.key().job.as_str()));
        let has_run = |job: &str| jobs_with_runs.contains(job);
        let mut sightings = Vec::from_iter(
            found
                .iter()
                .filter_map(|job| job.sighting(has_run(&job.job))),
        );
        sightings.extend(runs.into_iter().map(Sighting::Ran));
        Ok(sightings)
    }

    fn machines(&self) -> Result<Vec<Machine>> {
        let resources = &self.settings().htcondor.gpu_resources;
        let mut slots = self.slots(&slots::attributes_for_machines(resources))?;
        for slot in &mut slots {
            slot.count_as_gpus(resources);
        }
        Ok(slots::machines(&slots, &self.rules))
    }

    /// The collector knows those of every schedd.
    fn suspended_jobs(&self) -> Result<HashSet<String>> {
        let arguments = ["-constraint", r#"Activity == "Suspended""#, "-af", "JobId"];
        let output = self.tools().run("condor_status", &arguments)?;
        Ok(output.lines().map(|job| job.trim().to_owned()).collect())
    }

    fn mail_domain(&self) -> Result<Option<String>> {
        let knob = |name| knobs::value_of(&self.knobs, name);
        Ok(knob("EMAIL_DOMAIN")
            .or(knob("UID_DOMAIN"))
            .map(str::to_owned))
    }

    fn gpu_addresses(&self) -> Result<Option<GpuIds>> {
        let mut addresses = GpuIds::new();
        let output = self
            .tools()
            .run("condor_status", &["-json"])
            .map_err(access::with_hint)?;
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
            history: self.histories(&Binding::default()),
            knobs: &self.knobs,
            reading: &self.reading,
        })
    }
}
