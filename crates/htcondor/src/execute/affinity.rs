//! The knobs that `ccsync-affinity` adds while a starter or the startd reads its configuration.
//!
//! The schedd notes at the match whether the node pins jobs, and a starter cannot correct that. So a
//! starter that cannot learn its processors must not run the job. It ends, and the node withdraws its
//! word. From then on jobs run unpinned and get no ids, until a starter has an answer again.

use std::{
    env, fs,
    os::unix::process::parent_id,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use base::{
    model::IndexSet,
    sys::{command::Tools, files, process, text::printable},
};
use jobads::cpu_ids;

use super::{
    configuration::STARTERS_PIN,
    overrides::{self, OVERRIDDEN_BY},
    processors,
    slot_name::SlotName,
};

pub const STARTD: &str = "condor_startd";

/// For a startd that is busy.
const PATIENCE: Duration = Duration::from_secs(15);
/// What each job loses on a node whose startd does not answer at all.
const PATIENCE_WHILE_WITHDRAWN: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(500);
const MAX_FILE: u64 = 1 << 20;

/// These two are in `$(LOCK)`, and hold the cause. The startd turns the first into the second.
const WITHDRAWING: &str = "ccsync-unpinned.new";
pub const WITHDRAWN: &str = "ccsync-unpinned";

/// From HTCondor's configuration.
pub struct Places {
    pub lock: PathBuf,
    pub bin: PathBuf,
    pub address_file: PathBuf,
}

/// From an answer such as `2 c000_000,c000_004`. It is empty for a slot without one id for each CPU,
/// whose jobs are not pinned and get no ids.
fn processors_in(answer: &str) -> Result<IndexSet> {
    let (cpus, names) = answer
        .trim()
        .split_once(' ')
        .context("the startd does not show the slot")?;
    let wanted = cpu_ids::processors(names, cpus.parse().unwrap_or(0)).unwrap_or_default();
    let allowed = processors::allowed_for(std::process::id())?;
    ensure!(
        wanted.iter().all(|processor| allowed.contains(&processor)),
        "the slot has the processors {wanted}, and the startd may not use them all; run ccsync execute-config again"
    );
    Ok(wanted)
}

/// All or none, because without a list the starter pins by the slot's number.
///
/// `STARTER.` lets them win over the same knobs in a later file. Without the slot's name, a starter looks
/// for `.slot` in the name of its log, and sets no mask if the slot has another prefix.
fn knobs(slot: &SlotName, processors: &IndexSet) -> String {
    let numbers = Vec::from_iter(processors.iter().map(|number| number.to_string()));
    if numbers.is_empty() {
        return String::new();
    }
    format!(
        "STARTER.ENFORCE_CPU_AFFINITY = true\nSTARTER.STARTD_ASSIGNED_AFFINITY = {}\nSTARTER.STARTER_SLOT_NAME = {slot}\n",
        numbers.join(",")
    )
}

fn ask_once(places: &Places, slot: &SlotName, time_limit: Duration) -> Result<String> {
    let addresses = files::read_text(&places.address_file, MAX_FILE)?;
    let address = addresses.lines().next().unwrap_or_default();
    let mut tools = Tools::default();
    tools.directory = Some(places.bin.clone());
    tools.timeout = time_limit;
    let constraint = slot.constraint();
    let selection = ["-direct", address, "-constraint", &constraint];
    let format = ["-af", "int(Cpus)", "AssignedCpuIds"];
    tools.run("condor_status", &[&selection[..], &format].concat())
}

fn ask(places: &Places, slot: &SlotName, patience: Duration) -> Result<IndexSet> {
    let deadline = Instant::now() + patience;
    loop {
        let time_left = deadline.saturating_duration_since(Instant::now());
        match ask_once(places, slot, time_left) {
            Ok(answer) => return processors_in(&answer),
            Err(cause) if Instant::now() + 2 * PAUSE > deadline => return Err(cause),
            Err(_) => thread::sleep(PAUSE),
        }
    }
}

/// A starter reads its configuration again at each reconfig. It must then get the same, without a
/// question that could fail and end its job.
struct Memory {
    file: PathBuf,
    /// The first line of the file, which tells this starter from the slot's earlier ones.
    owner: String,
}

impl Memory {
    fn new(lock: &Path, slot: &SlotName, starter: u32) -> Self {
        let birth = process::start_in_ticks(starter).unwrap_or_default();
        Self {
            file: lock.join(format!("ccsync-{slot}")),
            owner: format!("{starter} {birth}\n"),
        }
    }

    /// The file holds only the list, so that whoever may write to `$(LOCK)` cannot configure root.
    fn recall(&self) -> Option<IndexSet> {
        let text = files::read_text(&self.file, MAX_FILE).ok()?;
        Some(IndexSet::parse(text.strip_prefix(&self.owner)?).unwrap_or_default())
    }

    fn keep(&self, processors: &IndexSet) {
        let text = format!("{}{processors}", self.owner);
        let _ = files::replace(&self.file, text.as_bytes(), 0o644);
    }
}

fn have_the_startd_read_its_configuration(starter: u32) {
    if let Some(startd) = process::parent_of(starter)
        && process::is_named(startd, STARTD)
    {
        process::hang_up(startd);
    }
}

fn withdraw(lock: &Path, starter: u32, cause: &anyhow::Error) {
    let line = format!("{}\n", printable(&format!("{cause:#}")));
    let _ = files::replace(&lock.join(WITHDRAWING), line.as_bytes(), 0o644);
    have_the_startd_read_its_configuration(starter);
}

/// HTCondor ignores the exit code of a command that need not exist, but not this statement. It ends
/// the starter before it has touched the job, which goes back to the queue.
const REFUSAL: &str = "error : ccsync-affinity cannot tell the slot's processors\n";

pub fn for_starter(places: &Places) -> String {
    let starter = parent_id();
    let withdrawn = places.lock.join(WITHDRAWN);
    let refuse = |cause| {
        withdraw(&places.lock, starter, &cause);
        REFUSAL.to_owned()
    };
    let slot = match SlotName::in_command_line(&process::command_line(starter)) {
        Some(Ok(slot)) => slot,
        Some(Err(cause)) if !withdrawn.exists() => return refuse(cause),
        _ => return String::new(),
    };
    // The schedd sees the slot's name too, and gives these jobs no ids.
    if cpu_ids::counts_as_slot_zero(slot.as_str()) {
        return String::new();
    }
    // The site has switched ASSIGN_CPU_AFFINITY on, and our knobs would win over its choice.
    if env::var_os("_CONDOR_STARTD_ASSIGNED_AFFINITY").is_some() {
        return String::new();
    }
    let memory = Memory::new(&places.lock, &slot, starter);
    if let Some(processors) = memory.recall() {
        return knobs(&slot, &processors);
    }
    let processors = if withdrawn.exists() {
        let answer = ask(places, &slot, PATIENCE_WHILE_WITHDRAWN);
        if answer.is_ok() && fs::remove_file(withdrawn).is_ok() {
            have_the_startd_read_its_configuration(starter);
        }
        answer.unwrap_or_default()
    } else {
        match ask(places, &slot, PATIENCE) {
            Ok(processors) => processors,
            Err(cause) => return refuse(cause),
        }
    };
    memory.keep(&processors);
    knobs(&slot, &processors)
}

pub fn for_startd(lock: &Path) -> String {
    // `condor_config_val -subsystem STARTD` comes here too.
    if process::is_named(parent_id(), STARTD) {
        let _ = fs::rename(lock.join(WITHDRAWING), lock.join(WITHDRAWN));
    }
    let overriding = overrides::find();
    let starters_pin = overriding.is_none() && !lock.join(WITHDRAWN).exists();
    format!(
        "{STARTERS_PIN} = {starters_pin}\n{OVERRIDDEN_BY} = \"{}\"\nSTARTD_ATTRS = $(STARTD_ATTRS) {OVERRIDDEN_BY}\n",
        overriding.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pins_only_to_processors_that_it_may_use() {
        let allowed = processors::allowed_for(std::process::id()).unwrap();
        let first = allowed.first().unwrap();
        let pinned = processors_in(&format!("1 c007_{first:03}\n")).unwrap();
        assert_eq!(pinned, IndexSet::from_iter([*first]));
        assert_eq!(processors_in("2 undefined").unwrap(), IndexSet::default());
        assert!(processors_in("1 c1023").is_err());
        assert!(processors_in("").is_err());
    }
}
