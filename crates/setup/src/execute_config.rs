//! Writes the configuration with which an HTCondor node names each job's CPUs and GPUs.

use std::{
    collections::HashSet,
    env,
    path::{Path, PathBuf},
};

use base::{
    exit::{Exit, OrExit, Result},
    model::IndexSet,
    sys::{command::Tools, files, process, text::counted},
};
use htcondor::execute::{
    affinity::STARTD,
    configuration,
    processors::{self, Core, Unit},
};

const PROGRAM: &str = "ccsync-affinity";
pub const OWN_CPUS: &str = "/sys/devices/system/cpu";

/// `ccsync execute-config --help` describes them.
pub struct Options {
    pub reserve: Option<IndexSet>,
    pub whole_cores: bool,
    pub gpus_only: bool,
    pub program: Option<PathBuf>,
    pub cpu_dir: PathBuf,
    pub output: Option<PathBuf>,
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

fn unit_of_the_site() -> Unit {
    match startd_knob("COUNT_HYPERTHREAD_CPUS") {
        Some(value) if value.eq_ignore_ascii_case("false") => Unit::Core,
        _ => Unit::Thread,
    }
}

/// A job cannot have a processor that the startd may not use. Before HTCondor runs, our own
/// limits are the best guess, as in a container.
fn confine_like_the_startd(cores: &mut Vec<Core>) -> Result<()> {
    let daemon = process::find(STARTD).or_else(|| process::find("condor_master"));
    let allowed =
        processors::allowed_for(daemon.unwrap_or(std::process::id())).or_exit(Exit::Io)?;
    let threads_before = Unit::Thread.count(cores);
    processors::confine(cores, &allowed);
    if Unit::Thread.count(cores) < threads_before {
        let who = daemon.map_or("this command", |_| "HTCondor");
        let list = IndexSet::from_iter(allowed);
        log::info!("{who} is confined to the processors {list}, and so are the jobs");
    }
    Ok(())
}

fn cores_for_jobs(options: &Options, unit: Unit) -> Result<Vec<Core>> {
    let mut cores = processors::cores(&options.cpu_dir).or_exit(Exit::NoInput)?;
    let chosen = options.reserve.clone().unwrap_or_default();
    if let Some(unknown) = chosen
        .iter()
        .find(|number| !cores.iter().any(|core| core.threads.contains(number)))
    {
        return Err(Exit::Usage.saying(format!("--reserve: the node has no processor {unknown}")));
    }
    let reserved: HashSet<u32> = chosen
        .iter()
        .chain(processors::isolated(&options.cpu_dir).iter())
        .collect();
    cores.retain(|core| !core.threads.iter().any(|thread| reserved.contains(thread)));
    if options.cpu_dir == Path::new(OWN_CPUS) {
        confine_like_the_startd(&mut cores)?;
    }
    if let (None, Some(wanted)) = (&options.reserve, cpus_for_jobs()) {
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

fn installed_program() -> Result<PathBuf> {
    let ccsync = env::current_exe()?;
    let directory = ccsync.parent().unwrap_or(Path::new("/"));
    let in_prefix = directory.with_file_name("lib").join("ccsync").join(PROGRAM);
    let beside = directory.join(PROGRAM);
    Ok(if beside.exists() { beside } else { in_prefix })
}

fn program(options: &Options) -> Result<String> {
    let path = match &options.program {
        Some(path) => path.clone(),
        None => installed_program()?,
    };
    let path = std::path::absolute(path)?.display().to_string();
    if path.contains(|c: char| c.is_whitespace() || "\"'$".contains(c)) {
        return Err(Exit::Usage.saying(format!(
            "HTCondor cannot run {path}, because the path has a space, a quote or a dollar sign"
        )));
    }
    if !Path::new(&path).exists() {
        log::warn!("{path} does not exist here; without it, jobs run unpinned and get no ids");
    }
    Ok(path)
}

fn for_cpus_and_gpus(options: &Options) -> Result<String> {
    let unit_before = unit_of_the_site();
    let cores = cores_for_jobs(options, unit_before)?;
    let unit = if options.whole_cores {
        Unit::Core
    } else {
        unit_before
    };
    let text = configuration::for_cpus_and_gpus(&cores, unit, &program(options)?);
    let cpus = unit.count(&cores);
    log::info!(
        "jobs get {} on {}",
        counted(cpus, "CPU"),
        counted(cores.len(), "core")
    );
    if cpus > cores.len() {
        log::warn!(
            "two jobs can share a core, and ClusterCockpit's plot of a core then shows the load of both; with --whole-cores the node has {} that no job shares",
            counted(cores.len(), "CPU")
        );
    }
    Ok(text)
}

/// Returns the configuration, unless it goes to a file.
pub fn run(options: &Options) -> Result<Option<String>> {
    let text = if options.gpus_only {
        configuration::for_gpus_alone()
    } else {
        for_cpus_and_gpus(options)?
    };
    let Some(path) = &options.output else {
        return Ok(Some(text));
    };
    files::replace(path, format!("{text}\n").as_bytes(), 0o644)
        .map_err(|cause| Exit::Io.saying(format!("cannot write {}: {cause}", path.display())))?;
    Ok(None)
}
