//! The jobs in `squeue --json` and `scontrol --json show job`.

mod resources;
mod values;

use anyhow::{Context, Result, bail, ensure};
use base::{model::Field, sys::text::cut};
use serde::Deserialize;

use self::{
    resources::Resources,
    values::{ExitCode, Number, Text, Words},
};
use crate::{Job, State, job};

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawJob {
    job_id: Number,
    array_job_id: Number,
    array_task_id: Number,
    het_job_id: Number,
    job_state: Option<Words>,
    restart_cnt: Number,
    submit_time: Number,
    eligible_time: Number,
    start_time: Number,
    end_time: Number,
    resize_time: Number,
    /// When it was last suspended or resumed.
    suspend_time: Number,
    /// The seconds that it had used by then.
    pre_sus_time: Number,
    cron: Text,
    group_name: Text,
    standard_output: Text,
    standard_error: Text,
    time_limit: Number,
    nodes: Text,
    job_resources: Option<Resources>,
    gres_detail: Vec<Text>,
    cpus: Number,
    tasks: Number,
    user_id: Number,
    user_name: Text,
    partition: Text,
    account: Text,
    name: Text,
    shared: Option<Words>,
    batch_flag: bool,
    exit_code: Option<ExitCode>,
    dependency: Text,
    qos: Text,
    wckey: Text,
    resv_name: Text,
    features: Text,
    comment: Text,
    container: Text,
    current_working_directory: Text,
    command: Text,
    tres_alloc_str: Text,
    tres_req_str: Text,
    tres_per_job: Text,
    tres_per_node: Text,
    tres_per_task: Text,
    tres_per_socket: Text,
    sockets_per_node: Number,
}

/// Converted as it is read, so that a large document is never in memory.
#[derive(Deserialize)]
#[serde(try_from = "RawJob")]
struct Converted(Job);

impl TryFrom<RawJob> for Converted {
    type Error = String;

    fn try_from(raw: RawJob) -> Result<Self, String> {
        let id = raw.job_id.or_zero();
        if raw.job_state.is_none() {
            return Err(format!("job {id} has no job_state"));
        }
        let resources = raw.job_resources.unwrap_or_default();
        let (allocations, sharing) =
            resources.allocations(&raw.gres_detail, Words::list(&raw.shared));
        let words = Words::list(&raw.job_state).iter();
        let states = Vec::from_iter(words.map(|word| State::from_word(word)));
        let state = match states[..] {
            [State::Running, ..] if states.contains(&State::Waiting) => State::Waiting,
            [base, ..] => base,
            [] => State::Unknown,
        };
        let mut job = Job {
            id,
            array_id: raw.array_job_id.get().filter(|&id| id > 0),
            state,
            completing: states.contains(&State::Completing),
            restarts: raw.restart_cnt.or_zero(),
            submit: raw.submit_time.or_zero(),
            eligible: raw.eligible_time.or_zero(),
            start: raw.start_time.or_zero(),
            end: raw.end_time.or_zero(),
            time_limit: raw.time_limit.or_zero::<i64>() * 60,
            node_list: raw.nodes.0,
            shows_gres: raw.gres_detail.len() == allocations.len()
                && raw.gres_detail.iter().any(|gres| !gres.0.is_empty()),
            allocations,
            cpus: raw.cpus.or_zero(),
            tasks: raw.tasks.or_zero(),
            sockets_per_node: raw.sockets_per_node.or_zero(),
            user: job::user_name(&raw.user_name.0, raw.user_id.or_zero()),
            partition: raw.partition.0,
            account: raw.account.0,
            name: raw.name.0,
            sharing,
            is_batch: raw.batch_flag,
            is_cron: !raw.cron.0.is_empty(),
            exit: raw.exit_code.and_then(|code| code.get()),
            ..Job::default()
        };
        if let since @ 1.. = raw.suspend_time.or_zero::<i64>() {
            job.note_time_used(raw.pre_sus_time.or_zero::<i64>() + job.end - since);
        }
        job.note_resize(raw.resize_time.or_zero());
        let digits =
            |number: Option<u32>| Text(number.map(|number| number.to_string()).unwrap_or_default());
        let leader = raw.het_job_id.get().filter(|&id| id > 0);
        let fields = [
            (Field::ArrayTask, digits(raw.array_task_id.get())),
            (Field::HetJob, digits(leader)),
            (Field::Dependency, raw.dependency),
            (Field::Qos, raw.qos),
            (Field::Wckey, raw.wckey),
            (Field::Reservation, raw.resv_name),
            (Field::Features, raw.features),
            (Field::Comment, raw.comment),
            (Field::Container, raw.container),
            (Field::WorkDir, raw.current_working_directory),
            (Field::Command, raw.command),
            (Field::Group, raw.group_name),
            (Field::StdOut, raw.standard_output),
            (Field::StdErr, raw.standard_error),
            (Field::Tres, raw.tres_alloc_str),
            (Field::AskedTres, raw.tres_req_str),
            (Field::GresPerJob, raw.tres_per_job),
            (Field::GresPerNode, raw.tres_per_node),
            (Field::GresPerTask, raw.tres_per_task),
            (Field::GresPerSocket, raw.tres_per_socket),
        ];
        for (name, value) in fields {
            job.set_field(name, &value.0);
        }
        Ok(Self(job))
    }
}

#[derive(Deserialize)]
struct Document {
    jobs: Option<Vec<Converted>>,
    #[serde(default)]
    errors: Vec<serde_json::Value>,
    last_update: Option<Number>,
}

pub fn jobs<'de>(source: impl serde_json::de::Read<'de>) -> Result<Vec<Job>> {
    let mut reader = serde_json::Deserializer::new(source);
    let document = Document::deserialize(&mut reader)?;
    reader.end()?;
    if let Some(error) = document.errors.first() {
        bail!("Slurm reports an error: {}", cut(&error.to_string(), 300));
    }
    let jobs = document.jobs.context("it has no list of jobs")?;
    // Slurm exits 0 and reports no error in this case.
    if jobs.is_empty() && document.last_update.and_then(|time| time.get()) == Some(0) {
        bail!("its last_update is 0: slurmctld did not answer, or does not know the job");
    }
    ensure!(jobs.iter().all(|job| job.0.id > 0), "a job has no job_id");
    Ok(jobs.into_iter().map(|job| job.0).collect())
}
