//! The nodes in `scontrol show node`.

use anyhow::{Result, ensure};

use crate::{
    model::{Amount, Condition, Machine, MachineState, Shape, hostlist::short_name},
    slurm::parse::gres::{self, Kind},
    sys::{command::Tools, text::items},
};

fn state(flags: &str) -> MachineState {
    let flags: Vec<&str> = flags
        .split('+')
        .map(|flag| flag.trim_end_matches(|c: char| !c.is_ascii_alphabetic()))
        .collect();
    let any = |names: &[&str]| flags.iter().any(|flag| names.contains(flag));
    if any(&[
        "DOWN",
        "DRAIN",
        "DRAINED",
        "DRAINING",
        "FAIL",
        "NOT_RESPONDING",
        "INVALID_REG",
        "FUTURE",
        "POWERED_DOWN",
        "POWERING_DOWN",
        "POWER_DRAIN",
        "UNKNOWN",
    ]) {
        MachineState::Down
    } else if any(&["ALLOCATED"]) {
        MachineState::Allocated
    } else if any(&["RESERVED", "MAINT", "MAINTENANCE", "BLOCKED"]) {
        MachineState::Reserved
    } else if any(&["MIXED"]) {
        MachineState::Mixed
    } else {
        MachineState::Idle
    }
}

fn condition(flags: &str, cpus: Amount) -> Option<Condition> {
    if flags.contains("POWERED_DOWN") || flags.contains("POWERING_DOWN") {
        return Some(Condition::PoweredDown);
    }
    if !flags.contains("DRAIN") || flags.starts_with("DOWN") || flags.contains("NOT_RESPONDING") {
        return None;
    }
    Some(if cpus.used > 0 || flags.contains("COMPLETING") {
        Condition::Draining
    } else {
        Condition::Drained
    })
}

/// It ends with who gave it and when, in brackets.
fn reason(line: &str) -> Option<String> {
    let (_, rest) = line.split_once(" Reason=")?;
    let signature = rest.match_indices(" [").find(|(at, _)| {
        rest[at + 2..]
            .split([' ', ']'])
            .next()
            .is_some_and(|word| word.contains('@'))
    });
    Some(
        rest[..signature.map_or(rest.len(), |(at, _)| at)]
            .trim()
            .to_owned(),
    )
}

fn node(line: &str, gpu_gres: &[String]) -> Option<Machine> {
    // An administrator's reason or comment comes last, so the first of each key is the real one.
    let fields: Vec<(&str, &str)> = line
        .split(' ')
        .filter_map(|word| word.split_once('='))
        .collect();
    let text = |key: &str| {
        fields
            .iter()
            .find(|(name, _)| *name == key)
            .map(|(_, value)| *value)
    };
    let number = |key: &str| text(key)?.parse::<u32>().ok();
    let amount = |total, used| Amount {
        total: number(total).unwrap_or(0).into(),
        used: number(used).unwrap_or(0).into(),
    };
    let shape = || {
        Some(Shape {
            sockets: number("Sockets")?,
            cores_per_socket: number("CoresPerSocket")?,
            threads_per_core: number("ThreadsPerCore"),
        })
    };
    let count =
        |key, kind| gres::read(text(key).unwrap_or_default(), kind).map_or(0, |gpus| gpus.count());
    // Slurm does not always tell on which card the shards are.
    let has_shares_in_use = text("GresUsed").is_some_and(gres::has_shares);
    let mut gpus_used = u64::from(count("GresUsed", Kind::Usual).max(has_shares_in_use.into()));
    let mut gpu_names =
        Vec::from_iter((0..count("Gres", Kind::Whole)).map(|index| index.to_string()));
    for kind in gpu_gres.iter().map(|name| Kind::Further(name)) {
        gpus_used += u64::from(count("GresUsed", kind));
        gpu_names.extend((0..count("Gres", kind)).map(|index| kind.name_of(index)));
    }
    // Jobs cannot have the cores and the memory that are kept for the system.
    let cpus = amount(
        if text("CPUEfctv").is_some() {
            "CPUEfctv"
        } else {
            "CPUTot"
        },
        "CPUAlloc",
    );
    let mut memory_mb = amount("RealMemory", "AllocMem");
    memory_mb.total = memory_mb
        .total
        .saturating_sub(number("MemSpecLimit").unwrap_or(0).into());
    let host = line.strip_prefix("NodeName=")?.split(' ').next()?;
    // The metric collector drops the domain.
    let hostname = text("NodeHostName")
        .filter(|name| *name != host)
        .map(short_name);
    Some(Machine {
        host: host.into(),
        other_name: hostname.filter(|name| *name != host).map(str::to_owned),
        partitions: items(text("Partitions").unwrap_or_default())
            .map(str::to_owned)
            .collect(),
        state: state(text("State")?),
        condition: condition(text("State")?, cpus),
        reason: reason(line),
        cpus,
        memory_mb,
        gpus: Amount {
            total: gpu_names.len() as u64,
            used: gpus_used,
        },
        gpu_names,
        gres: text("Gres").unwrap_or_default().into(),
        jobs: 0,
        shape: shape(),
    })
}

pub fn parse(output: &str, gpu_gres: &[String]) -> Vec<Machine> {
    output
        .lines()
        .filter_map(|line| node(line, gpu_gres))
        .collect()
}

/// Without their counts of jobs.
pub fn ask(tools: &Tools, gpu_gres: &[String]) -> Result<Vec<Machine>> {
    let nodes = parse(
        &tools.run(
            "scontrol",
            &["--all", "--details", "--oneliner", "show", "node"],
        )?,
        gpu_gres,
    );
    ensure!(!nodes.is_empty(), "scontrol shows no node");
    Ok(nodes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_nodes_of_each_release() {
        for release in ["22.05.8", "26.05.3"] {
            let nodes = parse(
                &String::from_utf8(crate::testing::sample(&format!(
                    "slurm/{release}/nodes.txt"
                )))
                .unwrap(),
                &[],
            );
            let mps = nodes.iter().find(|node| node.host == "g06").unwrap();
            assert_eq!(
                (nodes.len(), mps.state, &mps.partitions[..]),
                (14, MachineState::Mixed, &["gpu".to_owned()][..])
            );
            assert_eq!(
                [mps.cpus, mps.memory_mb, mps.gpus].map(|amount| (amount.used, amount.total)),
                [(2, 16), (200, 16_000), (1, 2)]
            );
            assert_eq!(
                mps.shape,
                Some(Shape {
                    sockets: 2,
                    cores_per_socket: 4,
                    threads_per_core: Some(2)
                })
            );
        }
    }

    #[test]
    fn drained_nodes_are_down() {
        use MachineState::*;
        let states = [
            "IDLE+DRAIN",
            "ALLOCATED+DRAIN",
            "DOWN*",
            "ALLOCATED",
            "IDLE+RESERVED",
            "IDLE+CLOUD+POWERED_DOWN",
        ]
        .map(state);
        assert_eq!(states, [Down, Down, Down, Allocated, Reserved, Down]);
    }
}
