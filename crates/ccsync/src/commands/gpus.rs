//! `ccsync gpus`

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use base::{
    exit::{Exit, OrExit, Result},
    model::{Machine, MachineState, Node, meta},
    sys::{
        state_dir,
        text::{counted, percent},
        time,
    },
};
use cockpit::{
    Api, Delivery, ServerJob, Tracked,
    hardware::Hardware,
    watch::{self, Watcher},
};
use ledger::{Ledger, Selection};
use serde::Serialize;
use strum::IntoStaticStr;

use super::{Answer, Report, Text, site::Site};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Holder {
    id: String,
    scheduler_job_id: String,
    job_id: i64,
    user: String,
    since: i64,
    /// The GPU's id in the run's record on the server, which an older GPU map may have given.
    sent_id: Option<String>,
    /// The access point, if it is another one.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
}

impl Holder {
    fn id_with_its_source(&self) -> String {
        match &self.source {
            Some(source) => format!("{} of {source}", self.id),
            None => self.id.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum GpuState {
    #[default]
    Free,
    Held,
    /// A card that is divided among runs.
    Shared,
    /// A whole card that several runs hold.
    Conflict,
    Down,
    /// Its host has GPUs in use that the ledger cannot name.
    Unknown,
}

impl GpuState {
    fn name(self) -> &'static str {
        self.into()
    }
}

impl Serialize for GpuState {
    fn serialize<S: serde::Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        out.serialize_str(self.name())
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Gpu {
    host: String,
    gpu: String,
    id: Option<String>,
    state: GpuState,
    runs: Vec<Holder>,
    /// The mean of the last minutes, from 0 to 1.
    load: Option<f64>,
    /// How many runs may have it at once. HTCondor lists a divided card once for each part.
    #[serde(skip)]
    parts: usize,
    #[serde(skip)]
    is_held_whole: bool,
}

impl Gpu {
    fn add_holder(
        &mut self,
        entry: &Tracked,
        node: &Node,
        sent_id: Option<&String>,
        source: Option<&str>,
    ) {
        self.runs.push(Holder {
            id: entry.run.written_id(),
            since: entry.run.key.start,
            sent_id: sent_id.cloned(),
            source: source.map(str::to_owned),
            scheduler_job_id: entry.run.key.job.clone(),
            job_id: entry.delivery.id(),
            user: entry.run.user.clone(),
        });
        self.is_held_whole |= !node.shares_gpus;
        self.state = match self.runs.len() {
            1 => GpuState::Held,
            runs if self.is_held_whole && runs > self.parts => GpuState::Conflict,
            _ => GpuState::Shared,
        };
    }
}

/// By host and name.
#[derive(Default)]
struct Survey(BTreeMap<String, BTreeMap<String, Gpu>>);

impl Survey {
    fn gpu(&mut self, host: &str, name: &str) -> &mut Gpu {
        let of_host = self.0.entry(host.into()).or_default();
        of_host.entry(name.into()).or_insert_with(|| Gpu {
            host: host.into(),
            gpu: name.into(),
            ..Gpu::default()
        })
    }

    /// The server's record can be older than our ledger, so it gets no card that a run of ours holds.
    fn add_foreign_holder(&mut self, job: &ServerJob, hardware: &Hardware) {
        let entry = job.as_tracked();
        for (resource, node) in job.content.resources.iter().zip(&entry.run.nodes) {
            let of_host = self
                .0
                .get_mut(&resource.hostname)
                .into_iter()
                .flat_map(BTreeMap::values_mut);
            for gpu in of_host.filter(|gpu| gpu.runs.len() < gpu.parts) {
                let id = hardware.gpu_id(&gpu.host, &gpu.gpu);
                if let Some(sent_id) = resource
                    .accelerators
                    .iter()
                    .find(|sent| Some(sent.as_str()) == id)
                {
                    gpu.add_holder(&entry, node, Some(sent_id), job.meta(meta::SOURCE));
                }
            }
        }
    }

    /// Parallel jobs, and jobs that the server does not list yet, hold GPUs that we cannot name.
    fn doubt_free_gpus(&mut self, machine: &Machine) {
        let Some(of_host) = self.0.get_mut(&machine.host) else {
            return;
        };
        let named: usize = of_host.values().map(|gpu| gpu.runs.len()).sum();
        if (named as u64) < machine.gpus.used {
            for gpu in of_host
                .values_mut()
                .filter(|gpu| gpu.state == GpuState::Free)
            {
                gpu.state = GpuState::Unknown;
            }
        }
    }
}

fn survey(
    machines: &[Machine],
    running: &[Tracked],
    foreign: &[ServerJob],
    hardware: &Hardware,
) -> Vec<Gpu> {
    let mut survey = Survey::default();
    for machine in machines {
        for name in &machine.gpu_names {
            let gpu = survey.gpu(&machine.host, name);
            gpu.parts += 1;
            if machine.state == MachineState::Down {
                gpu.state = GpuState::Down;
            }
        }
    }
    for entry in running {
        for (index, node) in entry.run.nodes.iter().enumerate() {
            let host = hardware.host_name(node);
            let sent = entry
                .delivery
                .copy()
                .gpu_ids
                .get(index)
                .map_or(&[][..], Vec::as_slice);
            for (position, name) in node.gpus.iter().enumerate() {
                // Positions tell only if each GPU got an id of its own.
                let sent_id = if sent.len() == node.gpus.len() {
                    sent.get(position)
                } else {
                    sent.iter()
                        .find(|id| hardware.gpu_id(host, name) == Some(id))
                };
                survey
                    .gpu(host, name)
                    .add_holder(entry, node, sent_id, None);
            }
        }
    }
    for job in foreign {
        survey.add_foreign_holder(job, hardware);
    }
    for machine in machines {
        survey.doubt_free_gpus(machine);
    }
    let mut gpus: Vec<Gpu> = survey
        .0
        .into_values()
        .flat_map(BTreeMap::into_values)
        .collect();
    for gpu in &mut gpus {
        gpu.id = hardware.gpu_id(&gpu.host, &gpu.gpu).map(str::to_owned);
    }
    // The length makes 2 sort before 10.
    gpus.sort_by(|a, b| (&a.host, a.gpu.len()).cmp(&(&b.host, b.gpu.len())));
    gpus
}

/// The running jobs of other sources, on the hosts whose cards our ledger cannot account for.
fn foreign_jobs(site: &Site, ledger: &Ledger, gpus: &[Gpu]) -> anyhow::Result<Vec<ServerJob>> {
    let unknown = gpus.iter().filter(|gpu| gpu.state == GpuState::Unknown);
    let hosts = BTreeSet::from_iter(unknown.map(|gpu| gpu.host.as_str()));
    if hosts.is_empty() {
        return Ok(Vec::new());
    }
    let server = site
        .clone()
        .with_server()?
        .settings
        .server()
        .context("no server is configured")?;
    let mut api = Api::connect(&server);
    let mut foreign = Vec::new();
    for job in api.running_jobs(&server.cluster)? {
        let mut with_cards = job
            .content
            .resources
            .iter()
            .filter(|node| !node.accelerators.is_empty());
        if with_cards.any(|node| hosts.contains(node.hostname.as_str()))
            && ledger
                .find::<Delivery>(job.job_id, job.start_time)?
                .is_none()
        {
            foreign.push(api.job(job.row)?);
        }
    }
    foreign.retain(|job| !job.is_no_run());
    Ok(foreign)
}

fn add_loads(site: &Site, gpus: &mut [Gpu]) -> anyhow::Result<()> {
    const RECENT: i64 = 300;
    let site = site.clone().with_server()?;
    let mut watcher = Watcher::connect(&site.settings).with_context(watch::how_to_switch_on)?;
    let hosts = Vec::from_iter(gpus.iter().map(|gpu| gpu.host.as_str()));
    let loads = watcher.recent_gpu_loads(&hosts, RECENT, time::now())?;
    for gpu in gpus {
        let sent_id = gpu.runs.iter().find_map(|run| run.sent_id.clone());
        gpu.load = gpu
            .id
            .clone()
            .or(sent_id)
            .and_then(|id| loads.get(&(gpu.host.clone(), id)).copied());
    }
    Ok(())
}

pub fn run(site: &Site) -> Result<Answer<Vec<Gpu>>> {
    let hardware = Hardware::new(&site.settings).or_exit(Exit::Config)?;
    if let Err(problem) = hardware.map_health() {
        log::warn!("{problem}");
    }
    let machines = site.scheduler.machines();
    if machines.is_ok() {
        site.own_scheduler()?;
    }
    let machines = machines.unwrap_or_else(|cause| {
        log::warn!("free GPUs are not shown: {cause:#}");
        Vec::new()
    });
    let ledger = site.ledger()?;
    let running = ledger.list_tracked(Selection::Running)?;
    let mut gpus = survey(&machines, &running, &[], &hardware);
    match foreign_jobs(site, &ledger, &gpus) {
        Ok(foreign) => gpus = survey(&machines, &running, &foreign, &hardware),
        Err(cause) => log::warn!("the jobs of other access points are not shown: {cause}"),
    }
    if let Err(cause) = add_loads(site, &mut gpus) {
        log::info!("the loads are not shown: {cause}");
    }
    if !state_dir::is_locked(&site.settings.state_dir) {
        log::warn!("the service is not running, so this may be out of date");
    }
    let verdict = match gpus
        .iter()
        .filter(|gpu| gpu.state == GpuState::Conflict)
        .count()
    {
        0 => Ok(()),
        count => Err(Exit::Unhealthy.saying(format!(
            "more than one run holds {}; ccsync reconcile closes runs that are over",
            counted(count, "whole GPU")
        ))),
    };
    Ok(Answer {
        report: gpus,
        verdict,
    })
}

impl Report for Vec<Gpu> {
    fn write(&self, text: &mut Text) {
        if self.is_empty() {
            return text.line("No GPU was found.");
        }
        let row = |gpu: &Gpu| {
            let list =
                |part: fn(&Holder) -> &str| Vec::from_iter(gpu.runs.iter().map(part)).join(",");
            [
                gpu.host.clone(),
                gpu.gpu.clone(),
                gpu.id.clone().unwrap_or("-".into()),
                gpu.state.name().into(),
                Vec::from_iter(gpu.runs.iter().map(Holder::id_with_its_source)).join(","),
                list(|run| &run.user),
                gpu.runs
                    .iter()
                    .map(|run| run.since)
                    .min()
                    .map(time::local)
                    .unwrap_or_default(),
                list(|run| run.sent_id.as_deref().unwrap_or("-")),
                gpu.load.map_or("-".into(), |_| percent(gpu.load)),
            ]
        };
        let header = [
            "HOST",
            "GPU",
            "ID IN COCKPIT",
            "STATE",
            "JOB",
            "USER",
            "SINCE",
            "ID THAT WAS SENT",
            "LOAD",
        ];
        text.table(header, self.iter().map(row));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{run, settings};
    use base::model::{Amount, Fact, Origin};
    use ledger::Ledger;

    #[test]
    fn flags_only_a_whole_gpu_that_is_held_twice() {
        let holds = [
            ("a", false),
            ("a", false),
            ("b", true),
            ("b", true),
            ("c", false),
            ("c", false),
            ("d", false),
        ];
        let facts = (1..).zip(holds).map(|(job, (gpu, shares_gpus))| {
            let mut run = run(&format!("{job}"), 1);
            (run.nodes[0].gpus, run.nodes[0].shares_gpus) = (vec![gpu.into()], shares_gpus);
            Fact::ran(run, None, false)
        });
        let mut ledger = Ledger::in_memory().unwrap();
        ledger
            .record(&settings(Origin::Slurm), &Vec::from_iter(facts), 0)
            .unwrap();
        for (used, last) in [(5, "free"), (8, "unknown")] {
            let gpu_names = ["a", "b", "c", "c", "d", "e"].map(String::from).into();
            let machine = Machine {
                host: "n01".into(),
                gpu_names,
                gpus: Amount { used, total: 6 },
                ..Machine::default()
            };
            let gpus = survey(
                &[machine],
                &ledger.list_tracked(Selection::Running).unwrap(),
                &[],
                &Hardware::default(),
            );
            assert_eq!(
                Vec::from_iter(gpus.iter().map(|gpu| gpu.state.name())),
                ["conflict", "shared", "shared", "held", last]
            );
        }
    }
}
