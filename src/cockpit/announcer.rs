//! Publishes each live start and stop for the broker's other consumers. It waits for no delivery.

use std::time::Duration;

use super::{
    Api, Broker, Connection, Dialect, Failure, Nats, Start, Stop,
    event::{self, Occasion},
    placer::{self, Placer},
    request::Envelope,
};
use crate::{
    config::{Server, Settings},
    hardware::{Hardware, Placement},
    ledger::{self, Entry, Ledger, Step},
    model::JobName,
};

const BATCH: u32 = 256;
/// The topology is all that an event needs of the server, and one that hangs must not hold it up.
const TIME_FOR_THE_SERVER: Duration = Duration::from_secs(2);
/// Seconds for which the server is left alone after a failure.
const REST_FOR_THE_SERVER: i64 = 20;

pub struct Announcer {
    broker: Nats,
    server: Option<Api<Connection>>,
    server_failed_at: Option<i64>,
    placer: Placer,
    cluster: Option<String>,
    job_name: JobName,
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
            cluster: settings.cluster.clone(),
            job_name: settings.job_name.clone(),
        }
    }

    /// Publishes all that waits. The inner error is the broker's.
    pub fn pass(&mut self, ledger: &Ledger, now: i64) -> ledger::Result<Result<(), Failure>> {
        loop {
            let events = ledger.waiting_events(BATCH)?;
            let binding = ledger.binding()?;
            let (Some(last), Some(source)) = (events.last(), binding.source()) else {
                return Ok(Ok(()));
            };
            let longest = match self.broker.longest_message() {
                Ok(longest) => longest,
                Err(failure) => return Ok(Err(failure)),
            };
            self.placer.hardware.reload_map();
            let mut lines = Vec::new();
            for event in &events {
                if let Some(entry) = ledger.entry(event.row)? {
                    lines.extend(self.line(entry, event.step, source, longest, now));
                }
            }
            let subject = self.broker.settings().subject.clone();
            if let Err(failure) = self.broker.publish(&subject, lines) {
                return Ok(Err(failure));
            }
            ledger.drop_events_up_to(last.sequence)?;
        }
    }

    fn place(&mut self, entry: &Entry, now: i64) -> Placement {
        let is_resting = self
            .server_failed_at
            .is_some_and(|time| (0..REST_FOR_THE_SERVER).contains(&(now - time)));
        if let (Some(server), false) = (&mut self.server, is_resting) {
            match self.placer.place(server, entry, now) {
                Ok(placement) => return placement,
                Err(_) => self.server_failed_at = Some(now),
            }
        }
        self.placer.hardware.place(&entry.run)
    }

    fn line(
        &mut self,
        mut entry: Entry,
        step: Step,
        source: &str,
        longest: usize,
        now: i64,
    ) -> Option<String> {
        let cluster = entry
            .progress
            .stored
            .cluster
            .clone()
            .or(self.cluster.clone())
            .unwrap_or(source.into());
        if step == Step::Stop {
            return Some(event::of_stop(
                &Stop::new(&entry, entry.end?, &cluster, Dialect::From15),
                Occasion::Live,
            ));
        }
        let mut placement = self.place(&entry, now);
        // A server in NATS mode may hear it, and needs the tag.
        let envelope = Envelope {
            cluster: &cluster,
            source,
            job_name: &self.job_name,
            tag_runs: true,
        };
        loop {
            let line = event::of_start(
                &Start::new(&entry, &placement, envelope, Dialect::From15),
                Occasion::Live,
            );
            if line.len() <= longest {
                return Some(line);
            }
            let Some(smaller) =
                placer::slim_down(&mut entry.run, &placement, &self.placer.hardware)
            else {
                log::error!(
                    "the start of job {} gets no event, because it is above the broker's max_payload of {longest} bytes",
                    entry.run.written_id()
                );
                return None;
            };
            placement = smaller;
        }
    }
}
