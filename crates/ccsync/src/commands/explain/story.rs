//! What `explain` has found out, and how it reads.

use base::{
    model::{Consumption, Efficiency, EndFields, Ending, Epilogue, Exit, IndexSet, Run},
    sys::{
        text::{self, printable},
        time,
    },
};
use cockpit::hardware::Resource;
use ledger::scheduler::Sighting;
use serde::Serialize;

use crate::commands::{Report, Text};

/// The one that needs the most attention comes first, and counts for the whole job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Refused,
    NotRecorded,
    Waiting,
    Running,
    Delivered,
    Ignored,
    Erased,
    /// For a user, who cannot see the ledger.
    Ran,
    NotStarted,
    Unknown,
}

impl Verdict {
    fn words(self) -> &'static str {
        match self {
            Self::Refused => "was refused by ClusterCockpit",
            Self::NotRecorded => "is not recorded in ClusterCockpit",
            Self::Waiting => "is waiting to be sent to ClusterCockpit",
            Self::Running => "is running, and ClusterCockpit has it",
            Self::Delivered => "is delivered to ClusterCockpit",
            Self::Ignored => "is left out by the site's settings",
            Self::Erased => "was removed with ccsync erase",
            Self::Ran => "has several runs",
            Self::NotStarted => "has not started, so there is nothing to record",
            Self::Unknown => "is not known",
        }
    }
}

#[derive(Serialize)]
pub struct Problem {
    pub message: String,
    /// `None` if nothing can or need be done.
    pub remedy: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    pub cluster: String,
    pub state: String,
    pub duration: i64,
    pub resources: Vec<Resource>,
    pub link: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunStory {
    pub id: String,
    pub scheduler_job_id: String,
    pub source: Option<String>,
    pub run_number: u32,
    /// In ClusterCockpit.
    pub job_id: Option<i64>,
    pub verdict: Verdict,
    pub user: String,
    pub project: String,
    pub hosts: Vec<String>,
    pub start_time: i64,
    pub stop_time: Option<i64>,
    pub state: &'static str,
    #[serde(flatten)]
    pub ending: EndFields,
    #[serde(flatten)]
    pub efficiency: Efficiency,
    pub hints: Vec<String>,
    /// A sentence for each figure that is known.
    #[serde(skip)]
    pub figures: Vec<String>,
    pub stored: Option<Stored>,
    pub problems: Vec<Problem>,
}

#[derive(Serialize)]
pub struct Story {
    pub id: String,
    pub verdict: Verdict,
    pub runs: Vec<RunStory>,
    /// Whole sentences.
    pub notes: Vec<String>,
}

fn describe(resource: &Resource) -> String {
    let cpus = match &resource.hwthreads[..] {
        [] => "no CPU ids".into(),
        ids => format!("CPU ids {}", IndexSet::from_iter(ids.iter().copied())),
    };
    match &resource.accelerators[..] {
        [] => format!("{} ({cpus})", resource.hostname),
        ids => format!("{} ({cpus}; GPUs {})", resource.hostname, ids.join(" ")),
    }
}

fn describe_ending(ending: &EndFields) -> Option<String> {
    let reason = ending.end_reason.clone()?;
    let exit = ending
        .exit_code
        .map(Exit::Code)
        .or(ending.exit_signal.map(Exit::Signal));
    Some(match exit.map(Exit::in_words) {
        Some(exit) if exit != reason => format!("{reason}; {exit}"),
        _ => reason,
    })
}

impl RunStory {
    pub fn new(
        run: &Run,
        end: Option<Ending>,
        epilogue: &Epilogue,
        suspended: i64,
        verdict: Verdict,
    ) -> Self {
        let consumption = Consumption::new(run, end, epilogue, suspended);
        let figures = consumption.figures().into_iter();
        Self {
            id: run.written_id(),
            scheduler_job_id: run.key.job.clone(),
            source: None,
            run_number: run.earlier_runs.saturating_add(1),
            job_id: None,
            verdict,
            user: run.user.clone(),
            project: run.project.clone(),
            hosts: run.nodes.iter().map(|node| node.host.clone()).collect(),
            start_time: run.key.start,
            stop_time: end.map(|end| end.time),
            state: end.map_or("running", |end| end.outcome.name()),
            ending: EndFields::new(end, epilogue),
            efficiency: consumption.efficiency(),
            hints: consumption.hints(),
            figures: figures
                .map(|figure| format!("{} {}", figure.noun, figure.value))
                .collect(),
            stored: None,
            problems: Vec::new(),
        }
    }

    pub fn note(&mut self, message: impl Into<String>) {
        self.problems.push(Problem {
            message: message.into(),
            remedy: None,
        });
    }

    pub fn fault(&mut self, message: impl Into<String>, remedy: impl Into<String>) {
        self.problems.push(Problem {
            message: message.into(),
            remedy: Some(remedy.into()),
        });
    }

    /// Without the ledger, nothing is known of the delivery, and the run's state is the news.
    fn headline(&self) -> String {
        match (self.verdict, self.stop_time) {
            (Verdict::Ran, Some(_)) => format!("has ended as {}", self.state),
            (Verdict::Ran, None) => "is running".into(),
            (verdict, _) => verdict.words().into(),
        }
    }

    fn rows(&self) -> Vec<[String; 2]> {
        let start = time::local(self.start_time);
        let when = match self.stop_time {
            Some(stop) => format!(
                "it started at {start}, and ended as {} after {}",
                self.state,
                time::length(stop - self.start_time)
            ),
            None => format!("it has been running since {start}"),
        };
        let project = if self.project.is_empty() {
            String::new()
        } else {
            format!(" in {}", self.project)
        };
        let mut rows = vec![(
            "seen",
            format!(
                "{when}, for {}{project} on {}",
                self.user,
                text::some_of(&self.hosts, 4)
            ),
        )];
        rows.extend(describe_ending(&self.ending).map(|words| ("ended", words)));
        rows.extend(self.figures.iter().map(|words| ("used", words.clone())));
        rows.extend(self.hints.iter().map(|words| ("hint", words.clone())));
        if let Some(id) = self.job_id {
            let nodes = Vec::from_iter(
                self.stored
                    .iter()
                    .flat_map(|stored| &stored.resources)
                    .map(describe),
            );
            let with = if nodes.is_empty() {
                String::new()
            } else {
                format!(", with {}", text::some_of(&nodes, 4))
            };
            rows.push(("sent", format!("as job {id}{with}")));
        }
        if let Some(stored) = &self.stored {
            rows.push((
                "stored",
                format!("cluster {} has it as {}", stored.cluster, stored.state),
            ));
            rows.push(("link", stored.link.clone()));
        }
        for problem in &self.problems {
            rows.push((
                if problem.remedy.is_some() {
                    "problem"
                } else {
                    "note"
                },
                problem.message.clone(),
            ));
            rows.extend(
                problem
                    .remedy
                    .iter()
                    .map(|remedy| ("", format!("-> {remedy}"))),
            );
        }
        rows.into_iter()
            .map(|(label, words)| [format!("  {label}"), words])
            .collect()
    }
}

impl Story {
    pub fn note_job_without_a_run(&mut self, scheduler: &str, sighting: &Sighting) {
        let (verdict, sentence) = match sighting {
            Sighting::NotOnNodes { job, why } => (
                Verdict::NotStarted,
                format!("In {scheduler}, job {job} {why}."),
            ),
            Sighting::NotRecordable { job, why } => {
                (Verdict::NotRecorded, format!("Job {job} {why}."))
            }
            Sighting::Ran(_) => return,
        };
        self.verdict = self.verdict.min(verdict);
        self.notes.push(sentence);
    }

    pub fn needs_a_hand(&self) -> bool {
        self.runs
            .iter()
            .flat_map(|run| &run.problems)
            .any(|problem| problem.remedy.is_some())
    }
}

impl Report for Story {
    fn write(&self, text: &mut Text) {
        let words = match (self.verdict, &self.runs[..]) {
            (Verdict::Ran, [run]) => run.headline(),
            (verdict, _) => verdict.words().into(),
        };
        text.line(format!("Job {} {words}.", self.id));
        for note in &self.notes {
            text.line(printable(note));
        }
        for run in &self.runs {
            let source = run
                .source
                .as_ref()
                .map(|source| format!(" of {source}"))
                .unwrap_or_default();
            text.line("");
            text.line(printable(&format!(
                "Run {} of job {}{source} {}.",
                run.run_number,
                run.id,
                run.headline()
            )));
            text.table([], run.rows());
        }
    }
}
