//! `ccsync erase`

use std::collections::{BTreeMap, BTreeSet};

use base::{
    exit::{Exit, Result},
    model::{Fact, RunKey, meta},
    sys::{
        state_dir,
        text::{self, counted, printable},
        time,
    },
};
use cockpit::{Delivery, MetaData, ServerJob, Tracked, Way, placeholder, rewriter::Rewriter};
use ledger::{Ledger, Selection};
use serde::Serialize;

use super::{
    Answer, Report, Text,
    dispatch::Dispatch,
    dispatch::RUNS_IN_A_CHANGE,
    filter::Filter,
    our_records::{self, OurRecords, Record, unavailable},
    site::Site,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    pub filter: Filter,
    /// Erase the user; without it, their runs are only listed
    #[arg(long)]
    yes: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    id: String,
    scheduler_job_id: String,
    start_time: i64,
    project: String,
    in_ledger: bool,
    on_server: bool,
    /// What stays of the record in the server's archive.
    archive_directory: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Erasure {
    runs: Vec<Line>,
    /// The days whose sums have the name.
    summed_days: usize,
    /// What this command cannot delete.
    left_to_the_administrator: Vec<String>,
    #[serde(skip)]
    closing_words: Vec<String>,
}

impl Report for Erasure {
    fn write(&self, text: &mut Text) {
        let yes_or_no = |is_there| if is_there { "yes" } else { "no" }.to_owned();
        let cells = |line: &Line| {
            let files = line.archive_directory.clone().unwrap_or("-".into());
            [
                line.id.clone(),
                time::local(line.start_time),
                line.project.clone(),
                yes_or_no(line.in_ledger),
                yes_or_no(line.on_server),
                files,
            ]
        };
        if !self.runs.is_empty() {
            text.table(
                [
                    "JOB",
                    "START",
                    "PROJECT",
                    "LEDGER",
                    "SERVER",
                    "ARCHIVE DIRECTORY",
                ],
                self.runs.iter().map(cells),
            );
            text.line("");
        }
        for words in &self.closing_words {
            text.line(printable(words));
        }
        text.line("\nOnly you or the server's administrator can delete:");
        for item in &self.left_to_the_administrator {
            text.line(format!("- {}", printable(item)));
        }
    }
}

/// The chosen runs of one user, wherever they are.
struct Traces {
    in_ledger: Vec<Tracked>,
    on_server: Vec<Record>,
    /// The ids of all the user's running jobs, chosen or not.
    running: BTreeSet<String>,
}

fn running_jobs(site: &Site, ledger: &Ledger, user: &str) -> Result<BTreeSet<String>> {
    let mut ids = BTreeSet::new();
    ledger.each_tracked(Selection::Running, |entry: Tracked| {
        if entry.run.user == user {
            ids.insert(entry.run.written_id());
        }
    })?;
    match site.scheduler.unrecorded(ledger, site.service_state()) {
        Ok(facts) => {
            for fact in facts {
                if let Fact::Ran { run, end: None, .. } = fact
                    && run.user == user
                {
                    ids.insert(run.written_id());
                }
            }
        }
        Err(cause) => log::warn!(
            "the scheduler cannot say whether the user has jobs that are not recorded yet: {cause}"
        ),
    }
    Ok(ids)
}

impl Traces {
    fn in_ledger(site: &Site, ledger: &Ledger, filter: &Filter, user: &str) -> Result<Self> {
        let mut in_ledger = Vec::new();
        filter.each(ledger, |entry| in_ledger.push(entry))?;
        Ok(Self {
            in_ledger,
            on_server: Vec::new(),
            running: running_jobs(site, ledger, user)?,
        })
    }

    fn look_on_server(
        &mut self,
        records: &mut OurRecords,
        ledger: &Ledger,
        filter: &Filter,
        user: &str,
    ) -> Result<()> {
        records.each(ledger, |_, mut record| {
            if record.job.content.user != user {
                return Ok(());
            }
            // A command that was killed has taken the name out of the ledger already.
            let is_erased = ledger.is_erased(&record.entry.run, None)?;
            if record.entry.end.is_none() && !is_erased {
                self.running.insert(record.entry.run.written_id());
            }
            if is_erased || filter.wants(&record.entry) {
                // A user can have millions of records, and all that matters of a text is whether it is there.
                for value in record.job.meta_data.values_mut() {
                    *value = text::cut(value, 100).to_owned();
                }
                record
                    .entry
                    .run
                    .meta
                    .retain(|(key, _)| key != meta::JOB_SCRIPT);
                self.on_server.push(record);
            }
            Ok(())
        })
    }

    fn check_nothing_runs(&self, user: &str) -> Result<()> {
        if self.running.is_empty() {
            return Ok(());
        }
        let jobs = counted(self.running.len(), "running job");
        let ids = text::some_of(&Vec::from_iter(&self.running), 5);
        Err(Exit::Unhealthy.saying(format!("{user} still has {jobs} ({ids}), so nothing is erased; run this command again when they have ended")))
    }

    fn lines(&self) -> Vec<Line> {
        let mut lines: BTreeMap<(i64, &RunKey), Line> = BTreeMap::new();
        let new_line = |entry: &Tracked| Line {
            id: entry.run.written_id(),
            scheduler_job_id: entry.run.key.job.clone(),
            start_time: entry.run.key.start,
            project: entry.run.project.clone(),
            in_ledger: false,
            on_server: false,
            archive_directory: None,
        };
        for entry in &self.in_ledger {
            let key = &entry.run.key;
            lines
                .entry((key.start, key))
                .or_insert(new_line(entry))
                .in_ledger = true;
        }
        for Record { job, entry } in &self.on_server {
            let key = &entry.run.key;
            let line = lines.entry((key.start, key)).or_insert(new_line(entry));
            line.on_server = true;
            if job.has_archive_files() || job.is_being_archived() {
                line.archive_directory = Some(job.archive_directory());
            }
        }
        lines.into_values().collect()
    }
}

/// The record can still be recognised as ours, in case the command is killed before it is deleted.
fn blanked(job: &ServerJob) -> MetaData {
    let mut meta_data = job.meta_data.clone();
    for (key, value) in &mut meta_data {
        if !meta::identifies_the_run(key) {
            value.clear();
        }
    }
    meta_data
}

/// Returns the runs whose start went out while they were erased.
fn erase_in_ledger(
    ledger: &mut Ledger,
    traces: &Traces,
    filter: &Filter,
    user: &str,
) -> Result<Vec<Tracked>> {
    let keys = BTreeSet::from_iter(
        traces
            .on_server
            .iter()
            .map(|record| record.entry.run.key.clone()),
    );
    ledger.remember_as_erased(&keys)?;
    let mut just_sent = Vec::new();
    for entries in traces.in_ledger.chunks(RUNS_IN_A_CHANGE) {
        let rows = Vec::from_iter(entries.iter().map(|entry| entry.row));
        for erased in ledger.erase_runs::<Delivery>(&rows, time::now())? {
            let was_on_server = keys.contains(&erased.run.key);
            if !was_on_server
                && (erased.delivery.has_record() || erased.delivery.unlisted_since().is_some())
            {
                just_sent.push(erased);
            }
        }
    }
    for span in filter.erased_spans(user) {
        ledger.erase_span(&span, time::now())?;
    }
    Ok(just_sent)
}

/// Whether the records may be deleted without a new job getting their plots.
fn guard_the_rows(site: &Site, records: &mut OurRecords, chosen: &[Record]) -> Result<bool> {
    let Some(highest) = chosen
        .iter()
        .find(|record| record.job.row == records.highest_row)
    else {
        return Ok(true);
    };
    let now = time::now();
    if !chosen
        .iter()
        .any(|record| placeholder::may_have_cached_plots(&record.job, now))
    {
        return Ok(true);
    }
    if records.api.way().map_err(unavailable)? == Way::Nats {
        records.omissions.push("the records are blanked and not yet deleted, because the next job would get their plots; run this command again when the server has a newer job".into());
        return Ok(false);
    }
    placeholder::put_above(&mut records.api, &highest.job, site.settings.origin)
        .map_err(unavailable)?;
    Ok(true)
}

fn erase_on_server(site: &Site, records: &mut OurRecords, chosen: &[Record]) -> Result<()> {
    let may_delete = guard_the_rows(site, records, chosen)?;
    let mut rewriter = Rewriter::default();
    for record in chosen {
        // Deleting leaves the archive's files, so they are blanked first.
        let mut result = rewriter.apply(&mut records.api, &record.job, &blanked);
        if result.is_ok() && may_delete {
            result = records.api.delete_job(&record.job);
        }
        our_records::note_failure(result, record, &mut records.omissions)?;
    }
    Ok(())
}

fn left_to_the_administrator(site: &Site, user: &str, runs: &[Line]) -> Vec<String> {
    let mut items = Vec::new();
    if runs.iter().any(|line| line.archive_directory.is_some()) {
        items.push("the directories listed above, in the server's var/job-archive; they have the name and the plots, and no script".to_owned());
    }
    items.push(format!(
        "the account on the server, if there is one: cc-backend -del-user {user}"
    ));
    items.push("the leftovers in the server's database: cc-backend -optimize-db".into());
    items.push("records that other bridges or other schedds have sent, backups, and the scheduler's own history".into());
    for path in state_dir::damaged_files(&site.settings.state_dir) {
        items.push(path.display().to_string());
    }
    items
}

fn summary(user: &str, runs: &[Line], summed_days: usize, is_done: bool) -> String {
    let in_ledger = counted(runs.iter().filter(|line| line.in_ledger).count(), "run");
    let on_server = counted(runs.iter().filter(|line| line.on_server).count(), "record");
    let days = counted(summed_days, "day");
    let (take, delete) = if is_done {
        ("Took", "deleted")
    } else {
        ("--yes would take", "delete")
    };
    format!(
        "{take} the name {user} out of {in_ledger} in the ledger and out of the sums of {days}, and {delete} {on_server} on the server. The projects keep their hours."
    )
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<Answer<Erasure>> {
    let filter = &arguments.filter;
    filter.check()?;
    let Some(user) = filter.only_user() else {
        return Err(Exit::Usage.saying("say which user to erase, with --user NAME"));
    };
    let mut ledger = site.ledger()?;
    if arguments.yes {
        ledger = Dispatch::open(site)?.ledger;
    }
    let mut traces = Traces::in_ledger(site, &ledger, filter, user)?;
    traces.check_nothing_runs(user)?;
    let mut records = OurRecords::connect(site, &ledger)?;
    if let Some(records) = &mut records {
        if arguments.yes {
            records.wait_until_listed(&traces.in_ledger)?;
            // Once the name is out of the ledger, nothing would tell that these records are still to come.
            our_records::verdict(&records.omissions)?;
        }
        traces.look_on_server(records, &ledger, filter, user)?;
        traces.check_nothing_runs(user)?;
    }
    let spans = filter.erased_spans(user);
    let mut summed_days = BTreeSet::new();
    for span in &spans {
        summed_days.extend(ledger.summed_days(span)?);
    }

    let mut omissions = Vec::new();
    if arguments.yes {
        let just_sent = erase_in_ledger(&mut ledger, &traces, filter, user)?;
        if let Err(cause) = ledger.wipe_remnants() {
            omissions.push(cause.to_string());
        }
        if let Some(records) = &mut records {
            if !just_sent.is_empty() {
                records.omissions.clear();
                records.wait_until_listed(&just_sent)?;
                traces.on_server.clear();
                traces.look_on_server(records, &ledger, filter, user)?;
            }
            erase_on_server(site, records, &traces.on_server)?;
        }
    }

    let runs = traces.lines();
    let mut closing_words = Vec::new();
    match &mut records {
        Some(records) => omissions.append(&mut records.omissions),
        None => closing_words.push(our_records::ONLY_THE_LEDGER.into()),
    }
    if omissions.is_empty() || !arguments.yes {
        closing_words.push(summary(user, &runs, summed_days.len(), arguments.yes));
    }
    if spans.is_empty() {
        closing_words.push("The daily sums keep the name, because only --since, --until and --project can choose among them.".into());
    }
    Ok(Answer {
        report: Erasure {
            left_to_the_administrator: left_to_the_administrator(site, user, &runs),
            runs,
            summed_days: summed_days.len(),
            closing_words,
        },
        verdict: our_records::verdict(&omissions),
    })
}
