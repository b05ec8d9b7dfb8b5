//! `ccsync scrub`

use std::collections::{BTreeMap, BTreeSet};

use base::{
    exit::Result,
    model::{Redaction, RunKey, Scripts},
    sys::{state_dir, text::counted, time},
};
use cockpit::{
    ServerJob, Tracked,
    rewriter::{self, Rewriter},
};
use ledger::Ledger;
use serde::Serialize;

use super::{
    Answer, Report, Text,
    dispatch::Dispatch,
    dispatch::RUNS_IN_A_CHANGE,
    filter::Filter,
    our_records::{self, OurRecords},
    site::Site,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    pub filter: Filter,
    /// Remove the scripts and arguments instead of masking their secrets
    #[arg(long)]
    drop: bool,
    /// Change the runs; without it, they are only listed
    #[arg(long)]
    yes: bool,
}

/// It names the fields and never shows their text, which has the secrets.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    id: String,
    scheduler_job_id: String,
    start_time: i64,
    user: String,
    in_ledger: BTreeSet<String>,
    on_server: Vec<String>,
}

#[derive(Default)]
struct Lines(BTreeMap<(i64, RunKey), Line>);

impl Lines {
    fn of(&mut self, entry: &Tracked) -> &mut Line {
        let key = &entry.run.key;
        self.0.entry((key.start, key.clone())).or_insert(Line {
            id: entry.run.written_id(),
            scheduler_job_id: key.job.clone(),
            start_time: key.start,
            user: entry.run.user.clone(),
            in_ledger: BTreeSet::new(),
            on_server: Vec::new(),
        })
    }
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Scrubbed {
    lines: Vec<Line>,
    #[serde(skip)]
    closing_words: Vec<String>,
}

fn listed<'a>(fields: impl IntoIterator<Item = &'a String>) -> String {
    let names = Vec::from_iter(fields.into_iter().map(String::as_str));
    if names.is_empty() {
        return "-".into();
    }
    names.join(", ")
}

impl Report for Scrubbed {
    fn write(&self, text: &mut Text) {
        if !self.lines.is_empty() {
            let cells = |line: &Line| {
                [
                    line.id.clone(),
                    time::local(line.start_time),
                    line.user.clone(),
                    listed(&line.in_ledger),
                    listed(&line.on_server),
                ]
            };
            text.table(
                ["JOB", "START", "USER", "IN THE LEDGER", "ON THE SERVER"],
                self.lines.iter().map(cells),
            );
            text.line("");
        }
        for words in &self.closing_words {
            text.line(words);
        }
    }
}

fn scrubbed(entry: &Tracked, redaction: &Redaction) -> Tracked {
    let mut after = entry.clone();
    after.redact(redaction);
    after.delivery.redact_old_record(redaction);
    after
}

fn changed_fields(before: &Tracked, after: &Tracked) -> BTreeSet<String> {
    let mut fields = BTreeSet::new();
    for field in &before.run.meta {
        if !after.run.meta.contains(field) {
            fields.insert(field.0.clone());
        }
    }
    if before.run.tags != after.run.tags {
        fields.insert("tags".into());
    }
    if before.epilogue != after.epilogue {
        fields.insert("endReason".into());
    }
    if before.delivery != after.delivery {
        fields.insert("the replaced record".into());
    }
    fields
}

/// Returns the chosen runs whose start the server may not list yet.
fn scrub_ledger(
    ledger: &mut Ledger,
    arguments: &Arguments,
    redaction: &Redaction,
    lines: &mut Lines,
) -> Result<Vec<Tracked>> {
    let mut chosen = Vec::new();
    let mut unlisted = Vec::new();
    arguments.filter.each(ledger, |entry| {
        chosen.push(entry.row);
        if entry.delivery.unlisted_since().is_some() {
            unlisted.push(entry);
        }
    })?;
    for rows in chosen.chunks(RUNS_IN_A_CHANGE) {
        let mut to_change = Vec::new();
        for &row in rows {
            let Some(entry) = ledger.tracked(row)? else {
                continue;
            };
            let fields = changed_fields(&entry, &scrubbed(&entry, redaction));
            if !fields.is_empty() {
                lines.of(&entry).in_ledger = fields;
                to_change.push(row);
            }
        }
        if arguments.yes {
            ledger.rewrite_runs(&to_change, time::now(), |entry| scrubbed(entry, redaction))?;
        }
    }
    Ok(unlisted)
}

/// Returns a sentence for each record that has failed.
fn scrub_server(
    records: &mut OurRecords,
    ledger: &Ledger,
    arguments: &Arguments,
    redaction: &Redaction,
    lines: &mut Lines,
) -> Result<Vec<String>> {
    let rule = |job: &ServerJob| {
        let mut after = job.clone();
        after.redact(redaction);
        after.meta_data
    };
    let mut rewriter = Rewriter::default();
    let mut failures = Vec::new();
    records.each(ledger, |api, record| {
        if !arguments.filter.wants(&record.entry) {
            return Ok(());
        }
        let keys = rewriter::changed_keys(&record.job, &rule);
        if keys.is_empty() {
            return Ok(());
        }
        lines.of(&record.entry).on_server = keys;
        if arguments.yes {
            let result = rewriter.apply(api, &record.job, &rule);
            our_records::note_failure(result, &record, &mut failures)?;
        }
        Ok(())
    })?;
    Ok(failures)
}

fn summary(count: usize, arguments: &Arguments) -> String {
    let runs = counted(count, "run");
    match (count, arguments.drop, arguments.yes) {
        (0, false, _) => "The masks find no unmasked secret in these runs.".into(),
        (0, true, _) => "These runs have no scripts and no arguments.".into(),
        (_, false, false) => format!("--yes would mask the secrets in {runs}."),
        (_, false, true) => format!(
            "Masked the secrets in {runs}. Others may have read them, so ask their owners to change them."
        ),
        (_, true, false) => format!("--yes would remove the scripts and arguments of {runs}."),
        (_, true, true) => format!("Removed the scripts and arguments of {runs}."),
    }
}

fn copies_that_stay(site: &Site, has_changed_the_server: bool) -> Vec<String> {
    let mut copies = vec!["your backups".to_owned()];
    for path in state_dir::damaged_files(&site.settings.state_dir) {
        copies.push(path.display().to_string());
    }
    if has_changed_the_server {
        copies.push(
            "the free pages of the server's database, until you run cc-backend -optimize-db there"
                .into(),
        );
    }
    let mut words = vec!["The old text can still be in:".to_owned()];
    words.extend(copies.iter().map(|copy| format!("- {copy}")));
    words
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<Answer<Scrubbed>> {
    arguments.filter.check()?;
    let scripts = if arguments.drop {
        Scripts::Dropped
    } else {
        Scripts::Kept
    };
    let redaction = Redaction::new(&site.settings.masks, scripts);
    let mut ledger = site.ledger()?;
    if arguments.yes {
        ledger = Dispatch::open(site)?.ledger;
    }
    let mut lines = Lines::default();
    // The ledger goes first, so that the service sends nothing more with the old text.
    let unlisted = scrub_ledger(&mut ledger, arguments, &redaction, &mut lines)?;
    let mut omissions = Vec::new();
    if arguments.yes
        && let Err(cause) = ledger.wipe_remnants()
    {
        omissions.push(cause.to_string());
    }
    let records = OurRecords::connect(site, &ledger)?;
    let has_a_server = records.is_some();
    if let Some(mut records) = records {
        if arguments.yes {
            records.wait_until_listed(&unlisted)?;
        }
        omissions.extend(scrub_server(
            &mut records,
            &ledger,
            arguments,
            &redaction,
            &mut lines,
        )?);
        omissions.append(&mut records.omissions);
    }

    let lines = Vec::from_iter(lines.0.into_values());
    let mut closing_words = Vec::new();
    if omissions.is_empty() || !arguments.yes {
        closing_words.push(summary(lines.len(), arguments));
    }
    if !has_a_server {
        closing_words.push(our_records::ONLY_THE_LEDGER.into());
    }
    if arguments.yes && !lines.is_empty() {
        let has_changed_the_server = lines.iter().any(|line| !line.on_server.is_empty());
        closing_words.extend(copies_that_stay(site, has_changed_the_server));
    }
    Ok(Answer {
        report: Scrubbed {
            lines,
            closing_words,
        },
        verdict: our_records::verdict(&omissions),
    })
}
