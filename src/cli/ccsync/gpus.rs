//! `ccsync gpus`

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::Serialize;

use super::output::{self};
use crate::{
    cli::{
        ccsync::{output::Format, site::Site},
        exit::{Exit, OrExit},
    },
    hardware::Hardware,
    ledger::{Entry, Selection},
    model::{Machine, MachineState},
    sys::state_dir,
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Holder {
    scheduler_job_id: String,
    job_id: i64,
    user: String,
}

#[derive(Debug, Default, Serialize)]
struct Gpu {
    host: String,
    gpu: String,
    id: Option<String>,
    /// `free`, `held`, `shared`, `conflict`, `down` or `unknown`
    state: &'static str,
    runs: Vec<Holder>,
    /// How many runs may have it at once. HTCondor lists a divided card once for each part.
    #[serde(skip)]
    parts: usize,
    #[serde(skip)]
    held_whole: usize,
}

fn survey(machines: &[Machine], running: Vec<Entry>, hardware: &Hardware) -> Vec<Gpu> {
    // The length makes 2 sort before 10.
    let mut gpus: BTreeMap<(String, usize, String), Gpu> = BTreeMap::new();
    let place = |host: &str, gpu: &str| (host.to_owned(), gpu.len(), gpu.to_owned());
    for (machine, name) in machines
        .iter()
        .flat_map(|machine| machine.gpu_names.iter().map(move |name| (machine, name)))
    {
        let gpu = gpus.entry(place(&machine.host, name)).or_default();
        (gpu.parts, gpu.state) = (
            gpu.parts + 1,
            if machine.state == MachineState::Down {
                "down"
            } else {
                "free"
            },
        );
    }
    for entry in &running {
        for (node, name) in entry
            .run
            .nodes
            .iter()
            .flat_map(|node| node.gpus.iter().map(move |name| (node, name)))
        {
            let gpu = gpus.entry(place(&node.host, name)).or_default();
            gpu.runs.push(Holder {
                scheduler_job_id: entry.run.key.job.clone(),
                job_id: entry.id,
                user: entry.run.user.clone(),
            });
            gpu.held_whole += usize::from(!node.shares_gpus);
            gpu.state = match gpu.runs.len() {
                1 => "held",
                runs if gpu.held_whole > 0 && runs > gpu.parts => "conflict",
                _ => "shared",
            };
        }
    }
    // Another schedd's jobs, and parallel jobs, hold GPUs that our ledger cannot name.
    for machine in machines {
        let of_host = || {
            gpus.range(place(&machine.host, "")..)
                .take_while(|((host, ..), _)| *host == machine.host)
        };
        if of_host().map(|(_, gpu)| gpu.runs.len() as u64).sum::<u64>() < machine.gpus.used {
            for name in &machine.gpu_names {
                gpus.entry(place(&machine.host, name)).and_modify(|gpu| {
                    gpu.state = if gpu.state == "free" {
                        "unknown"
                    } else {
                        gpu.state
                    }
                });
            }
        }
    }
    let named = |((host, _, gpu), found): ((String, usize, String), Gpu)| Gpu {
        id: hardware.gpu_id(&host, &gpu).map(str::to_owned),
        host,
        gpu,
        ..found
    };
    gpus.into_iter().map(named).collect()
}

pub fn run(site: &Site, format: Format) -> Result<()> {
    let hardware = Hardware::new(&site.settings).or_exit(Exit::Config)?;
    hardware
        .map_health()
        .err()
        .inspect(|problem| log::warn!("{problem}"));
    let machines = site.scheduler().machines().unwrap_or_else(|cause| {
        log::warn!("free GPUs are not shown: {cause:#}");
        Vec::new()
    });
    let gpus = survey(
        &machines,
        site.ledger()?.list(Selection::Running)?,
        &hardware,
    );
    if !state_dir::is_locked(&site.settings.state_dir) {
        log::warn!("the service is not running, so this may be out of date");
    }
    let row = |gpu: &Gpu| {
        let list = |part: fn(&Holder) -> &str| Vec::from_iter(gpu.runs.iter().map(part)).join(",");
        [
            gpu.host.clone(),
            gpu.gpu.clone(),
            gpu.id.clone().unwrap_or("-".into()),
            gpu.state.into(),
            list(|run| &run.scheduler_job_id),
            list(|run| &run.user),
        ]
    };
    if format.json {
        output::json(&gpus)?
    } else {
        output::table(
            ["HOST", "GPU", "ID IN COCKPIT", "STATE", "JOB", "USER"],
            gpus.iter().map(row),
        )?
    }
    match gpus.iter().filter(|gpu| gpu.state == "conflict").count() {
        0 => Ok(()),
        count => bail!(Exit::Unhealthy.saying(format!("{count} whole GPUs are held by more than one run; ccsync reconcile closes runs that are over"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        ledger::Ledger,
        model::{Amount, Fact, Origin},
        testing::{run, settings},
    };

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
                ledger.list(Selection::Running).unwrap(),
                &Hardware::default(),
            );
            assert_eq!(
                Vec::from_iter(gpus.iter().map(|gpu| gpu.state)),
                ["conflict", "shared", "shared", "held", last]
            );
        }
    }
}
