//! The nodes in `scontrol show node`.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use base::{
    model::{Amount, Condition, Machine, MachineState, Shape, hostlist::short_name},
    sys::{command::Tools, text::items},
};

use crate::parse::gres::{self, Kind};

fn state(flags: &str) -> MachineState {
    let flags = Vec::from_iter(flags.split(|c: char| c != '_' && !c.is_ascii_alphabetic()));
    let any = |names: &str| names.split(' ').any(|name| flags.contains(&name));
    let is_drained = any("DRAIN DRAINED DRAINING FAIL POWER_DRAIN");
    let is_off = any("FUTURE POWERED_DOWN POWERING_DOWN");
    if is_drained || is_off || any("DOWN NOT_RESPONDING INVALID_REG UNKNOWN") {
        MachineState::Down
    } else if any("ALLOCATED") {
        MachineState::Allocated
    } else if any("RESERVED MAINT MAINTENANCE BLOCKED") {
        MachineState::Reserved
    } else if any("MIXED") {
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
    let is_signed = |at: &usize| {
        let first_word = rest[at + 2..].split([' ', ']']).next();
        first_word.is_some_and(|word| word.contains('@'))
    };
    let end = rest.match_indices(" [").map(|(at, _)| at).find(is_signed);
    Some(rest[..end.unwrap_or(rest.len())].trim().to_owned())
}

fn node(line: &str, gpu_gres: &[String]) -> Option<Machine> {
    // An administrator's reason or comment comes last, so the first of each key is the real one.
    let pairs = line.rsplit(' ').filter_map(|word| word.split_once('='));
    let fields: HashMap<&str, &str> = pairs.collect();
    let text = |key: &str| fields.get(key).copied();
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
        text("CPUEfctv").map_or("CPUTot", |_| "CPUEfctv"),
        "CPUAlloc",
    );
    let mut memory_mb = amount("RealMemory", "AllocMem");
    let kept_memory = number("MemSpecLimit").unwrap_or(0);
    memory_mb.total = memory_mb.total.saturating_sub(kept_memory.into());
    let host = line.strip_prefix("NodeName=")?.split(' ').next()?;
    // The metric collector drops the domain.
    let hostname = text("NodeHostName")
        .filter(|name| *name != host)
        .map(short_name);
    let partitions = items(text("Partitions").unwrap_or_default());
    Some(Machine {
        host: host.into(),
        other_name: hostname.filter(|name| *name != host).map(str::to_owned),
        partitions: partitions.map(str::to_owned).collect(),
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
    Vec::from_iter(output.lines().filter_map(|line| node(line, gpu_gres)))
}

/// The name of a node that gets its `NodeHostName` anew whenever it registers.
fn name_if_transient(line: &str) -> Option<&str> {
    let value = |key: &str| line.split(' ').find_map(|word| word.strip_prefix(key));
    let flags = value("State=")?;
    let marks = ["CLOUD", "DYNAMIC", "FUTURE", "POWER"];
    value("NodeName=").filter(|_| marks.iter().any(|mark| flags.contains(mark)))
}

pub struct Nodes {
    /// Without their counts of jobs.
    pub machines: Vec<Machine>,
    /// The hosts that can come back under another `NodeHostName`, as cloud nodes do.
    pub transient: HashSet<String>,
}

pub fn ask_in_full(tools: &Tools, gpu_gres: &[String]) -> Result<Nodes> {
    let arguments = ["--all", "--details", "--oneliner", "show", "node"];
    let output = tools.run("scontrol", &arguments)?;
    let machines = parse(&output, gpu_gres);
    ensure!(!machines.is_empty(), "scontrol shows no node");
    let transient = output.lines().filter_map(name_if_transient);
    Ok(Nodes {
        machines,
        transient: transient.map(str::to_owned).collect(),
    })
}

/// Without their counts of jobs.
pub fn ask(tools: &Tools, gpu_gres: &[String]) -> Result<Vec<Machine>> {
    Ok(ask_in_full(tools, gpu_gres)?.machines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_nodes_of_each_release() {
        for release in ["22.05.8", "26.05.3"] {
            let output = crate::testing::sample(&format!("slurm/{release}/nodes.txt"));
            let nodes = parse(str::from_utf8(&output).unwrap(), &[]);
            let mps = nodes.iter().find(|node| node.host == "g06").unwrap();
            assert_eq!((nodes.len(), mps.state), (14, MachineState::Mixed));
            assert_eq!(mps.partitions, ["gpu"]);
            let amounts = [mps.cpus, mps.memory_mb, mps.gpus].map(|all| (all.used, all.total));
            assert_eq!(amounts, [(2, 16), (200, 16_000), (1, 2)]);
            let shape = mps.shape.unwrap();
            assert_eq!((shape.sockets, shape.cores_per_socket), (2, 4));
            assert_eq!(shape.threads_per_core, Some(2));
        }
    }

    #[test]
    fn drained_nodes_are_down() {
        for flags in [
            "IDLE+DRAIN",
            "ALLOCATED+DRAIN",
            "DOWN*",
            "IDLE+CLOUD+POWERED_DOWN",
        ] {
            assert_eq!(state(flags), MachineState::Down);
        }
        assert_eq!(state("ALLOCATED"), MachineState::Allocated);
        assert_eq!(state("IDLE+RESERVED"), MachineState::Reserved);
    }
}
