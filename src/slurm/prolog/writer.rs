//! The hook's side.

use std::{env, path::Path};

use anyhow::{Context, Result, ensure};

use super::{DIRECTORY, EXTENSION, Heading, LAST_RESULT, MAX_NOTE};
use crate::{
    config::Settings,
    slurm::{roster::Roster, tools::details},
    sys::{files, state_dir},
};

/// The names come round again, which bounds what is left while nobody reads it.
const JOB_NAMES: u32 = 16_384;
const RUN_NAMES: u32 = 4;
/// Bytes that are left for the ledger.
const RESERVE: u64 = 64 << 20;

fn variable(name: &str) -> Result<String> {
    env::var(name)
        .with_context(|| format!("{name} is not set; this program is for PrologSlurmctld"))
}

fn number(name: &str) -> Option<u32> {
    env::var(name).ok()?.parse().ok()
}

fn write_note(settings: &Settings, directory: &Path) -> Result<()> {
    let heading = Heading {
        job: variable("SLURM_JOB_ID")?
            .parse()
            .context("SLURM_JOB_ID is no number")?,
        cluster: variable("SLURM_CLUSTER_NAME")?,
        user: variable("SLURM_JOB_USER")?,
    };
    let task = variable("SLURM_ARRAY_TASK_ID").ok();
    let id = details::id_for_scontrol(
        heading.job,
        number("SLURM_ARRAY_JOB_ID").zip(task.as_deref()),
    );
    let note = format!(
        "{}\n{}",
        serde_json::to_string(&heading)?,
        details::show_job(&settings.tools, &id, &[])?
    );
    ensure!(
        note.len() as u64 <= MAX_NOTE,
        "the record of job {id} has more than {MAX_NOTE} bytes"
    );
    ensure!(
        files::free_bytes(directory)? > RESERVE,
        "the disk is nearly full"
    );
    let run = number("SLURM_JOB_RESTART_COUNT").unwrap_or(0);
    let name = format!(
        "{}-{}.{EXTENSION}",
        heading.job % JOB_NAMES,
        run % RUN_NAMES
    );
    Ok(files::replace(
        &directory.join(name),
        note.as_bytes(),
        0o600,
    )?)
}

pub fn take_note(settings: &Settings) -> Result<()> {
    state_dir::become_its_user(&settings.state_dir)?;
    let cluster = env::var("SLURM_CLUSTER_NAME").unwrap_or_default();
    let settings = &Roster(settings).settings_at_once(&cluster)?;
    let directory = settings.state_dir.join(DIRECTORY);
    state_dir::create_directory(&directory)?;
    let written = write_note(settings, &directory);
    let result = written
        .as_ref()
        .err()
        .map(|cause| format!("{cause:#}"))
        .unwrap_or_default();
    let path = directory.join(LAST_RESULT);
    if files::read_text(&path, MAX_NOTE).ok().as_ref() != Some(&result) {
        files::replace(&path, result.as_bytes(), 0o600)?;
    }
    written
}
