//! The hook's side.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use base::{
    config::{Details, Settings},
    sys::{files, state_dir},
};

use super::{DIRECTORY, EXTENSION, Heading, MAX_NOTE, file_name, last_result};
use crate::{
    roster::Roster,
    tools::{
        controller::{self, Release},
        details::{self, Name},
    },
};

/// The names come round again, which bounds what is left while nobody reads it.
const JOB_NAMES: u32 = 16_384;
const RUN_NAMES: u32 = 4;
/// Bytes that are left for the ledger.
const RESERVE: u64 = 64 << 20;

/// From this release on the JSON spares the controller the packing of all its nodes, which the text needs.
const CHEAP_JSON: Release = Release(24, 11, 0);

/// The JSON lists every core of the job's nodes, and so can be too large.
fn as_json(settings: &Settings, job: Name) -> Option<String> {
    let release = controller::client_release(&settings.tools).ok()?;
    if release < CHEAP_JSON || settings.slurm.details == Details::Text {
        return None;
    }
    let record = details::show_as_json(&settings.tools, job, details::json_flag(release)).ok()?;
    (record.contains("\"job_state\"") && record.len() as u64 <= MAX_NOTE / 2).then_some(record)
}

fn variable(name: &str) -> Result<String> {
    env::var(name)
        .with_context(|| format!("{name} is not set; this program is for PrologSlurmctld"))
}

fn number(name: &str) -> Option<u32> {
    env::var(name).ok()?.parse().ok()
}

fn write_note(settings: &Settings, directory: &Path) -> Result<()> {
    let job = variable("SLURM_JOB_ID")?;
    let heading = Heading {
        job: job.parse().context("SLURM_JOB_ID is not a number")?,
        cluster: variable("SLURM_CLUSTER_NAME")?,
        user: variable("SLURM_JOB_USER")?,
    };
    let task = variable("SLURM_ARRAY_TASK_ID").ok();
    let array = number("SLURM_ARRAY_JOB_ID");
    let id = Name::new(heading.job, array.zip(task.as_deref()));
    let record = match as_json(settings, id) {
        Some(record) => record,
        None => details::show_as_text(&settings.tools, id)?,
    };
    let note = format!("{}\n{record}", serde_json::to_string(&heading)?);
    ensure!(
        note.len() as u64 <= MAX_NOTE,
        "the record of job {id} has more than {MAX_NOTE} bytes"
    );
    let has_room = files::free_bytes(directory)? > RESERVE;
    ensure!(has_room, "the disk is nearly full");
    let restarts = number("SLURM_JOB_RESTART_COUNT").unwrap_or(0);
    let path = path_for(&heading, restarts, directory);
    Ok(files::replace(&path, note.as_bytes(), 0o600)?)
}

/// A controller that has crashed may start the same job again, so an unread note is replaced only if no name is free.
fn path_for(heading: &Heading, restarts: u32, directory: &Path) -> PathBuf {
    let job = heading.job % JOB_NAMES;
    let path_of = |run: u32| {
        let name = format!("{job}-{}.{EXTENSION}", run % RUN_NAMES);
        directory.join(file_name(&heading.cluster, &name))
    };
    let first = restarts % RUN_NAMES;
    let mut paths = (first..first + RUN_NAMES).map(path_of);
    paths
        .find(|path| !path.exists())
        .unwrap_or_else(|| path_of(first))
}

pub fn take_note(settings: &Settings) -> Result<()> {
    state_dir::become_its_user(&settings.state_dir)?;
    let cluster = env::var("SLURM_CLUSTER_NAME").unwrap_or_default();
    let settings = &Roster(settings).settings_at_once(&cluster)?;
    let directory = settings.state_dir.join(DIRECTORY);
    state_dir::create_directory(&directory)?;
    let written = write_note(settings, &directory);
    let cause = written.as_ref().err();
    let result = cause.map_or(String::new(), |cause| format!("{cause:#}"));
    let path = directory.join(last_result(&cluster));
    if files::read_text(&path, MAX_NOTE).ok().as_ref() != Some(&result) {
        files::replace(&path, result.as_bytes(), 0o600)?;
    }
    written
}
