//! What is sent for a run: the bodies of `start_job` and `stop_job`, its tags, and the details of its ending.

use base::{
    model::{
        Detail, Ending, JobName, Masks, Outcome, Redaction, RunKey, Scripts, Sharing, Tag, info,
        meta::*,
    },
    sys::text::cut,
};
use ledger::Entry;
use serde::Serialize;

use crate::{
    Change, Content, Delivery, Dialect, MetaData, ServerJob, Tracked, hardware::Placement,
    read_back, server_job::before_1_5,
};

const MAX_TAG: usize = 255;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    pub job_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array_job_id: Option<i64>,
    pub cluster: String,
    pub start_time: i64,
    pub walltime: i64,
    #[serde(flatten)]
    sharing: SharingField,
    num_nodes: usize,
    #[serde(flatten)]
    pub content: Content,
    pub meta_data: MetaData,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<Tag>,
}

/// One fact under the name that each dialect has for it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum SharingField {
    Shared(Sharing),
    Exclusive(u8),
}

impl SharingField {
    fn new(sharing: Sharing, dialect: Dialect) -> Self {
        match (dialect, sharing) {
            (Dialect::From15, _) => Self::Shared(sharing),
            (Dialect::Before15, Sharing::MultiUser) => Self::Exclusive(0),
            (Dialect::Before15, Sharing::Exclusive) => Self::Exclusive(1),
            (Dialect::Before15, Sharing::SingleUser) => Self::Exclusive(2),
        }
    }
}

/// What all starts of one sender have in common.
#[derive(Clone, Copy)]
pub struct Envelope<'a> {
    pub cluster: &'a str,
    pub source: &'a str,
    pub job_name: &'a JobName,
    pub dialect: Dialect,
}

/// The text on the info tab of a job's page, as it is at the start.
fn info(entry: &Entry, source: &str) -> String {
    let run = &entry.run;
    let of_scheduler = run.meta(SLURM_INFO).unwrap_or_default();
    if !entry.origin.needs_an_info_heading() {
        return of_scheduler.into();
    }
    let mut lines = vec![format!("JobId={}\nRun={}", run.key.job, entry.number)];
    lines.push(format!("AccessPoint={source}"));
    let submitted = jiff::Timestamp::from_second(run.submitted).ok();
    lines.extend(submitted.map(|time| format!("SubmitTime={time}")));
    lines.extend(of_scheduler.lines().map(str::to_owned));
    let command = run.meta(JOB_SCRIPT);
    lines.extend(command.map(|command| format!("{}={command}", info::COMMAND)));
    lines.join("\n")
}

/// The keys and values that a record lacks of its run's ending, in the order in which they are to be added.
pub fn lacking_details(
    entry: &Entry,
    delivery: &Delivery,
    present: &MetaData,
) -> Vec<(&'static str, String)> {
    let Some(end) = entry
        .end
        .filter(|end| delivery.ending(entry.end) == Some(*end))
    else {
        return Vec::new();
    };
    let mut wanted = Vec::new();
    // It comes first, so that no guess is ever on the server without it.
    let was_a_guess = present.contains_key(ENDING_IS_INFERRED);
    if end.inferred || was_a_guess {
        wanted.push((ENDING_IS_INFERRED, end.inferred.to_string()));
    }
    let mut details = entry.details();
    details.extend(crate::read_back::evidence_of(entry));
    let old_record = delivery.old_record();
    for detail in &mut details {
        let Some(key) = detail.key else { continue };
        // What a replaced record had stays.
        if let Some(kept) = old_record.as_ref().and_then(|old| old.meta(key)) {
            detail.value = kept.into();
        }
        wanted.push((key, detail.value.clone()));
    }
    let present_info = present.get(SLURM_INFO).map_or("", String::as_str);
    wanted.push((SLURM_INFO, with_details(present_info, &details)));
    wanted.retain(|(key, value)| present.get(*key) != Some(value));
    wanted
}

/// The entries of an earlier ending, or of earlier figures, make way.
fn with_details(text: &str, details: &[Detail]) -> String {
    let mut lines = vec![info::split_off_ending(text).0.to_owned()];
    for Detail { label, value, .. } in details {
        lines.push(format!("{label}={}", value.replace('\n', " ")));
    }
    lines.join("\n")
}

/// The edits that give a record of ours the script and the arguments that it went out without.
pub fn withheld_text(entry: &Entry, job: &ServerJob, envelope: Envelope) -> Vec<Change> {
    if !job.is_signed() {
        return Vec::new();
    }
    let withholding = Redaction::new(&Masks::default(), Scripts::Dropped);
    let mut edits = Vec::new();
    let our_info = info(entry, envelope.source);
    if let Some(present) = job.meta(SLURM_INFO) {
        let completed = info::with_command_of(present, &our_info);
        // A command that only differs, as one that is masked otherwise, stays.
        let lacks_arguments = withholding.of_field(SLURM_INFO, present).as_deref() == Some(present);
        let has_arguments =
            withholding.of_field(SLURM_INFO, &completed).as_ref() != Some(&completed);
        if lacks_arguments && has_arguments {
            edits.push(Change::edit(SLURM_INFO, completed));
        }
    }
    for (key, value) in &entry.run.meta {
        let withheld = withholding.of_field(key, value);
        let was_withheld = withheld.as_ref() != Some(value) && withheld.as_deref() == job.meta(key);
        if was_withheld && key != SLURM_INFO {
            edits.push(Change::edit(key, value.clone()));
        }
    }
    edits
}

fn meta_data(entry: &Tracked, old: Option<&ServerJob>, envelope: Envelope) -> MetaData {
    let Entry { run, origin, .. } = &entry.entry;
    let mut meta_data = MetaData::from_iter(run.meta.iter().cloned());
    meta_data.insert(SLURM_INFO.into(), info(entry, envelope.source));
    meta_data.extend(old.into_iter().flat_map(|old| old.meta_data.clone()));
    let has_only_the_old_name = run.meta(JOB_NAME).is_none() && meta_data.contains_key(JOB_NAME);
    let name = (!has_only_the_old_name).then(|| envelope.job_name.of(run, entry.number));
    let attempt = Some(run.key.attempt).filter(|&attempt| attempt > 0);
    let ours = [
        (JOB_NAME, name),
        (ALLOTMENT, read_back::allotment_of(run)),
        (SOURCE, Some(envelope.source.into())),
        (SCHEDULER, Some(origin.name().into())),
        (SCHEDULER_JOB_ID, Some(run.key.job.clone())),
        (RUN_NUMBER, Some(entry.number.to_string())),
        (SUBMIT_ID, origin.submit_id().map(|id| id.to_string())),
        (ATTEMPT, attempt.map(|attempt| attempt.to_string())),
    ];
    for (key, value) in ours {
        meta_data.extend(value.map(|value| (key.into(), value)));
    }
    for (key, value) in lacking_details(entry, &entry.delivery, &meta_data) {
        meta_data.insert(key.into(), value);
    }
    meta_data
}

fn tag(kind: &str, name: &str) -> Tag {
    Tag {
        kind: kind.into(),
        name: cut(name, MAX_TAG).into(),
        scope: None,
    }
}

/// That of `tag_runs`. Like any tag, it also takes a start past the job cache of 1.5.
pub fn scheduler_tag(entry: &Entry) -> Tag {
    tag(SCHEDULER, entry.origin.name())
}

/// The site's, and those of a record that was replaced.
pub fn tags(entry: &Tracked, dialect: Dialect, tag_runs: bool) -> Vec<Tag> {
    let mut tags = Vec::from_iter(entry.run.tags.iter().map(|(kind, name)| tag(kind, name)));
    if tag_runs && dialect == Dialect::From15 {
        tags.push(scheduler_tag(entry));
    }
    for kept in entry.delivery.kept().iter().flat_map(|old| &old.tags) {
        let mut kept = kept.clone();
        kept.scope.take_if(|scope| scope == "global");
        // The server fails on a tag that comes twice.
        if !tags.contains(&kept) {
            tags.push(kept);
        }
    }
    tags
}

impl Start {
    /// Without tags.
    pub fn new(entry: &Tracked, placement: &Placement, envelope: Envelope) -> Self {
        let Entry { run, origin, .. } = &entry.entry;
        let old = entry.delivery.old_record();
        let old = old.as_ref();
        let content = Content::new(run, placement).merged(&entry.delivery);
        let old_array = old.map(|old| old.array_job_id).filter(|&id| id != 0);
        let sharing = old.and_then(ServerJob::sharing).unwrap_or(run.sharing);
        Self {
            job_id: entry.delivery.id(),
            array_job_id: origin.array_id(run).or(old_array),
            cluster: envelope.cluster.into(),
            start_time: run.key.start,
            walltime: match run.walltime {
                0 => old.map_or(0, |old| old.walltime),
                walltime => walltime,
            },
            sharing: SharingField::new(sharing, envelope.dialect),
            num_nodes: content.resources.len(),
            content,
            meta_data: meta_data(entry, old, envelope),
            tags: Vec::new(),
        }
    }

    /// A passing job on the same resources from `time` on, which no listing takes for the run's record.
    pub fn into_trial(mut self, entry: &Entry, time: i64, source: &str) -> Self {
        if self.content.hides_gpu_data_while_running() {
            self.content.resources.extend_from_within(..);
            self.num_nodes = self.content.resources.len();
        }
        let key = RunKey {
            job: format!("trial of {}", entry.run.key.job),
            start: time,
            attempt: entry.run.key.attempt,
        };
        let meta_data = [
            (JOB_NAME, "ccsync resend is at work".into()),
            (SOURCE, source.into()),
            (TRIAL_OF, serde_json::json!(entry.run.key).to_string()),
        ];
        Self {
            job_id: entry.origin.spare_ids(&key).next().unwrap_or_default(),
            array_job_id: None,
            start_time: time,
            meta_data: meta_data.map(|(key, value)| (key.into(), value)).into(),
            tags: vec![scheduler_tag(entry)],
            ..self
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stop {
    pub job_id: i64,
    cluster: String,
    start_time: i64,
    pub stop_time: i64,
    job_state: Outcome,
    /// Only an event has it.
    #[serde(skip)]
    pub partition: String,
}

impl Stop {
    /// It goes where the start went.
    pub fn new(entry: &Tracked, end: Ending, envelope: Envelope) -> Self {
        let cluster = entry.delivery.copy().cluster.as_deref();
        Self {
            job_id: entry.delivery.id(),
            cluster: cluster.unwrap_or(envelope.cluster).into(),
            partition: entry.run.partition.clone(),
            start_time: entry.run.key.start,
            stop_time: end.time,
            job_state: match envelope.dialect {
                Dialect::Before15 => before_1_5(end.outcome),
                Dialect::From15 => end.outcome,
            },
        }
    }
}
