//! `ccsync usage`

use std::collections::BTreeMap;

use super::sites::Sites;
use serde::Serialize;

use super::{output, output::Format, site::Site};
use crate::{
    cli::exit::{Exit, OrExit, Result},
    ledger::Selection,
    sys::{time, time::DAY},
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Group {
    User,
    Project,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// What to sum by
    #[arg(long, default_value = "user", ignore_case = true)]
    by: Group,
    /// The start of the period: a date, a date and time, or an age such as 7d [default: all that the ledger has]
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<i64>,
    /// The end of the period [default: now]
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    until: Option<i64>,
    /// Print CSV instead of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Sum {
    name: String,
    runs: u64,
    core_hours: f64,
    gpu_hours: f64,
}

pub fn run(sites: &Sites, arguments: &Arguments) -> Result<()> {
    sites.each(arguments.format, |site| of_site(site, arguments))
}

fn of_site(site: &Site, arguments: &Arguments) -> Result<()> {
    let now = time::now();
    let since = arguments.since.unwrap_or(0);
    let until = arguments.until.unwrap_or(now + 1);
    time::check_period(since, until).or_exit(Exit::Usage)?;
    if arguments
        .since
        .is_some_and(|since| since < now - i64::from(site.settings.keep_days) * DAY - 3600)
    {
        log::warn!(
            "the ledger keeps delivered runs for {} days, so older usage is missing",
            site.settings.keep_days
        );
    }
    let mut sums: BTreeMap<String, Sum> = BTreeMap::new();
    site.ledger()?.each(Selection::Since(since), |entry| {
        let stop = entry.end.map_or(now, |end| end.time);
        let run = entry.run;
        if run.key.start < until {
            let hours = (stop.min(until) - run.key.start.max(since)).max(0) as f64 / 3600.0;
            let name = if matches!(arguments.by, Group::User) {
                run.user
            } else {
                run.project
            };
            let sum = sums.entry(name.clone()).or_insert(Sum {
                name,
                ..Sum::default()
            });
            sum.runs += 1;
            sum.core_hours += hours * f64::from(run.cpus);
            sum.gpu_hours += hours * f64::from(run.gpus);
        }
    })?;
    let mut sums = Vec::from_iter(sums.into_values());
    sums.sort_by(|a, b| b.core_hours.total_cmp(&a.core_hours));
    let rows = sums.iter().map(|sum| {
        [
            sum.name.clone(),
            sum.runs.to_string(),
            format!("{:.2}", sum.core_hours),
            format!("{:.2}", sum.gpu_hours),
        ]
    });
    if arguments.format.json {
        output::json(&sums)
    } else if arguments.csv {
        output::csv(["name", "runs", "coreHours", "gpuHours"], rows)
    } else {
        let group = if matches!(arguments.by, Group::User) {
            "USER"
        } else {
            "PROJECT"
        };
        let named = |[name, runs, cores, gpus]: [String; 4]| {
            [
                if name.is_empty() {
                    "(none)".into()
                } else {
                    name
                },
                runs,
                cores,
                gpus,
            ]
        };
        output::table([group, "RUNS", "CORE-HOURS", "GPU-HOURS"], rows.map(named))
    }
}
