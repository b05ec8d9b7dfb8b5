//! Slot ads from `condor_status -json`: the use of each machine, and the addresses of its GPUs.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base::{
    model::{Amount, Condition, Machine, MachineState, pci},
    sys::{command::Tools, text::items},
};
use jobads::{holding, record::RecordRules};
use ledger::scheduler::GpuIds;
use serde_json::{Map, Value};

const ATTRIBUTES: &str = "Name,Machine,State,Activity,Draining,DrainReason,Offline,PartitionableSlot,TotalSlots,Cpus,Memory,GPUs,TotalCpus,TotalMemory,TotalGPUs,AssignedGPUs";

pub fn attributes_for_machines(gpu_resources: &[String]) -> String {
    let further = gpu_resources
        .iter()
        .map(|name| format!(",{name},Total{name},Assigned{name}"));
    format!("{ATTRIBUTES}{}", String::from_iter(further))
}

pub struct Slot(Map<String, Value>);

fn get<'a>(ad: &'a Map<String, Value>, wanted: &str) -> Option<&'a Value> {
    ad.iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
        .map(|(_, value)| value)
}

/// A list of ads, one ad, or nothing at all.
pub fn parse(output: &str) -> Result<Vec<Slot>> {
    let ads = match output.trim_start().chars().next() {
        None => Vec::new(),
        Some('{') => serde_json::Deserializer::from_str(output)
            .into_iter()
            .collect::<Result<_, _>>()?,
        Some(_) => serde_json::from_str::<Vec<Map<String, Value>>>(output)?,
    };
    Ok(ads.into_iter().map(Slot).collect())
}

/// For attributes that are expressions, which `-json` prints as they are written. Each value is text.
pub fn evaluated(tools: &Tools, constraint: &str, attributes: &[&str]) -> Result<Vec<Slot>> {
    let output = tools.run(
        "condor_status",
        &[&["-constraint", constraint, "-af:t"], attributes].concat(),
    )?;
    let slot = |line: &str| {
        let values = attributes.iter().zip(line.split('\t'));
        let known = values.filter(|(_, value)| !matches!(*value, "undefined" | "error"));
        Slot(
            known
                .map(|(name, value)| (name.to_string(), value.into()))
                .collect(),
        )
    };
    Ok(output.lines().map(slot).collect())
}

impl Slot {
    pub fn text(&self, name: &str) -> &str {
        get(&self.0, name)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    pub fn amount(&self, name: &str) -> u64 {
        let number = get(&self.0, name).and_then(Value::as_f64);
        number
            .or_else(|| self.text(name).parse().ok())
            .unwrap_or(0.0) as u64
    }

    fn is(&self, name: &str) -> bool {
        get(&self.0, name) == Some(&Value::Bool(true))
    }

    /// As in a job's record, which has it from the slot's name.
    pub fn whole_host(&self) -> Option<&str> {
        let names = [self.text("Name"), self.text("Machine")];
        names
            .into_iter()
            .find(|name| !name.is_empty())
            .map(holding::host_of)
    }

    pub fn host(&self, rules: &RecordRules) -> Option<&str> {
        Some(rules.host_names.spell(self.whole_host()?))
    }

    /// Adds the amounts and names of these resources to those of `GPUs`.
    pub fn count_as_gpus(&mut self, resources: &[String]) {
        for resource in resources {
            for prefix in ["", "Total"] {
                let sum = self.amount(&format!("{prefix}GPUs"))
                    + self.amount(&format!("{prefix}{resource}"));
                self.replace(&format!("{prefix}GPUs"), sum.into());
            }
            let names = format!(
                "{},{}",
                self.text("AssignedGPUs"),
                self.text(&format!("Assigned{resource}"))
            );
            self.replace("AssignedGPUs", names.into());
        }
    }

    fn replace(&mut self, name: &str, value: Value) {
        self.0.retain(|other, _| !other.eq_ignore_ascii_case(name));
        self.0.insert(name.into(), value);
    }

    /// Each GPU with its PCI address, wherever this release and these options have put that.
    pub fn gpus(&self) -> Vec<(&str, Option<&str>)> {
        const ADDRESS: &str = "DevicePciBusId";
        let nested = self
            .0
            .values()
            .filter_map(Value::as_object)
            .filter_map(|ad| Some((get(ad, "Id")?.as_str()?, get(ad, ADDRESS)?.as_str())));
        let assigned: Vec<&str> = items(self.text("AssignedGPUs")).collect();
        let flat = assigned.iter().enumerate().map(|(position, &name)| {
            let own = || {
                get(
                    &self.0,
                    &format!("{}{ADDRESS}", name.replace(['-', '/'], "_")),
                )
            };
            let listed = || get(&self.0, &format!("GPUs_{ADDRESS}List"))?.get(position);
            // What all GPUs of a slot have in common has no name in it, and with one GPU that is everything.
            let is_only_one = assigned.iter().all(|other| *other == name);
            let common = || {
                if !is_only_one {
                    return None;
                }
                ["GPUs_", "CUDA"]
                    .iter()
                    .find_map(|prefix| get(&self.0, &format!("{prefix}{ADDRESS}")))
            };
            (
                name,
                own()
                    .or_else(listed)
                    .or_else(common)
                    .and_then(Value::as_str),
            )
        });
        nested.chain(flat).collect()
    }
}

pub fn machines(slots: &[Slot], rules: &RecordRules) -> Vec<Machine> {
    let mut by_host: BTreeMap<&str, Vec<&Slot>> = BTreeMap::new();
    for slot in slots {
        if let Some(host) = slot.host(rules) {
            by_host.entry(host).or_default().push(slot);
        }
    }
    by_host
        .into_iter()
        .map(|(host, slots)| machine(host, &slots, rules))
        .collect()
}

fn machine(host: &str, slots: &[&Slot], rules: &RecordRules) -> Machine {
    let claimed = || {
        slots.iter().filter(|slot| {
            matches!(slot.text("State"), "Claimed" | "Preempting") && !slot.is("PartitionableSlot")
        })
    };
    let amount = |name: &str| Amount {
        used: claimed().map(|slot| slot.amount(name)).sum(),
        total: by_startd(slots)
            .iter()
            .map(|slots| {
                slots
                    .iter()
                    .map(|slot| slot.amount(&format!("Total{name}")))
                    .max()
                    .unwrap_or(0)
            })
            .sum(),
    };
    let cpus = amount("Cpus");

    Machine {
        other_name: None,
        gres: String::new(),
        host: host.into(),
        partitions: vec![rules.partition.clone()],
        state: state(slots, cpus),
        condition: condition(slots, cpus),
        reason: slots
            .iter()
            .map(|slot| slot.text("DrainReason"))
            .find(|reason| !reason.is_empty())
            .map(str::to_owned),
        cpus,
        memory_mb: amount("Memory"),
        gpus: amount("GPUs"),
        gpu_names: gpu_names(slots),
        jobs: claimed()
            .filter(|slot| slot.text("Activity") != "Idle")
            .count() as u32,
        shape: None,
    }
}

/// A machine can have several startds, as glideins are. Each has totals of its own.
fn by_startd<'a>(slots: &[&'a Slot]) -> Vec<Vec<&'a Slot>> {
    let mut startds: BTreeMap<&str, Vec<&Slot>> = BTreeMap::new();
    for slot in slots {
        let name = slot.text("Name");
        // A startd with one slot may have no prefix for it, and then all before the @ is its own name.
        let is_a_slot = |prefix: &str| {
            let number = prefix.trim_start_matches(char::is_alphabetic);
            number.split('_').count() <= 2 && number.starts_with(|c: char| c.is_ascii_digit())
        };
        let has_siblings = slot.amount("TotalSlots") > 1;
        let startd = match name.split_once('@') {
            Some((prefix, startd)) if has_siblings || is_a_slot(prefix) || startd.contains('@') => {
                startd
            }
            _ => name,
        };
        startds.entry(startd).or_default().push(slot);
    }
    startds.into_values().collect()
}

fn is_out_of_service(slots: &[&Slot]) -> bool {
    let is_out =
        |slot: &&Slot| slot.text("State") == "Drained" || slot.is("Draining") || slot.is("Offline");
    by_startd(slots)
        .iter()
        .all(|slots| slots.iter().any(is_out))
}

fn condition(slots: &[&Slot], cpus: Amount) -> Option<Condition> {
    if !is_out_of_service(slots) {
        None
    } else if slots.iter().any(|slot| slot.is("Offline")) {
        Some(Condition::PoweredDown)
    } else if cpus.used > 0 {
        Some(Condition::Draining)
    } else {
        Some(Condition::Drained)
    }
}

fn state(slots: &[&Slot], cpus: Amount) -> MachineState {
    if is_out_of_service(slots) {
        MachineState::Down
    } else if slots.iter().all(|slot| slot.text("State") == "Owner") {
        MachineState::Reserved
    } else if cpus.used == 0 {
        MachineState::Idle
    } else if cpus.used >= cpus.total {
        MachineState::Allocated
    } else {
        MachineState::Mixed
    }
}

/// A card that is divided among jobs is named once for each part. A dynamic slot repeats the
/// names of its parent, so the slot that has a name most often counts.
fn gpu_names(slots: &[&Slot]) -> Vec<String> {
    let mut all: Vec<String> = Vec::new();
    for slot in slots {
        let of_slot = || items(slot.text("AssignedGPUs"));
        for name in of_slot() {
            let parts = of_slot().filter(|other| *other == name).count();
            if all.iter().filter(|other| *other == name).count() < parts {
                all.push(name.to_owned());
            }
        }
    }
    all
}

/// Adds the PCI address of each GPU in the output of `condor_status -json`.
pub fn add_gpu_addresses(all: &mut GpuIds, output: &str, rules: &RecordRules) -> Result<()> {
    for slot in parse(output).context("it is not the output of condor_status -json")? {
        let host = slot
            .host(rules)
            .context("an ad has neither Name nor Machine")?;
        for (gpu, address) in slot.gpus() {
            let known = all
                .entry(host.into())
                .or_default()
                .entry(gpu.into())
                .or_default();
            if known.is_none() {
                *known = address.and_then(pci::canonical);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn counts_the_use_of_a_real_pool() {
        for release in ["23.9.6", "25.14.1"] {
            let slots = parse(
                &String::from_utf8(crate::testing::sample(&format!(
                    "schedd/{release}-condor_status.json"
                )))
                .unwrap(),
            )
            .unwrap();
            let [machine] = &machines(
                &slots,
                &RecordRules::new(&crate::testing::settings(crate::testing::SCHEDD)),
            )[..] else {
                panic!()
            };
            assert_eq!(
                (
                    &*machine.host,
                    machine.state,
                    machine.jobs,
                    machine.gpu_names.len()
                ),
                ("node01", MachineState::Mixed, 1, 4)
            );
            assert_eq!(
                [machine.cpus, machine.memory_mb, machine.gpus]
                    .map(|amount| (amount.used, amount.total)),
                [(3, 16), (128, 32_768), (2, 4)]
            );
        }
    }

    #[test]
    fn a_name_without_a_slot_is_a_startd_of_its_own() {
        let cpus_of = |names: [&str; 2]| {
            let slot = |name| json!({"Name": name, "Machine": "e01", "State": "Unclaimed", "Cpus": 2, "TotalCpus": 4});
            let slots = parse(&json!(names.map(slot)).to_string()).unwrap();
            let rules = RecordRules::new(&crate::testing::settings(crate::testing::SCHEDD));
            machines(&slots, &rules)[0].cpus.total
        };
        assert_eq!(cpus_of(["glidein_11_111@e01", "glidein_22_222@e01"]), 8);
        assert_eq!(cpus_of(["slot1@e01", "slot2_1@e01"]), 4);
    }

    #[test]
    fn slots_with_any_prefix_belong_to_one_startd() {
        let slot = |name| json!({"Name": name, "TotalSlots": 2, "TotalCpus": 4});
        let ads = json!(["big_gpu1@e01", "big_gpu1_1@e01"].map(slot));
        let slots = parse(&ads.to_string()).unwrap();
        assert_eq!(machines(&slots, &RecordRules::default())[0].cpus.total, 4);
    }

    #[test]
    fn finds_addresses_in_every_layout() {
        for (ad, expected) in [
            (
                json!({"GPUs_MIG_1_0": {"Id": "MIG-1/0", "DevicePciBusId": "A"}, "GPUs_Capability": 8}),
                vec![("MIG-1/0", Some("A"))],
            ),
            (
                json!({"assignedgpus": "GPU-1, CUDA1", "GPU_1DevicePciBusId": "A", "CUDA1DevicePciBusId": "B"}),
                vec![("GPU-1", Some("A")), ("CUDA1", Some("B"))],
            ),
            (
                json!({"AssignedGPUs": "x,y", "GPUs_DevicePciBusIdList": ["A", "B"]}),
                vec![("x", Some("A")), ("y", Some("B"))],
            ),
            (
                json!({"AssignedGPUs": "x", "CUDADevicePciBusId": "A"}),
                vec![("x", Some("A"))],
            ),
            (
                json!({"AssignedGPUs": "x,y", "CUDADevicePciBusId": "A"}),
                vec![("x", None), ("y", None)],
            ),
        ] {
            assert_eq!(parse(&ad.to_string()).unwrap()[0].gpus(), expected);
        }
    }

    #[test]
    fn two_startds_on_one_machine_add_up() {
        let slot = |startd: u8, state: &str| serde_json::json!({"Name": format!("slot1@glidein_{startd}@w01"), "State": state, "Cpus": 8, "TotalCpus": 8.0, "Draining": state == "Claimed"});
        let machine_of = |ads: &[Value]| {
            machines(
                &parse(&Value::from(ads).to_string()).unwrap(),
                &RecordRules::default(),
            )
            .remove(0)
        };
        let both = machine_of(&[slot(1, "Claimed"), slot(2, "Unclaimed")]);
        assert_eq!(
            (both.state, both.cpus),
            (MachineState::Mixed, Amount { used: 8, total: 16 })
        );
        assert_eq!(
            machine_of(&[slot(1, "Claimed")]).condition,
            Some(Condition::Draining)
        );
    }
}
