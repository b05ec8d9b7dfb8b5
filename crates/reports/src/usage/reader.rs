//! One pass over ledgers, or over the server's records, for whatever a report wants to sum.

use std::{ops::Range, path::Path};

use base::{
    config::Settings,
    exit::{Exit, Result},
    model::Binding,
    sys::{state_dir, time, users},
};
use cockpit::{ServerJob, Tracked};
use ledger::{Capacity, Cursor, Ledger, Usage};

use crate::{Choice, Provenance};

pub trait Tally {
    fn period(&self) -> Range<i64>;

    /// `usage` lies within the period. There is no `entry` for runs that are pruned.
    fn add(&mut self, usage: &Usage, entry: Option<&Tracked>, from: &Provenance);

    fn add_capacity(&mut self, _cluster: &str, _capacity: Capacity) {}
}

pub struct Reader<'a> {
    tally: &'a mut dyn Tally,
    pub period: Range<i64>,
    choice: Choice,
    /// In seconds, for the runs of other machines.
    shortest_waste: i64,
    now: i64,
    bindings: Vec<Binding>,
}

/// Also if one is a copy from before the source was renamed.
fn are_of_one_source(a: &Binding, b: &Binding) -> bool {
    a.source().is_some_and(|name| b.has_source(name))
        || b.source().is_some_and(|name| a.has_source(name))
}

impl<'a> Reader<'a> {
    pub fn new(tally: &'a mut dyn Tally, choice: Choice, shortest_waste: i64, now: i64) -> Self {
        Self {
            period: tally.period(),
            tally,
            choice,
            shortest_waste,
            now,
            bindings: Vec::new(),
        }
    }

    fn offer(&mut self, usage: &Usage, entry: Option<&Tracked>, from: &Provenance) {
        let labels = &usage.labels;
        if self
            .choice
            .takes(&labels.user, &labels.project, &labels.partition)
        {
            self.tally.add(usage, entry, from);
        }
    }

    pub fn add_record(&mut self, job: &ServerJob, url: &str) {
        let entry = job.as_tracked();
        if let Some(usage) =
            Usage::of_run(&entry, self.shortest_waste, self.now).within(&self.period)
        {
            self.offer(&usage, Some(&entry), &Provenance::of_record(job, url));
        }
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
                "{name} begins at {}, after the start of the period; ccsync backfill imports earlier runs",
                time::local(from)
            );
        }
        let from = Provenance::of_ledger(ledger, settings)?;
        // A part of the runs says nothing of how full the cluster was.
        if self.choice.takes_everything() {
            self.tally
                .add_capacity(&from.cluster, ledger.capacity(&self.period)?);
        }
        let shortest_waste =
            settings.map_or(self.shortest_waste, |settings| settings.shortest_waste);
        let period = self.period.clone();
        let cuts_a_day = ledger.each_usage(&period, shortest_waste, self.now, |usage, entry| {
            self.offer(&usage, entry, &from)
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
