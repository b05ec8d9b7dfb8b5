//! A month's statement for each project, and a week's `digest` for each user.

mod digest;
mod files;

use std::{collections::BTreeMap, ops::Range};

use base::sys::{text::printable, time};
use cockpit::Tracked;
use ledger::Usage;

pub use self::digest::{Digest, Digests};
use crate::{
    Provenance,
    choice::is_in_project,
    usage::{Group, Question, Resource, Sum, Sums, Survey, Tally, rolled_up},
};

/// Which statements a run belongs to.
pub enum Projects {
    /// That of its project, of whose name so many parts count.
    All { depth: usize },
    /// Each of these has the runs of its subgroups too.
    Named(Vec<String>),
}

impl Projects {
    fn that_have(&self, project: &str) -> Vec<String> {
        match self {
            Self::All { depth } => vec![rolled_up(project, *depth)],
            Self::Named(names) => names
                .iter()
                .filter(|name| is_in_project(project, name))
                .cloned()
                .collect(),
        }
    }
}

pub struct Statement {
    pub project: String,
    pub month: String,
    pub(crate) survey: Survey,
    /// Of the month before.
    pub(crate) before: Sum,
}

impl Statement {
    pub fn title(&self) -> String {
        match self.project.as_str() {
            "" => format!("Statement for the runs without a project, {}", self.month),
            project => format!("Statement for {}, {}", printable(project), self.month),
        }
    }
}

pub struct Statements {
    projects: Projects,
    month: Range<i64>,
    month_before: Range<i64>,
    surveys: BTreeMap<String, Survey>,
    before: BTreeMap<String, Sums>,
}

impl Statements {
    pub fn new(projects: Projects, month: Range<i64>) -> Self {
        Self {
            projects,
            month_before: time::month_of(month.start - 1),
            month,
            surveys: BTreeMap::new(),
            before: BTreeMap::new(),
        }
    }

    /// For the projects that have had a run in the month.
    pub fn into_list(self) -> Vec<Statement> {
        let statement = |(project, survey): (String, Survey)| Statement {
            before: self
                .before
                .get(&project)
                .map_or(Sum::default(), |sums| sums.total),
            month: time::name_of_month(self.month.start),
            project,
            survey,
        };
        self.surveys.into_iter().map(statement).collect()
    }
}

fn survey_by_user(period: &Range<i64>, has_charts: bool) -> Survey {
    Survey::new(&Question {
        groups: vec![Group::User],
        project_depth: usize::MAX,
        period: period.clone(),
        waste_of: Some(Resource::Gpu),
        has_total: true,
        has_charts,
    })
}

impl Tally for Statements {
    fn period(&self) -> Range<i64> {
        self.month_before.start..self.month.end
    }

    fn add(&mut self, usage: &Usage, entry: Option<&Tracked>, from: &Provenance) {
        for project in self.projects.that_have(&usage.labels.project) {
            if let Some(part) = usage.within(&self.month_before) {
                let new = || Sums::new(&[Group::Cluster], usize::MAX, self.month_before.clone());
                self.before
                    .entry(project.clone())
                    .or_insert_with(new)
                    .add(&part, &from.cluster);
            }
            if let Some(part) = usage.within(&self.month) {
                let new = || survey_by_user(&self.month, true);
                self.surveys
                    .entry(project)
                    .or_insert_with(new)
                    .add(&part, entry, from);
            }
        }
    }
}
