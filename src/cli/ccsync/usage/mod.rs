//! `ccsync usage`

mod sums;

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
    path::{Path, PathBuf},
};

use serde::Serialize;

use self::sums::{Group, Sum, Sums};
use super::{
    output::{self, Format},
    site,
    sites::{Reach, Sites},
};
use crate::{
    cli::exit::{Exit, OrExit, Result},
    ledger::{Cursor, Ledger},
    sys::{state_dir, time, users},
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
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    until: Option<i64>,
    /// Sum over these ledgers, or their state directories, in place of this machine's; may be repeated
    #[arg(long, value_name = "PATH", num_args = 1..)]
    ledger: Vec<PathBuf>,
    /// Add the total to CSV and JSON too, as a last row
    #[arg(long)]
    total: bool,
    /// Print CSV instead of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

impl Arguments {
    fn period(&self, now: i64) -> Range<i64> {
        let chosen = self.month.clone().or(self.quarter.clone());
        chosen.unwrap_or(self.since.unwrap_or(0)..self.until.unwrap_or(now + 1))
    }
}

struct Report {
    sums: Sums,
    period: Range<i64>,
    now: i64,
    sources: HashSet<String>,
}

impl Report {
    fn add(&mut self, ledger: &Ledger) -> Result<()> {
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
        if ledger.each_usage(&self.period, self.now, |usage| {
            self.sums.add(&usage, cluster)
        })? {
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
                Ok(Some(ledger)) => self.add(&ledger),
                Ok(None) => {
                    Err(Exit::NoInput.saying(format!("there is no ledger at {}", file.display())))
                }
                Err(error) => Err(error.into()),
            })
        })?
    }
}

#[derive(Serialize)]
struct Row<'a> {
    /// The values of all groups.
    name: String,
    #[serde(flatten)]
    groups: BTreeMap<&'static str, &'a str>,
    #[serde(flatten)]
    sum: Sum,
}

fn figures(sum: Sum) -> Vec<String> {
    let hours = [
        sum.core_hours,
        sum.gpu_hours,
        sum.failed_core_hours,
        sum.failed_gpu_hours,
        sum.preempted_core_hours,
        sum.preempted_gpu_hours,
    ];
    [sum.runs.to_string()]
        .into_iter()
        .chain(hours.map(|hours| format!("{hours:.2}")))
        .collect()
}

fn print_table(sums: &Sums, groups: &[Group]) -> Result<()> {
    let mut header = Vec::from_iter(groups.iter().map(|group| group.title()));
    header.extend([
        "RUNS",
        "CORE-HOURS",
        "GPU-HOURS",
        "FAILED CORE-H",
        "FAILED GPU-H",
        "PREEMPTED CORE-H",
        "PREEMPTED GPU-H",
    ]);
    let shown = |value: &String| {
        if value.is_empty() {
            "(none)".into()
        } else {
            value.clone()
        }
    };
    let mut rows = Vec::from_iter(
        sums.rows()
            .into_iter()
            .map(|(values, sum)| [values.iter().map(shown).collect(), figures(sum)].concat()),
    );
    let mut label = vec![String::new(); groups.len()];
    label[0] = "TOTAL".into();
    rows.push([label, figures(sums.total)].concat());
    output::table(header, rows)
}

fn print(sums: &Sums, arguments: &Arguments) -> Result<()> {
    let groups = &arguments.by;
    let mut rows = Vec::new();
    for (values, sum) in sums.rows() {
        let names = groups.iter().map(|group| group.name());
        rows.push(Row {
            name: values.join("/"),
            groups: names.zip(values.iter().map(String::as_str)).collect(),
            sum,
        });
    }
    if arguments.total {
        rows.push(Row {
            name: "TOTAL".into(),
            groups: groups.iter().map(|group| (group.name(), "")).collect(),
            sum: sums.total,
        });
    }

    if arguments.format.json {
        return output::json(&rows);
    }
    if !arguments.csv {
        return print_table(sums, groups);
    }
    let mut header = vec![
        "name",
        "runs",
        "coreHours",
        "gpuHours",
        "failedCoreHours",
        "failedGpuHours",
        "preemptedCoreHours",
        "preemptedGpuHours",
    ];
    header.extend(groups.iter().map(|group| group.name()));
    let cells = |row: &Row| {
        let values = groups
            .iter()
            .map(|group| row.groups[group.name()].to_owned());
        [vec![row.name.clone()], figures(row.sum), values.collect()].concat()
    };
    output::csv(header, rows.iter().map(cells))
}

pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<()> {
    let now = time::now();
    let period = arguments.period(now);
    time::check_period(period.start, period.end).or_exit(Exit::Usage)?;
    let depth = arguments.roll_up.map_or(usize::MAX, usize::from);
    let mut report = Report {
        sums: Sums::new(&arguments.by, depth, period.clone()),
        period,
        now,
        sources: HashSet::new(),
    };

    for path in &arguments.ledger {
        report.add_path(path)?;
    }
    if arguments.ledger.is_empty() {
        for (_, ledger) in Sites::find(site, Reach::Ledgers)?.ledgers()? {
            report.add(&ledger)?;
        }
    }
    print(&report.sums, arguments)
}
