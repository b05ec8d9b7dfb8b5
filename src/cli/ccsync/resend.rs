//! `ccsync resend`

use std::collections::BTreeMap;

use serde::Serialize;

use super::{dispatch::Dispatch, filter::Filter, output, output::Format, site::Site};
use crate::{
    cli::exit::{Exit, OrExit, Result},
    cockpit::{
        Difference,
        sender::{Comparison, Loss},
    },
    hardware::topology::Topology,
    ledger::{Ledger, Sent},
    model::Tag,
    service::{self, delivery},
    sys::{
        state_dir,
        text::{self, counted},
        time,
    },
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    pub filter: Filter,
    /// Replace the records; without it, only the differences are shown
    #[arg(long)]
    yes: bool,
    /// Also replace records whose archived plots, or other details that the ledger lacks, could be lost
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    pub format: Format,
}

/// Why a record that differs is left as it is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Obstacle {
    ArchivedPlots,
    MoreDetails,
    UnknownHost,
}

impl Obstacle {
    fn explanation(self) -> &'static str {
        match self {
            Self::ArchivedPlots => {
                "their plots are archived, and come back only if the metric store still has the data; --force replaces them"
            }
            Self::MoreDetails => {
                "the server has ids, a script or an ending that the ledger lacks; --force replaces them"
            }
            Self::UnknownHost => {
                "the server would refuse the new host name; ccsync check says more"
            }
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    id: String,
    scheduler_job_id: String,
    job_id: i64,
    start_time: i64,
    differences: Vec<Difference>,
    obstacle: Option<Obstacle>,
    #[serde(skip)]
    row: i64,
    #[serde(skip)]
    tags: Vec<Tag>,
}

fn obstacle(comparison: &Comparison, topology: &Topology, force: bool) -> Option<Obstacle> {
    match comparison.loss {
        _ if topology.of_host(&comparison.first_host).is_none() => Some(Obstacle::UnknownHost),
        _ if force => None,
        Some(Loss::ArchivedPlots) => Some(Obstacle::ArchivedPlots),
        Some(Loss::Details) => Some(Obstacle::MoreDetails),
        None => None,
    }
}

/// The chosen runs whose record on the server is not what would be sent today.
fn compare(site: &Site, ledger: &Ledger, arguments: &Arguments) -> Result<Vec<Line>> {
    let Some(mut sender) = delivery::sender(&site.settings)? else {
        return Err(Exit::Config.saying("no server is configured; run ccsync check"));
    };
    sender.hardware().map_health().or_exit(Exit::Config)?;
    let cluster = sender.api.own_cluster().map_err(service::Error::from)?;
    let topology = Topology::new(cluster).or_exit(Exit::Unavailable)?;
    let mut binding = ledger.binding()?;
    binding.follow(
        site.settings.origin,
        Some(sender.api.cluster()),
        time::now(),
    );

    let mut chosen = Vec::new();
    arguments.filter.each(ledger, |entry| {
        // One that has not been sent will go out under today's settings anyway.
        if entry.progress.sent > Sent::Nothing {
            chosen.push((entry.run.key.start, entry.row));
        }
    })?;
    chosen.sort_unstable();
    let mut lines = Vec::new();
    for (start_time, row) in chosen {
        let Some(entry) = ledger.entry(row)? else {
            continue;
        };
        let comparison = sender
            .compare(&entry, &binding, time::now())
            .map_err(service::Error::from)?;
        if !comparison.differences.is_empty() {
            lines.push(Line {
                obstacle: obstacle(&comparison, &topology, arguments.force),
                id: entry.run.written_id(),
                scheduler_job_id: entry.run.key.job,
                job_id: entry.id,
                start_time,
                differences: comparison.differences,
                row,
                tags: comparison.tags,
            });
        }
    }
    Ok(lines)
}

fn show_differences(lines: &[Line]) -> Result<()> {
    let shown = |value: &str| {
        if value.trim().is_empty() {
            "-".into()
        } else {
            text::cut(value, 80).to_owned()
        }
    };
    let mut rows = Vec::new();
    for line in lines {
        for Difference {
            field,
            server,
            ledger,
        } in &line.differences
        {
            rows.push([
                line.id.clone(),
                time::local(line.start_time),
                (*field).into(),
                shown(server),
                shown(ledger),
            ]);
        }
    }
    output::table(
        ["JOB", "START", "FIELD", "ON THE SERVER", "FROM THE LEDGER"],
        rows,
    )
}

fn count_obstacles(lines: &[Line]) -> Vec<String> {
    let mut counts: BTreeMap<Obstacle, usize> = BTreeMap::new();
    for obstacle in lines.iter().filter_map(|line| line.obstacle) {
        *counts.entry(obstacle).or_default() += 1;
    }
    let sentence = |(obstacle, count): (Obstacle, usize)| {
        format!(
            "{} left out, because {}",
            counted(count, "record"),
            obstacle.explanation()
        )
    };
    counts.into_iter().map(sentence).collect()
}

/// The service makes the replacement, under the settings that it was started with.
fn check_service_has_these_settings(site: &Site) -> Result<()> {
    let settings = &site.settings;
    let changed = state_dir::changed_settings(&settings.state_dir, &settings.fingerprint);
    if !changed.is_empty() {
        let restart = site.scheduler.checks(false).restart_command();
        return Err(Exit::TryLater.saying(format!(
            "the service still has the old settings ({}); first run: {restart}",
            changed.join(", ")
        )));
    }
    Ok(())
}

fn replace(dispatch: &mut Dispatch, runs: &[(i64, Vec<Tag>)]) -> Result<()> {
    dispatch.ledger.replace(runs, time::now())?;
    dispatch.deliver()?;
    for (row, _) in runs {
        if let Some(entry) = dispatch.ledger.entry(*row)?
            && let Some(reason) = entry.progress.message
        {
            return Err(Exit::Unhealthy.saying(format!(
                "job {} is not delivered yet, and waits in the ledger: {reason}",
                entry.run.written_id()
            )));
        }
    }
    Ok(())
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<()> {
    arguments.filter.check()?;
    let lines = compare(site, &site.ledger()?, arguments)?;
    let say = |sentence: String| {
        if arguments.format.json {
            Ok(())
        } else {
            output::print(sentence)
        }
    };
    if arguments.format.json {
        output::json(&lines)?;
    } else if lines.is_empty() {
        return output::print("The server has these runs as they would be sent today.");
    } else {
        show_differences(&lines)?;
    }
    let obstacles = count_obstacles(&lines);
    let free = lines.into_iter().filter(|line| line.obstacle.is_none());
    let runs: Vec<(i64, Vec<Tag>)> = free.map(|line| (line.row, line.tags)).collect();
    let records = counted(runs.len(), "record");
    if !arguments.yes {
        say(format!("\n--yes would replace {records}."))?;
        return obstacles
            .into_iter()
            .try_for_each(|obstacle| say(format!("{obstacle}.")));
    }
    if !runs.is_empty() {
        let mut dispatch = Dispatch::open(site)?;
        check_service_has_these_settings(site)?;
        replace(&mut dispatch, &runs)?;
    }
    say(format!("\nReplaced {records}."))?;
    if obstacles.is_empty() {
        Ok(())
    } else {
        Err(Exit::Unhealthy.saying(obstacles.join("; ")))
    }
}
