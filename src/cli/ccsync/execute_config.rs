//! `ccsync execute-config`

use std::{
    collections::HashSet,
    env,
    path::{Path, PathBuf},
};

use super::output;
use crate::{
    cli::exit::{Exit, OrExit, Result},
    htcondor::{
        execute_node,
        execute_node::{Core, Unit},
    },
    model::IndexSet,
    sys::{command::Tools, files, text::counted},
};

const WRAPPER: &str = "ccsync-pin";

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Keep the cores of these processors from jobs, such as 0,8 [default: the first cores, as many as NUM_CPUS leaves over]
    #[arg(long, value_name = "LIST", value_parser = IndexSet::parse)]
    reserve: Option<IndexSet>,
    /// Name only the GPUs' addresses, and pin no job
    #[arg(long, conflicts_with_all = ["reserve", "wrapper"])]
    gpus_only: bool,
    /// Where ccsync-pin is on the node [default: beside the plugin]
    #[arg(long, value_name = "FILE")]
    wrapper: Option<PathBuf>,
    /// A copy of another node's /sys/devices/system/cpu
    #[arg(long, value_name = "DIR", default_value = "/sys/devices/system/cpu")]
    cpu_dir: PathBuf,
    /// Replace this file in place of printing
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// `None` if it is not set, or this machine has no HTCondor.
fn startd_knob(name: &str) -> Option<String> {
    let value = Tools::default()
        .run("condor_config_val", &["-subsystem", "STARTD", name])
        .ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// `NUM_CPUS`, if the site has set it. It may be a sum such as `$(DETECTED_CPUS) - 2`.
fn cpus_for_jobs() -> Option<usize> {
    let value = Tools::default()
        .run(
            "condor_config_val",
            &["-subsystem", "STARTD", "-macro", "$INT(NUM_CPUS)"],
        )
        .ok()?;
    let is_the_default = startd_knob("NUM_CPUS") == startd_knob("DETECTED_CPUS_LIMIT");
    value
        .trim()
        .parse()
        .ok()
        .filter(|&count| count > 0 && !is_the_default)
}

fn cores_for_jobs(arguments: &Arguments, unit: Unit) -> Result<Vec<Core>> {
    let mut cores = execute_node::cores(&arguments.cpu_dir).or_exit(Exit::NoInput)?;
    let chosen = arguments.reserve.clone().unwrap_or_default();
    if let Some(unknown) = chosen
        .iter()
        .find(|number| !cores.iter().any(|core| core.threads.contains(number)))
    {
        return Err(Exit::Usage.saying(format!("--reserve: the node has no processor {unknown}")));
    }
    let reserved: HashSet<u32> = chosen
        .iter()
        .chain(execute_node::isolated(&arguments.cpu_dir).iter())
        .collect();
    cores.retain(|core| !core.threads.iter().any(|thread| reserved.contains(thread)));
    if let (None, Some(wanted)) = (&arguments.reserve, cpus_for_jobs()) {
        while unit.count(&cores) > wanted {
            cores.remove(0);
        }
        if unit.count(&cores) != wanted {
            log::warn!(
                "NUM_CPUS was {wanted}, and becomes {}, which is what whole cores give",
                unit.count(&cores)
            );
        }
    }
    if cores.is_empty() {
        return Err(Exit::Usage.saying("no core is left for jobs"));
    }
    Ok(cores)
}

fn our_wrapper(arguments: &Arguments) -> Result<PathBuf> {
    if let Some(path) = &arguments.wrapper {
        return Ok(std::path::absolute(path)?);
    }
    let program = env::current_exe()?;
    let directory = program.parent().unwrap_or(Path::new("/"));
    let in_prefix = directory.with_file_name("lib").join("ccsync").join(WRAPPER);
    let beside = directory.join(WRAPPER);
    Ok(if beside.exists() { beside } else { in_prefix })
}

/// The site's own wrapper stays the first, so that no job gets round it.
fn wrapper(arguments: &Arguments) -> Result<String> {
    let ours = our_wrapper(arguments)?.display().to_string();
    let Some(present) =
        startd_knob("USER_JOB_WRAPPER").filter(|present| !present.ends_with(WRAPPER))
    else {
        if !Path::new(&ours).exists() {
            log::warn!("{ours} does not exist here; without it, no job starts on the node");
        }
        return Ok(ours);
    };
    let script = files::read_text(Path::new(&present), 16 << 20).or_exit(Exit::Config)?;
    if !script
        .lines()
        .any(|line| line.contains(WRAPPER) && !line.trim_start().starts_with('#'))
    {
        return Err(Exit::Config.saying(format!(
            "this node has the wrapper {present}; first make its last line: exec {ours} \"$@\""
        )));
    }
    Ok(present)
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let text = if arguments.gpus_only {
        execute_node::for_gpus_alone()
    } else {
        let counts_cores = startd_knob("COUNT_HYPERTHREAD_CPUS")
            .is_some_and(|value| value.eq_ignore_ascii_case("false"));
        let unit = if counts_cores {
            Unit::Core
        } else {
            Unit::Thread
        };
        let cores = cores_for_jobs(arguments, unit)?;
        let text = execute_node::configuration(&cores, unit, &wrapper(arguments)?);
        log::info!(
            "jobs get {} on {}",
            counted(unit.count(&cores), "CPU"),
            counted(cores.len(), "core")
        );
        text
    };
    match &arguments.output {
        Some(path) => files::replace(path, format!("{text}\n").as_bytes(), 0o644)
            .map_err(|cause| Exit::Io.saying(format!("cannot write {}: {cause}", path.display()))),
        None => output::print(text),
    }
}
