//! The two ways in which a start or a stop reaches the server. They try once, and keep no count.

use http::Method;

use super::{
    Answer, Api, Broker, Failure, OutageCause, Request, ServerJob, Start, Stop, Transport,
    answer::Expected,
    api::{Answers, START_ROUTE, STOP_ROUTE, Span},
    event::{self, Occasion},
};
use crate::{hardware::topology::Topology, sys::time::DAY};

/// What a broker's other consumers know of a request, if they share the server's subject.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Novelty {
    /// Its event does the work.
    Announced,
    /// It stands in for its event.
    Live,
    First,
    Repeat,
}

/// It fails as a whole if none of them could be sent.
pub trait Writer {
    fn start(&mut self, starts: &[(Start, Novelty)]) -> Result<Answers, Failure>;
    fn stop(&mut self, stops: &[(Stop, Novelty)]) -> Result<Answers, Failure>;
}

pub struct ByRest<'a, T>(pub &'a mut Api<T>);

impl<T: Transport> Writer for ByRest<'_, T> {
    fn start(&mut self, starts: &[(Start, Novelty)]) -> Result<Answers, Failure> {
        Ok(self.0.send_all(starts.iter().map(|(start, _)| {
            let request = Request::new(Method::POST, START_ROUTE, start);
            (request, Expected::Started)
        })))
    }

    fn stop(&mut self, stops: &[(Stop, Novelty)]) -> Result<Answers, Failure> {
        Ok(self.0.send_all(stops.iter().map(|(stop, _)| {
            let request = Request::new(Method::POST, STOP_ROUTE, stop);
            (request, Expected::Stopped(stop.job_id))
        })))
    }
}

/// The server answers no message, so its refusals are foreseen from what its other routes show.
pub struct ByNats<'a, T>(pub &'a mut Api<T>);

/// A line to publish, or the answer that it needs none for.
type Letter = Result<String, Result<Answer, Failure>>;

/// Where its event does the work, it needs no line.
fn letter(novelty: Novelty, broker: &dyn Broker, line: impl Fn(Occasion) -> String) -> Letter {
    match novelty {
        _ if !broker.settings().server_hears_the_events() => Ok(line(Occasion::Live)),
        Novelty::Announced => Err(Ok(Answer::Published)),
        Novelty::Live => Ok(line(Occasion::Live)),
        Novelty::First | Novelty::Repeat => Ok(line(Occasion::Replay)),
    }
}

impl<T: Transport> ByNats<'_, T> {
    fn broker(&mut self) -> Result<&mut dyn Broker, Failure> {
        let missing = || Failure::Outage(OutageCause::BrokerDown, "no broker is set".into());
        self.0.broker().ok_or_else(missing)
    }

    fn publish(&mut self, letters: Vec<Letter>) -> Result<Answers, Failure> {
        let broker = self.broker()?;
        let longest = broker.longest_message()?;
        let mut lines = Vec::new();
        let mut answers = Vec::new();
        for letter in letters {
            answers.push(match letter {
                Ok(line) if line.len() > longest => Ok(Answer::TooLarge(format!(
                    "it has {} bytes, and the NATS broker's max_payload is {longest}",
                    line.len()
                ))),
                Ok(line) => {
                    lines.push(line);
                    Ok(Answer::Published)
                }
                Err(answer) => answer,
            });
        }
        if !lines.is_empty() {
            let subject = broker.settings().server_subject().to_owned();
            broker.publish(&subject, lines)?;
        }
        Ok(answers)
    }

    /// Only worth asking once something has gone missing.
    fn check_somebody_listens<Body>(&mut self, all: &[(Body, Novelty)]) -> Result<(), Failure> {
        if all.iter().all(|(_, novelty)| *novelty != Novelty::Repeat) {
            return Ok(());
        }
        // It may have left NATS mode.
        self.0.forget_dialect();
        let broker = self.broker()?;
        let subject = broker.settings().server_subject().to_owned();
        if broker.may_have_listeners(&subject)? {
            return Ok(());
        }
        let words = format!(
            "nobody listens on the NATS subject {subject}: the server has another, or was started while the broker was down"
        );
        Err(Failure::Outage(OutageCause::NobodyListens, words))
    }

    /// An id is taken by any job that has started less than a day earlier, or later. Without the
    /// listing a start is published all the same.
    fn rivals(&mut self, starts: &[(Start, Novelty)]) -> Vec<ServerJob> {
        let repeats = starts.iter().filter(|start| start.1 == Novelty::Repeat);
        let Some((earliest, _)) = repeats.min_by_key(|(start, _)| start.start_time) else {
            return Vec::new();
        };
        let first = (earliest.start_time - DAY).max(0);
        let span = Span::new(&earliest.cluster, first, u32::MAX.into());
        self.0.jobs_in(span).unwrap_or_default()
    }
}

impl<T: Transport> Writer for ByNats<'_, T> {
    fn start(&mut self, starts: &[(Start, Novelty)]) -> Result<Answers, Failure> {
        self.check_somebody_listens(starts)?;
        let topology = Topology::new(self.0.own_cluster()?).ok();
        let rivals = self.rivals(starts);
        let broker = self.broker()?;
        let is_unknown = |host: &str| matches!(&topology, Some(all) if all.of_host(host).is_none());
        let of_start = |(start, novelty): &(Start, Novelty)| {
            let host = start.content.first_host();
            if is_unknown(host) {
                return Err(Err(Failure::Refused(format!("{host} is in no subcluster"))));
            }
            let has_the_id = |job: &&ServerJob| {
                job.job_id == start.job_id && start.start_time - job.start_time < DAY
            };
            if let Some(rival) = rivals.iter().find(has_the_id) {
                return Err(Ok(Answer::IdTaken(rival.row)));
            }
            letter(*novelty, broker, |why| event::of_start(start, why))
        };
        let letters = starts.iter().map(of_start).collect();
        self.publish(letters)
    }

    fn stop(&mut self, stops: &[(Stop, Novelty)]) -> Result<Answers, Failure> {
        self.check_somebody_listens(stops)?;
        let broker = self.broker()?;
        let of_stop =
            |(stop, novelty): &_| letter(*novelty, broker, |why| event::of_stop(stop, why));
        let letters = stops.iter().map(of_stop).collect();
        self.publish(letters)
    }
}
