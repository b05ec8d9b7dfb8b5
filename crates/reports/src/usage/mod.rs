//! Usage and waste: one pass over the ledgers, and the reports that follow from it.

mod group;
mod hours;
mod resource;
mod rows;
mod sums;
mod waste;
mod worst;

pub(crate) use self::sums::{Sum, Sums};

use std::{ops::Range, path::Path};

use base::{
    config::Settings,
    exit::{Exit, Result},
    model::Binding,
    sys::{state_dir, time, users},
};
use ledger::{Cursor, Ledger};

use self::worst::WorstRuns;
pub use self::{group::Group, hours::Hours, resource::Resource, waste::Waste};
use crate::Choice;

/// What a survey is to find out.
pub struct Question {
    pub groups: Vec<Group>,
    /// How many parts of a project's name count.
    pub project_depth: usize,
    pub period: Range<i64>,
    /// What the waste is ranked by.
    pub resource: Resource,
    /// Whether CSV and JSON end with the total.
    pub has_total: bool,
    pub has_charts: bool,
    pub choice: Choice,
    /// In seconds, for the ledgers of other machines.
    pub shortest_waste: i64,
}

/// What only the page shows.
pub(crate) struct Charts {
    pub by_day: Sums,
    pub by_project: Sums,
}

pub struct Survey {
    pub(crate) sums: Sums,
    pub(crate) charts: Option<Charts>,
    period: Range<i64>,
    worst: WorstRuns,
    has_total: bool,
    now: i64,
    choice: Choice,
    shortest_waste: i64,
    bindings: Vec<Binding>,
}

/// Also if one is a copy from before the source was renamed.
fn are_of_one_source(a: &Binding, b: &Binding) -> bool {
    a.source().is_some_and(|name| b.has_source(name))
        || b.source().is_some_and(|name| a.has_source(name))
}

impl Survey {
    pub fn new(question: &Question, now: i64) -> Self {
        let sums_by =
            |groups: &[Group]| Sums::new(groups, question.project_depth, question.period.clone());
        Self {
            sums: sums_by(&question.groups),
            charts: question.has_charts.then(|| Charts {
                by_day: sums_by(&[Group::Day]),
                by_project: sums_by(&[Group::Project]),
            }),
            worst: WorstRuns::new(question.resource),
            has_total: question.has_total,
            period: question.period.clone(),
            now,
            choice: question.choice.clone(),
            shortest_waste: question.shortest_waste,
            bindings: Vec::new(),
        }
    }

    pub fn usage(&self) -> Hours<'_> {
        Hours::new(&self.sums, self.has_total)
    }

    pub fn waste(&self) -> Waste<'_> {
        Waste::new(&self.sums, &self.worst, self.has_total)
    }

    /// There are no `settings` for another machine's ledger.
    pub fn add(&mut self, ledger: &Ledger, settings: Option<&Settings>) -> Result<()> {
        let binding = ledger.binding()?;
        let name = binding.source().map_or("the ledger".into(), |source| {
            format!("the ledger of {source}")
        });
        if self
            .bindings
            .iter()
            .any(|other| are_of_one_source(&binding, other))
        {
            return Err(Exit::Usage.saying(format!(
                "{name} is given twice, which would count its runs twice"
            )));
        }
        self.bindings.push(binding.clone());
        crate::warn_of_blind_times(ledger, &self.period)?;
        if let Some(from) = ledger.cursor(Cursor::UsageFrom)?
            && (1..from).contains(&self.period.start)
        {
            log::warn!(
                "{name} begins at {}, later than the period; ccsync backfill imports earlier runs",
                time::local(from)
            );
        }
        let cluster = binding.cluster().or(binding.source()).unwrap_or_default();
        let shortest_waste =
            settings.map_or(self.shortest_waste, |settings| settings.shortest_waste);
        let cuts_a_day =
            ledger.each_usage(&self.period, shortest_waste, self.now, |usage, entry| {
                let labels = &usage.labels;
                if !self
                    .choice
                    .takes(&labels.user, &labels.project, &labels.partition)
                {
                    return;
                }
                self.sums.add(&usage, cluster);
                if let Some(charts) = &mut self.charts {
                    charts.by_day.add(&usage, cluster);
                    charts.by_project.add(&usage, cluster);
                }
                if let Some(entry) = entry {
                    self.worst.consider(entry, usage.amounts.shares, settings);
                }
            })?;
        if cuts_a_day {
            log::warn!(
                "{name} has only daily sums where the period begins or ends, so that day's share is estimated"
            );
        }
        Ok(())
    }

    /// A state directory may have those of further clusters in it.
    pub fn add_path(&mut self, path: &Path) -> Result<()> {
        if !path.is_dir() {
            return self.add_file(path);
        }
        let further = state_dir::of_further_clusters(path).into_iter();
        let mut files = Vec::from_iter(
            further
                .map(|directory| directory.join(state_dir::LEDGER))
                .filter(|file| file.exists()),
        );
        let own = path.join(state_dir::LEDGER);
        if files.is_empty() || own.exists() {
            files.push(own);
        }
        files.iter().try_for_each(|file| self.add_file(file))
    }

    fn add_file(&mut self, file: &Path) -> Result<()> {
        // SQLite makes files beside it, which must be its owner's.
        users::with_files_of(state_dir::user_of(file), || {
            Ok(match Ledger::open_file(file) {
                Ok(Some(ledger)) => self.add(&ledger, None),
                Ok(None) => {
                    Err(Exit::NoInput.saying(format!("there is no ledger at {}", file.display())))
                }
                Err(error) => Err(error.into()),
            })
        })?
    }
}
