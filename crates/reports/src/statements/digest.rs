//! What each user has left idle in a week.

use std::{collections::BTreeMap, ops::Range};

use base::{
    config::NoticeSettings,
    sys::{
        text::{percent, printable},
        time,
    },
};
use cockpit::Tracked;
use ledger::Usage;

use super::survey_by_user;
use crate::{
    Provenance,
    mail::Letter,
    page::number,
    usage::{Resource, Survey, Tally, hours_in_words},
};

pub struct Digest {
    pub user: String,
    pub letter: Letter,
}

pub struct Digests<'a> {
    week: Range<i64>,
    settings: &'a NoticeSettings,
    by_user: BTreeMap<String, Survey>,
}

impl<'a> Digests<'a> {
    pub fn new(week: Range<i64>, settings: &'a NoticeSettings) -> Self {
        Self {
            week,
            settings,
            by_user: BTreeMap::new(),
        }
    }

    fn is_above_a_threshold(&self, survey: &Survey) -> bool {
        let reaches = |resource: Resource, threshold: i64| {
            threshold > 0 && resource.idle_hours(survey.sums.total_shares) >= Some(threshold as f64)
        };
        reaches(Resource::Gpu, self.settings.digest_gpu_hours)
            || reaches(Resource::Cpu, self.settings.digest_core_hours)
    }

    fn letter(&self, user: &str, survey: &Survey, site_text: &str) -> Letter {
        let (first, last) = (
            time::name_of_day(self.week.start),
            time::name_of_day(self.week.end - 1),
        );
        let (sum, shares) = (survey.sums.total, survey.sums.total_shares);
        let mut lines = vec![
            format!("Hello {user},"),
            String::new(),
            format!("From {first} to {last}, your jobs left this much idle:"),
            String::new(),
        ];
        for (resource, name, hours) in [
            (Resource::Gpu, "GPU-hours", sum.gpu_hours),
            (Resource::Cpu, "core-hours", sum.core_hours),
        ] {
            if let idle @ Some(_) = resource.idle_hours(shares) {
                let unknown = percent(resource.of(shares).unmeasured());
                lines.push(format!(
                    "  {} of {} {name}; {unknown} of them have no figure",
                    hours_in_words(idle),
                    number(hours)
                ));
            }
        }
        lines.extend([String::new(), "These jobs left the most:".into()]);
        for run in &survey.worst.runs {
            let [gpus, cores] =
                [Resource::Gpu, Resource::Cpu].map(|resource| run.idle_hours_in_words(resource));
            lines.push(String::new());
            lines.push(format!(
                "  Job {} of {}: {gpus} idle GPU-hours, {cores} idle core-hours",
                run.id, run.source
            ));
            lines.extend(run.link.iter().map(|link| format!("  {link}")));
        }
        lines.extend([
            String::new(),
            "Jobs that ask for no more than they use start sooner, and leave the rest to others."
                .into(),
        ]);
        let text = Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n");
        Letter {
            subject: format!("What your jobs left idle in the week from {first}"),
            body: format!("{text}\n\n{}", site_text.trim())
                .trim_end()
                .to_owned()
                + "\n",
            attachments: Vec::new(),
        }
    }

    /// For the users above a threshold.
    pub fn list(&self, site_text: &str) -> Vec<Digest> {
        let due = self
            .by_user
            .iter()
            .filter(|(_, survey)| self.is_above_a_threshold(survey));
        due.map(|(user, survey)| Digest {
            user: user.clone(),
            letter: self.letter(user, survey, site_text),
        })
        .collect()
    }
}

impl Tally for Digests<'_> {
    fn period(&self) -> Range<i64> {
        self.week.clone()
    }

    fn add(&mut self, usage: &Usage, entry: Option<&Tracked>, from: &Provenance) {
        let labels = &usage.labels;
        if !self.settings.exempt.cover_labels(
            &labels.user,
            &labels.project,
            &labels.partition,
            &labels.qos,
        ) {
            let survey = self.by_user.entry(labels.user.clone());
            survey
                .or_insert_with(|| survey_by_user(&self.week, false))
                .add(usage, entry, from);
        }
    }
}
