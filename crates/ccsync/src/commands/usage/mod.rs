//! `ccsync usage` and `ccsync waste`: one pass over the ledgers, and the reports that follow from it.

mod hours;
mod sums;
mod waste;

use std::{
    collections::HashSet,
    ops::Range,
    path::{Path, PathBuf},
};

use base::{
    config::{SHORTEST_WASTE, Settings},
    exit::{Exit, OrExit, Result},
    sys::{state_dir, time, users},
};
use ledger::{Cursor, Ledger};

use self::{hours::Hours, waste::WorstRuns};
pub use self::{
    sums::{Group, Sum, Sums},
    waste::{Resource, Waste},
};
use super::{
    site,
    sites::{Reach, Sites},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// What to sum by; several are separated by commas
    #[arg(
        long,
        default_value = "user",
        ignore_case = true,
        value_delimiter = ','
    )]
    by: Vec<Group>,
    /// Count physics.theory as physics; with a number, keep that many parts of a project's name
    #[arg(long, value_name = "PARTS", num_args = 0..=1, default_missing_value = "1", value_parser = clap::value_parser!(u8).range(1..))]
    roll_up: Option<u8>,
    /// The period is this month, such as 2026-03
    #[arg(long, value_parser = time::parse_month, conflicts_with_all = ["quarter", "since", "until"])]
    month: Option<Range<i64>>,
    /// The period is this quarter, such as 2026-Q1
    #[arg(long, value_parser = time::parse_quarter, conflicts_with_all = ["since", "until"])]
    quarter: Option<Range<i64>>,
    /// The start of the period: a date, a date and time, or an age such as 7d [default: all that the ledger has]
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<i64>,
    /// The end of the period [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<time::TypedTime>,
    /// Sum over these ledgers, or their state directories, in place of this machine's; may be repeated
    #[arg(long, value_name = "PATH", num_args = 1..)]
    ledger: Vec<PathBuf>,
    /// Add the total to CSV and JSON too, as a last row
    #[arg(long)]
    total: bool,
}

impl Arguments {
    fn period(&self, now: i64) -> Range<i64> {
        let chosen = self.month.clone().or(self.quarter.clone());
        let until = self.until.as_ref().map(|time| time.as_end(self.since));
        chosen.unwrap_or(self.since.unwrap_or(0)..until.unwrap_or(now + 1))
    }
}

/// What only the page shows.
pub struct Charts {
    pub by_day: Sums,
    pub by_project: Sums,
}

pub struct Survey {
    pub sums: Sums,
    pub charts: Option<Charts>,
    period: Range<i64>,
    worst: WorstRuns,
    has_total: bool,
    now: i64,
    sources: HashSet<String>,
}

impl Survey {
    pub fn usage(&self) -> Hours<'_> {
        Hours::new(&self.sums, self.has_total)
    }

    pub fn waste(&self) -> Waste<'_> {
        Waste::new(&self.sums, &self.worst, self.has_total)
    }

    /// There are no `settings` for another machine's ledger.
    fn add(&mut self, ledger: &Ledger, settings: Option<&Settings>) -> Result<()> {
        let binding = ledger.binding()?;
        let name = binding.source().map_or("the ledger".into(), |source| {
            format!("the ledger of {source}")
        });
        if binding
            .source()
            .is_some_and(|source| !self.sources.insert(source.into()))
        {
            return Err(Exit::Usage.saying(format!(
                "{name} is given twice, which would count its runs twice"
            )));
        }
        if let Some(from) = ledger.cursor(Cursor::UsageFrom)?
            && (1..from).contains(&self.period.start)
        {
            log::warn!(
                "{name} begins at {}, later than the period; ccsync backfill imports earlier runs",
                time::local(from)
            );
        }
        let cluster = binding.cluster().or(binding.source()).unwrap_or_default();
        let shortest_waste = settings.map_or(SHORTEST_WASTE, |settings| settings.shortest_waste);
        let cuts_a_day =
            ledger.each_usage(&self.period, shortest_waste, self.now, |usage, entry| {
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
    fn add_path(&mut self, path: &Path) -> Result<()> {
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

pub fn survey(
    site: &site::Arguments,
    arguments: &Arguments,
    waste_of: Option<Resource>,
    with_charts: bool,
) -> Result<Survey> {
    let now = time::now();
    let period = arguments.period(now);
    time::check_period(period.start, period.end).or_exit(Exit::Usage)?;
    let depth = arguments.roll_up.map_or(usize::MAX, usize::from);
    let sums_by = |groups: &[Group]| Sums::new(groups, depth, period.clone());
    let mut survey = Survey {
        sums: sums_by(&arguments.by),
        charts: with_charts.then(|| Charts {
            by_day: sums_by(&[Group::Day]),
            by_project: sums_by(&[Group::Project]),
        }),
        worst: WorstRuns::new(waste_of.unwrap_or(Resource::Gpu)),
        has_total: arguments.total,
        period: period.clone(),
        now,
        sources: HashSet::new(),
    };
    for path in &arguments.ledger {
        survey.add_path(path)?;
    }
    if arguments.ledger.is_empty() {
        for (site, ledger) in Sites::find(site, Reach::Ledgers)?.ledgers()? {
            survey.add(&ledger, Some(&site.settings))?;
        }
    }
    Ok(survey)
}
