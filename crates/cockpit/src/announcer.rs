//! Publishes each live start and stop for the broker's other consumers.
//!
//! A consumer such as cc-energy-manager drops every job that shares a thread or a GPU with a new
//! start. So a start that is out of date is left out.

use std::time::Duration;

use base::{
    config::{Server, Settings},
    sys::time,
};
use ledger::{Cursor, Ledger, Selection, Step, Switch};

use crate::{
    Api, Broker, Connection, Dialect, Failure, Nats, Start, Stop, Tracked,
    delivery::StoppedBy,
    event::{self, Occasion},
    hardware::{Hardware, Placement},
    keys,
    placer::{self, Placer},
    record::{self, Envelope},
};

/// The topology is all that an event needs of the server, and one that hangs must not hold it up.
const TIME_FOR_THE_SERVER: Duration = Duration::from_secs(2);
/// Seconds for which the server is left alone after a failure.
const REST_FOR_THE_SERVER: i64 = 20;
/// Seconds beyond its wait for a commit that the sender gets for a stop.
const TIME_FOR_THE_SENDER: i64 = 60;

pub struct Announcer {
    broker: Nats,
    server: Option<Api<Connection>>,
    server_failed_at: Option<i64>,
    placer: Placer,
    settings: Settings,
}

/// Another bridge has published it, or the whole run lies in a trial.
fn is_no_news(step: Step, entry: &Tracked, trial_until: i64) -> bool {
    let stored = entry.delivery.copy();
    let has_ended_in_the_trial = entry.end.is_some_and(|end| end.time <= trial_until);
    match step {
        Step::Start => stored.is_inherited || has_ended_in_the_trial,
        Step::Stop if stored.is_inherited => stored.stopped_by == StoppedBy::Predecessor,
        Step::Stop => has_ended_in_the_trial || stored.stopped_by == StoppedBy::OneRecordForAll,
    }
}

impl Announcer {
    pub fn new(hardware: Hardware, settings: &Settings) -> Self {
        let server = settings.server().map(|server| Server {
            timeout: TIME_FOR_THE_SERVER,
            ..server
        });
        Self {
            broker: Nats::new(&settings.nats, &settings.tls, settings.timeout),
            server: server.as_ref().map(Api::connect),
            server_failed_at: None,
            placer: Placer::new(hardware.without_warnings(), settings),
            settings: settings.clone(),
        }
    }

    /// Publishes all that waits. The inner error is the broker's or the server's.
    pub fn pass(&mut self, ledger: &mut Ledger, now: i64) -> ledger::Result<Result<(), Failure>> {
        let commit_wait = self.settings.commit_wait().as_secs() as i64;
        loop {
            // A server that heard a stop before its commit would give the job no application tag.
            let may_hear = self.server.is_some() && self.settings.nats.server_hears_the_events();
            let server_hears = ledger
                .switch(Switch::ServerHearsEvents)?
                .unwrap_or(may_hear);
            let sender_has_since = match server_hears {
                true => now - commit_wait - TIME_FOR_THE_SENDER,
                false => i64::MAX,
            };
            let in_doubt_until = match self.server {
                Some(_) => ledger.others_have_sent_until()?,
                None => i64::MIN,
            };
            let trial_until = ledger.cursor(Cursor::TrialUntil)?.unwrap_or(i64::MIN);
            let events = ledger.waiting_events(sender_has_since, in_doubt_until)?;
            let binding = ledger.binding()?;
            let Some(source) = binding.source().filter(|_| !events.is_empty()) else {
                return Ok(Ok(()));
            };
            let longest = match self.broker.longest_message() {
                Ok(longest) => longest,
                Err(failure) => return Ok(Err(failure)),
            };
            self.placer.hardware.reload_map();
            let mut latest_start = ledger.cursor(Cursor::Announced)?.unwrap_or(0);
            let redaction = keys::redaction_for_sending(&self.settings);
            let mut lines = Vec::new();
            for event in &events {
                let entry = ledger.tracked(event.row)?;
                let Some(mut entry) = entry.filter(|run| !is_no_news(event.step, run, trial_until))
                else {
                    continue;
                };
                entry.redact(&redaction);
                if event.step == Step::Start {
                    let is_over = entry.end.is_some();
                    if is_over && (event.was_tried || self.is_overtaken(&entry, ledger, now)?) {
                        continue;
                    }
                    // The server makes its record of this event, which would then lack the ids.
                    if server_hears
                        && self.placer.hardware.topology.is_none()
                        && let Some(server) = &mut self.server
                        && let Err(failure) = self.placer.place(server, &entry, now)
                    {
                        return Ok(Err(failure));
                    }
                    latest_start = latest_start.max(entry.run.key.start);
                }
                let placement = (event.step == Step::Start).then(|| self.place(&entry, now));
                lines.extend(self.line(entry, placement, source, longest));
            }
            ledger.set_cursor(Cursor::Announced, latest_start)?;
            let events = Vec::from_iter(events.iter().map(|event| (event.row, event.step)));
            ledger.note_events_tried(&events)?;
            if let Err(failure) = self.broker.publish(&self.settings.nats.subject, lines) {
                return Ok(Err(failure));
            }
            ledger.drop_events(&events)?;
        }
    }

    /// Whether consumers have heard of a run that took this one's place after its end.
    fn is_overtaken(&mut self, entry: &Tracked, ledger: &Ledger, now: i64) -> ledger::Result<bool> {
        let heard_through = ledger.cursor(Cursor::Announced)?.unwrap_or(0);
        let Some(end) = entry.end.filter(|end| end.time <= heard_through) else {
            return Ok(false);
        };
        let ours = self.place(entry, now);
        let mut successors = Vec::new();
        ledger.each(Selection::StartedSince(end.time), |other| {
            let lasts_longer = other.end.is_none_or(|other| other.time > end.time);
            let mut meets = || self.placer.hardware.place(&other.run).meets(&ours);
            if other.is_announced && lasts_longer && meets() {
                successors.push(other.row);
            }
        })?;
        for row in successors {
            if !ledger.has_waiting_event(row, Step::Start)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn place(&mut self, entry: &Tracked, now: i64) -> Placement {
        let is_resting = time::is_recent(self.server_failed_at, REST_FOR_THE_SERVER, now);
        if let (Some(server), false) = (&mut self.server, is_resting) {
            match self.placer.place(server, entry, now) {
                Ok(placement) => return placement,
                Err(_) => self.server_failed_at = Some(now),
            }
        }
        self.placer.hardware.place(&entry.run)
    }

    /// A start comes with its placement, and a stop without one.
    fn line(
        &self,
        mut entry: Tracked,
        placement: Option<Placement>,
        source: &str,
        longest: usize,
    ) -> Option<String> {
        let sent_to = entry.delivery.copy().cluster.clone();
        let cluster = sent_to.or(self.settings.cluster.clone());
        let envelope = Envelope {
            cluster: cluster.as_deref().unwrap_or(source),
            source,
            job_name: &self.settings.job_name,
            dialect: Dialect::From15,
        };
        let Some(mut placement) = placement else {
            let stop = Stop::new(&entry, entry.end?, envelope);
            return Some(event::of_stop(&stop, Occasion::Live));
        };
        let line_if_it_fits = |entry: &Tracked, placement: &Placement| {
            let mut start = Start::new(entry, placement, envelope);
            // With a tag it would go past the application tagger of a server that hears it.
            if !self.settings.nats.server_hears_the_events() {
                start.tags = record::tags(entry, Dialect::From15, false);
            }
            Some(event::of_start(&start, Occasion::Live)).filter(|line| line.len() <= longest)
        };
        if let Some(whole) = line_if_it_fits(&entry, &placement) {
            return Some(whole);
        }
        placer::slim_down(&mut entry.run, &mut placement, &self.placer.hardware);
        if let Some(slim) = line_if_it_fits(&entry, &placement) {
            return Some(slim);
        }
        log::error!(
            "the start of job {} gets no event, because it is above the broker's max_payload of {longest} bytes",
            entry.run.written_id()
        );
        None
    }
}
