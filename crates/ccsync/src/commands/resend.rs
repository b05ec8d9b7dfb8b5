//! `ccsync resend`

use std::collections::BTreeMap;

use base::{
    exit::{Exit, OrExit, Result},
    sys::{
        text::{self, counted},
        time,
    },
};
use cockpit::{
    Api, Change, Content, Delivery, Difference, comparison,
    delivery::{Order, StoppedBy, order},
};
use ledger::Ledger;
use serde::Serialize;
use service::delivery::{self, Until};

use super::{
    Answer, Report, Text,
    dispatch::{Consent, Dispatch},
    filter::Filter,
    our_records::OurRecords,
    site::Site,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    pub filter: Filter,
    /// Replace the records; without it, only the differences are shown
    #[arg(long)]
    yes: bool,
    /// Also replace records whose archived plots would be lost
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    consent: Consent,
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
                "their plots are archived, and the metric store no longer has all that data for the new ids; --force replaces them"
            }
            Self::MoreDetails => {
                "cc-slurm-adapter has made one record of several runs, so that time would count twice or be lost; --force sends each run"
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
    has_plots: bool,
    /// False if the record only lacks its script, which an edit adds.
    #[serde(skip)]
    needs_replacing: bool,
    /// Each with the row of the record on the server.
    #[serde(skip)]
    script_edits: Vec<(i64, Change)>,
}

impl Line {
    fn is_to_be_replaced(&self) -> bool {
        self.needs_replacing && self.obstacle.is_none()
    }
}

/// Every record of another bridge lacks the same, which would bury what a trial is to show.
fn is_further_metadata(difference: &Difference) -> bool {
    let content_fields = Content::default().fields().map(|(name, _)| name);
    difference.server.is_empty() && !content_fields.contains(&difference.field.as_str())
}

/// The chosen runs whose record on the server is not what would be sent today.
fn compare(site: &Site, ledger: &Ledger, arguments: &Arguments) -> Result<Vec<Line>> {
    let Some(mut sender) = delivery::sender(&site.settings)? else {
        return Err(Exit::Config.saying("no server is configured; run ccsync check"));
    };
    sender.placer.hardware.map_health().or_exit(Exit::Config)?;
    let topology = sender
        .api
        .topology(time::now())
        .map_err(service::Error::from)?;
    sender.index.binding = ledger.binding()?;
    sender.index.binding.follow(
        site.settings.origin,
        Some(sender.api.cluster()),
        time::now(),
    );

    let mut chosen = Vec::new();
    let mut just_sent = Vec::new();
    arguments.filter.each(ledger, |entry| {
        // One that has not been sent will go out under today's settings anyway.
        let is_on_trial = site.settings.is_read_only && !entry.delivery.is_erased();
        if entry.delivery.has_record() || is_on_trial {
            chosen.push((entry.run.key.start, entry.row));
        }
        if entry.delivery.has_record() && entry.delivery.unlisted_since().is_some() {
            just_sent.push(entry);
        }
    })?;
    if arguments.yes
        && let Some(mut records) = OurRecords::connect(site, ledger)?
    {
        records.wait_until_listed(&just_sent)?;
    }
    chosen.sort_unstable();
    let mut lines = Vec::new();
    let mut unlisted = 0;
    for (start_time, row) in chosen {
        let Some(entry) = ledger.tracked(row)? else {
            continue;
        };
        let mut preview = sender
            .preview(&entry, time::now())
            .map_err(service::Error::from)?;
        // Its start is in the server's cache, and a second one would be stored beside it.
        if preview.record.is_none() && entry.delivery.unlisted_since().is_some() {
            unlisted += 1;
            continue;
        }
        if site.settings.is_read_only {
            preview
                .differences
                .retain(|difference| !is_further_metadata(difference));
        }
        let is_included = entry.delivery.copy().stopped_by == StoppedBy::OneRecordForAll
            || preview
                .record
                .as_ref()
                .is_some_and(|job| comparison::includes_later_runs(job, entry.end));
        let obstacle = if topology.of_host(&preview.first_host).is_none() {
            Some(Obstacle::UnknownHost)
        } else {
            (is_included && !arguments.force).then_some(Obstacle::MoreDetails)
        };
        let needs_replacing = !preview.differences.is_empty();
        let mut script_edits = Vec::new();
        if let Some(job) = &preview.record
            && !site.settings.is_read_only
        {
            script_edits.extend(preview.script_edits.into_iter().map(|edit| (job.row, edit)));
        }
        if !script_edits.is_empty() {
            preview
                .differences
                .push(Difference::new("script", "withheld", "to be added"));
        }
        if !preview.differences.is_empty() {
            lines.push(Line {
                obstacle: obstacle.filter(|_| needs_replacing),
                needs_replacing,
                script_edits,
                id: entry.run.written_id(),
                scheduler_job_id: entry.run.key.job.clone(),
                job_id: entry.delivery.id(),
                start_time,
                differences: preview.differences,
                row,
                has_plots: preview.record.is_some_and(|job| !job.statistics.is_empty()),
            });
        }
    }
    if unlisted > 0 {
        log::warn!(
            "this leaves out {} that ClusterCockpit has just taken and does not list yet; by default it does so within two minutes",
            counted(unlisted, "run")
        );
    }
    Ok(lines)
}

fn write_differences(lines: &[Line], text: &mut Text) {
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
            // Of a text that only grows, the new lines are shown.
            let added = ledger
                .strip_prefix(server.as_str())
                .filter(|rest| rest.starts_with('\n'));
            let (server, ledger) = added.map_or((&**server, &**ledger), |rest| ("", rest.trim()));
            rows.push([
                line.id.clone(),
                time::local(line.start_time),
                field.clone(),
                shown(server),
                shown(ledger),
            ]);
        }
    }
    text.table(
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

/// The records keep their addresses and their plots.
fn add_scripts(site: &Site, lines: &[Line]) -> Result<()> {
    let Some(mut api) = site.settings.server().as_ref().map(Api::connect) else {
        return Ok(());
    };
    // The server loses one of two edits that reach a record at once.
    for edit in lines.iter().flat_map(|line| &line.script_edits) {
        api.change_jobs(&[edit])
            .swap_remove(0)
            .map_err(service::Error::from)?;
    }
    Ok(())
}

fn why_not_replaced(delivery: &Delivery) -> Option<&str> {
    let is_unfinished = !delivery.was_replaced();
    delivery
        .complaint()
        .or(is_unfinished.then_some("the server does not list its new record yet"))
}

/// Gives its obstacle to each record that would have lost plots.
fn replace(site: &Site, arguments: &Arguments, lines: &mut [Line]) -> Result<()> {
    let free = lines.iter().filter(|line| line.is_to_be_replaced());
    let rows = Vec::from_iter(free.map(|line| line.row));
    if rows.is_empty() {
        return Ok(());
    }
    arguments.consent.obtain(site)?;
    let mut dispatch = Dispatch::open(site)?;
    dispatch.handover.check_service_has_these_settings()?;
    let force = arguments.force;
    order(
        &mut dispatch.ledger,
        &rows,
        &Order::Replace { force },
        time::now(),
    )?;
    dispatch.deliver(Until::Finished)?;
    for line in lines.iter_mut().filter(|line| line.is_to_be_replaced()) {
        let Some(run) = dispatch.ledger.tracked::<Delivery>(line.row)? else {
            continue;
        };
        if run.delivery.was_kept_for_its_plots() {
            line.obstacle = Some(Obstacle::ArchivedPlots);
        } else if let Some(reason) = why_not_replaced(&run.delivery) {
            let id = &line.id;
            return Err(Exit::Unhealthy.saying(format!(
                "job {id} is not delivered yet, and waits in the ledger: {reason}"
            )));
        }
    }
    Ok(())
}

fn sum_up(lines: &[Line], arguments: &Arguments) -> String {
    let free = || lines.iter().filter(|line| line.is_to_be_replaced());
    let records = counted(free().count(), "record");
    let mut text = String::new();
    let without_script = lines
        .iter()
        .filter(|line| !line.script_edits.is_empty())
        .count();
    if without_script > 0 {
        let verb = if arguments.yes {
            "Added"
        } else {
            "--yes would add"
        };
        text += &format!(
            "\n{verb} the script and the arguments to {}.",
            counted(without_script, "record")
        );
    }
    if !lines.iter().any(|line| line.needs_replacing) {
        return text;
    }
    if arguments.yes {
        return text + &format!("\nReplaced {records}.");
    }
    text += &format!(
        "\n--yes would replace {records}. Each gets a new address, and keeps all that is not shown here."
    );
    if !arguments.force && free().any(|line| line.has_plots) {
        text += "\nIt first asks the server for the data of the new ids, and leaves out any record that would lose plots.";
    }
    for obstacle in count_obstacles(lines) {
        text += &format!("\n{obstacle}.");
    }
    text
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Replacements {
    lines: Vec<Line>,
    /// `None` if replacing has failed.
    #[serde(skip)]
    summary: Option<String>,
}

impl Report for Replacements {
    fn write(&self, text: &mut Text) {
        if self.lines.is_empty() {
            return text.line("Nothing to replace: no chosen run has a record that differs from what ccsync would send now.");
        }
        write_differences(&self.lines, text);
        if let Some(summary) = &self.summary {
            text.line(summary);
        }
    }
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<Answer<Replacements>> {
    arguments.filter.check()?;
    if arguments.yes && site.settings.is_read_only {
        return Err(Exit::Config.saying("read_only is on, so no record is replaced"));
    }
    let mut lines = compare(site, &site.ledger()?, arguments)?;
    let mut verdict = if arguments.yes {
        add_scripts(site, &lines).and_then(|()| replace(site, arguments, &mut lines))
    } else {
        Ok(())
    };
    let summary = verdict.is_ok().then(|| {
        if site.settings.is_read_only {
            format!("\nThe server lacks {} or has other values than ccsync would send. After the trial it gets the missing records, and keeps the others.", counted(lines.len(), "run"))
        } else {
            sum_up(&lines, arguments)
        }
    });
    let obstacles = count_obstacles(&lines);
    if arguments.yes && !obstacles.is_empty() {
        verdict = verdict.and(Err(Exit::Unhealthy.saying(obstacles.join("; "))));
    }
    Ok(Answer {
        report: Replacements { lines, summary },
        verdict,
    })
}
