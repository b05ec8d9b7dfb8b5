//! `ccsync backfill`

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use base::{
    exit::{Exit, OrExit, Result},
    model::{Fact, Ignore},
    sys::{
        text::counted,
        time::{self, DAY},
    },
};
use ledger::{
    Effect, Provenance,
    scheduler::{self, HistoryState, Queue, ServiceState},
};
use serde::Serialize;
use service::delivery::Until;

use super::{
    Answer, Report, Text,
    dispatch::{Consent, Dispatch},
    progress,
    site::Site,
};

/// Half of the server's archive queue, which blocks every request while it is full.
const PORTION: usize = 64;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Import runs that ended at or after this time: a date, a date and time, or an age such as 30d
    #[arg(long, value_name = "DATE", value_parser = time::parse)]
    since: i64,
    /// Import only runs that ended before this time [default: now]
    #[arg(long, value_name = "DATE")]
    until: Option<time::TypedTime>,
    /// Send at most this many runs a second, so that the server's archiving keeps up
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    #[command(flatten)]
    consent: Consent,
}

/// Why a run from the history is not imported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
enum Omission {
    Recorded,
    StillQueued,
    Ignored,
    Flocked,
    Erased,
}

impl Omission {
    fn of(fact: &Fact, ignore: &Ignore) -> Self {
        match fact {
            _ if !ignore.covers(fact) => Self::Recorded,
            Fact::Ran { run, .. } if run.flocked => Self::Flocked,
            _ => Self::Ignored,
        }
    }

    fn explanation(self) -> &'static str {
        match self {
            Self::Recorded => "the ledger has already",
            Self::StillQueued => {
                "the scheduler still shows, which the service records with more details"
            }
            Self::Erased => "ccsync erase has removed",
            Self::Ignored => "the site's settings ignore",
            Self::Flocked => "flocked to another pool; CCSYNC_OWN_HOSTS names the hosts that count",
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Import {
    found: usize,
    imported: usize,
    refused: u32,
    skipped: usize,
    left_out: BTreeMap<Omission, usize>,
}

impl Report for Import {
    fn write(&self, text: &mut Text) {
        text.line(format!(
            "ccsync found {} in the history, and imported {}.",
            counted(self.found, "run"),
            self.imported
        ));
        for (omission, &count) in &self.left_out {
            text.line(format!(
                "It left out {} that {}.",
                counted(count, "run"),
                omission.explanation()
            ));
        }
        if self.skipped > 0 {
            text.line(format!(
                "ccsync skipped {} as damaged or incomplete; the warnings above say why.",
                counted(self.skipped, "record")
            ));
        }
    }
}

pub fn run(site: &Site, arguments: &Arguments) -> Result<Answer<Import>> {
    let since = arguments.since;
    let until = arguments
        .until
        .as_ref()
        .map(|time| time.as_end(Some(since)));
    let until = until.unwrap_or(i64::MAX).min(time::now() + 1);
    time::check_period(since, until).or_exit(Exit::Usage)?;
    let scheduler = &site.scheduler;
    match scheduler.check_history() {
        Err(scheduler::Error::Unavailable(cause)) => {
            return Err(Exit::Unavailable.saying(cause.context("there is no history to import")));
        }
        checked => checked?,
    }
    if let Some(flaw) = scheduler.flaw_of_history() {
        log::warn!("{}; {}", flaw.message, flaw.remedy);
    }
    arguments.consent.obtain(site)?;
    let mut dispatch = Dispatch::open(site)?;
    dispatch.prove_source()?;
    let binding = dispatch.ledger.binding()?;
    let refused_before = dispatch.ledger.counts()?.refused;
    let bar = progress::bar_in_percent();
    bar.set_length((until - since) as u64);
    let history = scheduler.history_state()?;
    let mut found = 0;
    let mut added = 0;
    let mut left_out: BTreeMap<Omission, usize> = BTreeMap::new();
    // The history may reach less far back than was asked for.
    let mut earliest: Option<i64> = None;
    for facts in scheduler.history(&binding, since, until)? {
        let mut facts = facts?;
        let is_recent = |fact: &Fact| fact.end().is_some_and(|end| end.time > time::now() - DAY);
        let is_served =
            site.service_state() == ServiceState::Running && facts.iter().any(is_recent);
        let queue = if is_served {
            scheduler.queue()?
        } else {
            Queue::default()
        };
        facts.retain(|fact| matches!(fact, Fact::Ran { end: Some(end), .. } if end.time >= since));
        facts.dedup_by(|next, kept| next.key() == kept.key());
        for _ in facts.extract_if(.., |fact| queue.has(fact.key())) {
            *left_out.entry(Omission::StillQueued).or_default() += 1;
            found += 1;
        }
        for facts in facts.chunks(PORTION) {
            let began = Instant::now();
            dispatch.ledger.welcome_back(facts)?;
            let mut wanted = Vec::new();
            for fact in facts {
                match dispatch.ledger.preview(&site.settings, fact)? {
                    (Effect::Nothing, _) => {
                        *left_out
                            .entry(Omission::of(fact, &site.settings.ignore))
                            .or_default() += 1
                    }
                    (Effect::Erased, _) => *left_out.entry(Omission::Erased).or_default() += 1,
                    _ => wanted.push(fact.clone()),
                }
            }
            scheduler.add_usage(&mut wanted);
            let news = dispatch.ledger.record_as(
                Provenance::Past,
                &site.settings,
                &wanted,
                time::now(),
            )?;
            dispatch.deliver(Until::Sent)?;
            found += facts.len();
            earliest = earliest.or(Some(facts[0].key().start));
            added += news;
            bar.set_position(
                bar.position()
                    .max((facts[0].key().start - since).max(0) as u64),
            );
            bar.set_message(format!("{added} runs imported"));
            thread::sleep(
                (Duration::from_secs(news as u64) / arguments.rate).saturating_sub(began.elapsed()),
            );
        }
    }
    bar.finish_and_clear();
    dispatch.deliver(Until::Finished)?;
    if let Some(earliest) = earliest {
        dispatch
            .ledger
            .note_usage_is_whole(earliest.max(since)..until)?;
    }
    match history {
        HistoryState::WholeSince(time) => dispatch.ledger.note_covered(since.max(time)..until)?,
        HistoryState::Behind(reason) => {
            log::warn!("the latest runs may be missing, because {reason}")
        }
        HistoryState::Missing => {}
    }
    let skipped = scheduler.take_skipped();
    let refused = dispatch
        .ledger
        .counts()?
        .refused
        .saturating_sub(refused_before);
    let mut answer = Answer::well(Import {
        found,
        imported: added,
        refused,
        skipped,
        left_out,
    });
    if refused > 0 {
        answer.verdict = Err(Exit::Unhealthy.saying(format!(
            "the server refused {}; ccsync status says why",
            counted(refused as usize, "run")
        )));
    }
    if skipped > 0 && answer.verdict.is_ok() {
        let records = counted(skipped, "record");
        answer.verdict =
            Err(Exit::Unhealthy.saying(format!("{records} of the history could not be imported")));
    }
    Ok(answer)
}
