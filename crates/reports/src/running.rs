//! The report of `ccsync waste --running`.

use std::{collections::BTreeMap, sync::LazyLock};

use base::{
    model::{Origin, Run, meta},
    sys::{
        text::{counted, some_of},
        time,
    },
};
use cockpit::{
    link,
    watch::{Card, Verdict, WatchedJob},
};
use serde::{Serialize, Serializer};

use crate::{
    Choice, Table,
    columns::{Column, Columns},
};

/// A running job that is idle.
pub struct Finding {
    pub run: Run,
    pub(crate) origin: Origin,
    pub(crate) source: String,
    cluster: String,
    /// The same for all tasks of an array, and for all procs of an HTCondor cluster.
    pub family: String,
    pub key: String,
    pub(crate) idle_cards: Vec<Card>,
    pub(crate) idle_cpus: u32,
    pub(crate) since: i64,
    hours: f64,
    pub(crate) link: String,
}

#[rustfmt::skip]
static COLUMNS: LazyLock<Columns<Finding>> = LazyLock::new(|| Columns::new(vec![
    Column::new("id", |job: &Finding| job.run.written_id()).in_table(0, "JOB"),
    Column::new("user", |job: &Finding| job.run.user.clone()).in_table(0, "USER"),
    Column::new("idleGpus", |job: &Finding| job.idle_cards.len() as i64).in_table(0, "IDLE").shown_as(Finding::what_idles),
    Column::new("idleCores", |job: &Finding| job.idle_cpus),
    Column::new("gpus", |job: &Finding| job.run.gpus),
    Column::new("cpus", |job: &Finding| job.run.cpus),
    Column::new("cards", |job: &Finding| Vec::from_iter(job.idle_cards.iter().map(name_of))),
    Column::new("fullMemoryGpus", |job: &Finding| job.cards_with_full_memory() as i64),
    Column::new("idleSince", |job: &Finding| job.since).in_table(0, "IDLE SINCE").shown_as(|job| time::local(job.since)),
    Column::new("idleGpuHours", |job: &Finding| job.gpu_hours()).with_decimals(2).in_table(0, "LOST GPU-H"),
    Column::new("idleCoreHours", |job: &Finding| job.core_hours()).with_decimals(2).in_table(0, "LOST CORE-H"),
    Column::new("name", |job: &Finding| job.name().to_owned()),
    Column::new("project", |job: &Finding| job.run.project.clone()),
    Column::new("partition", |job: &Finding| job.run.partition.clone()),
    Column::new("cluster", |job: &Finding| job.cluster.clone()),
    Column::new("source", |job: &Finding| job.source.clone()),
    Column::new("link", |job: &Finding| job.link.clone()).in_table(0, "LINK"),
]));

fn name_of(card: &Card) -> String {
    format!("{}/{}", card.host, card.id)
}

impl Finding {
    pub fn new(watched: &WatchedJob, url: &str, now: i64) -> Self {
        let job = &watched.job;
        let entry = job.as_tracked().entry;
        let source = job.meta(meta::SOURCE).unwrap_or_default().to_owned();
        Self {
            family: match job.array_job_id {
                0 => watched.key(),
                array => format!("{source}/{array}"),
            },
            key: watched.key(),
            run: entry.run,
            origin: entry.origin,
            source,
            cluster: job.cluster.clone(),
            idle_cards: watched.idle_cards().cloned().collect(),
            idle_cpus: watched.idle_cpus,
            since: watched.idle_since,
            hours: (now - watched.idle_since) as f64 / 3600.0,
            link: link::to_row(url, job.row),
        }
    }

    pub(crate) fn name(&self) -> &str {
        self.run.meta(meta::JOB_NAME).unwrap_or_default()
    }

    fn gpu_hours(&self) -> f64 {
        self.hours * self.idle_cards.len() as f64
    }

    fn core_hours(&self) -> f64 {
        self.hours * f64::from(self.idle_cpus)
    }

    fn cards_with_full_memory(&self) -> usize {
        self.idle_cards
            .iter()
            .filter(|card| card.has_full_memory)
            .count()
    }

    pub fn what_idles(&self) -> String {
        let mut parts = Vec::new();
        if !self.idle_cards.is_empty() {
            let names = some_of(&Vec::from_iter(self.idle_cards.iter().map(name_of)), 2);
            let memory = if self.cards_with_full_memory() > 0 {
                ", with full memory"
            } else {
                ""
            };
            parts.push(format!(
                "{} of {} ({names}{memory})",
                self.idle_cards.len(),
                counted(self.run.gpus as usize, "GPU")
            ));
        }
        if self.idle_cpus > 0 {
            parts.push(format!(
                "{} of {}",
                self.idle_cpus,
                counted(self.run.cpus as usize, "core")
            ));
        }
        parts.join(" and ")
    }
}

impl Serialize for Finding {
    fn serialize<Out: Serializer>(&self, out: Out) -> Result<Out::Ok, Out::Error> {
        COLUMNS.json(self).serialize(out)
    }
}

#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct IdleNow {
    /// The worst comes first.
    pub findings: Vec<Finding>,
    #[serde(skip)]
    unmeasured: BTreeMap<Verdict, Vec<String>>,
    #[serde(skip)]
    pub jobs: usize,
    /// Those among them that have not run for a whole window.
    #[serde(skip)]
    pub young_jobs: usize,
}

impl IdleNow {
    pub fn add(&mut self, watched: &[WatchedJob], choice: &Choice, url: &str, now: i64) {
        for one in watched {
            let content = &one.job.content;
            if !choice.takes(&content.user, &content.project, &content.partition) {
                continue;
            }
            self.jobs += 1;
            self.young_jobs += usize::from(one.verdict == Verdict::TooYoung);
            if one.verdict == Verdict::Idle {
                self.findings.push(Finding::new(one, url, now));
            } else if one.verdict.is_unmeasured() {
                self.unmeasured
                    .entry(one.verdict)
                    .or_default()
                    .push(one.job.as_tracked().run.written_id());
            }
        }
        self.findings.sort_by(|a, b| {
            b.gpu_hours()
                .total_cmp(&a.gpu_hours())
                .then(b.core_hours().total_cmp(&a.core_hours()))
        });
    }

    /// One sentence for each cause.
    pub fn unmeasured(&self) -> Vec<String> {
        let sentence = |(cause, jobs): (&Verdict, &Vec<String>)| {
            format!(
                "Not measured: {} ({}), because {}.",
                counted(jobs.len(), "job"),
                some_of(jobs, 3),
                cause.in_words()
            )
        };
        self.unmeasured.iter().map(sentence).collect()
    }

    pub fn table(&self) -> Table {
        COLUMNS.table(&self.findings)
    }

    pub fn csv(&self) -> Table {
        COLUMNS.csv(&self.findings)
    }
}
