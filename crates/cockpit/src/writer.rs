//! The two ways in which a start or a stop reaches the server. They try once, and keep no count.

use base::sys::time::DAY;
use http::Method;

use crate::{
    Answer, Api, Broker, Failure, OutageCause, Request, ServerJob, Setback, Start, Stop, Transport,
    answer::Expected,
    api::{Answers, START_ROUTE, STOP_ROUTE, Span, TOPOLOGY_LIFE},
    event::{self, Occasion},
};

/// What a broker's other consumers know of a request, if they share the server's subject.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Publication {
    /// Its event does the work.
    Announced,
    /// It stands in for its event.
    Live,
    First,
    Repeat,
}

/// It fails as a whole if none of them could be sent.
pub trait Writer {
    fn start(&mut self, starts: &[(Start, Publication)]) -> Result<Answers, Failure>;
    fn stop(&mut self, stops: &[(Stop, Publication)]) -> Result<Answers, Failure>;
}

pub struct ByRest<'a, T>(pub &'a mut Api<T>);

impl<T: Transport> Writer for ByRest<'_, T> {
    fn start(&mut self, starts: &[(Start, Publication)]) -> Result<Answers, Failure> {
        Ok(self.0.send_all(starts.iter().map(|(start, _)| {
            let request = Request::new(Method::POST, START_ROUTE, start);
            (request, Expected::Started)
        })))
    }

    fn stop(&mut self, stops: &[(Stop, Publication)]) -> Result<Answers, Failure> {
        Ok(self.0.send_all(stops.iter().map(|(stop, _)| {
            let request = Request::new(Method::POST, STOP_ROUTE, stop);
            (request, Expected::Stopped(stop.job_id))
        })))
    }
}

/// The server answers no message, so its refusals are foreseen from what its other routes show.
pub struct ByNats<'a, T> {
    pub api: &'a mut Api<T>,
    pub now: i64,
}

/// What is to be done with a start or a stop.
enum Message {
    Publish(String),
    /// Its answer is known without a message.
    Answered(Answer),
    /// The server would refuse it, and could not tell us.
    Refused(String),
}

/// Where its event does the work, it needs no line.
fn message(
    publication: Publication,
    broker: &dyn Broker,
    line: impl Fn(Occasion) -> String,
) -> Message {
    match publication {
        _ if !broker.settings().server_hears_the_events() => Message::Publish(line(Occasion::Live)),
        Publication::Announced => Message::Answered(Answer::Published),
        Publication::Live => Message::Publish(line(Occasion::Live)),
        Publication::First | Publication::Repeat => Message::Publish(line(Occasion::Replay)),
    }
}

impl<T: Transport> ByNats<'_, T> {
    fn broker(&mut self) -> Result<&mut dyn Broker, Failure> {
        let missing = || Failure::Outage(OutageCause::BrokerDown, "no broker is set".into());
        self.api.broker().ok_or_else(missing)
    }

    fn publish(&mut self, messages: Vec<Message>) -> Result<Answers, Failure> {
        let broker = self.broker()?;
        let longest = broker.longest_message()?;
        let mut lines = Vec::new();
        let mut answers = Vec::new();
        for message in messages {
            answers.push(match message {
                Message::Publish(line) if line.len() > longest => Ok(Answer::TooLarge(format!(
                    "it has {} bytes, and the NATS broker's max_payload is {longest}",
                    line.len()
                ))),
                Message::Publish(line) => {
                    lines.push(line);
                    Ok(Answer::Published)
                }
                Message::Answered(answer) => Ok(answer),
                Message::Refused(cause) => Err(Failure::Refused(cause)),
            });
        }
        if !lines.is_empty() {
            let subject = broker.settings().server_subject().to_owned();
            broker.publish(&subject, lines)?;
        }
        Ok(answers)
    }

    /// Only worth asking once something has gone missing.
    fn check_somebody_listens<Body>(&mut self, all: &[(Body, Publication)]) -> Result<(), Failure> {
        if all
            .iter()
            .all(|(_, publication)| *publication != Publication::Repeat)
        {
            return Ok(());
        }
        // It may have left NATS mode.
        self.api.forget_dialect();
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

    /// A host may just have been added, so only a new topology can show that it is unknown.
    fn unknown_hosts<'s>(
        &mut self,
        starts: &'s [(Start, Publication)],
    ) -> Result<Vec<&'s str>, Failure> {
        let mut hosts = Vec::from_iter(starts.iter().map(|(start, _)| start.content.first_host()));
        for longest_age in [TOPOLOGY_LIFE, 0] {
            match self.api.topology_younger_than(longest_age, self.now) {
                Ok(topology) => hosts.retain(|host| topology.of_host(host).is_none()),
                Err(Failure::Later(Setback::UnusableTopology, _)) => hosts.clear(),
                Err(failure) => return Err(failure),
            }
            if hosts.is_empty() {
                break;
            }
        }
        Ok(hosts)
    }

    /// An id is taken by any job that has started less than a day earlier, or later. Without the
    /// listing a start is published all the same.
    fn rivals(&mut self, starts: &[(Start, Publication)]) -> Vec<ServerJob> {
        let repeats = starts.iter().filter(|start| start.1 == Publication::Repeat);
        let Some((earliest, _)) = repeats.min_by_key(|(start, _)| start.start_time) else {
            return Vec::new();
        };
        let first = (earliest.start_time - DAY).max(0);
        let span = Span::new(&earliest.cluster, first, u32::MAX.into());
        self.api.jobs_in(span).unwrap_or_default()
    }
}

impl<T: Transport> Writer for ByNats<'_, T> {
    fn start(&mut self, starts: &[(Start, Publication)]) -> Result<Answers, Failure> {
        self.check_somebody_listens(starts)?;
        let unknown_hosts = self.unknown_hosts(starts)?;
        let rivals = self.rivals(starts);
        let broker = self.broker()?;
        let of_start = |(start, publication): &(Start, Publication)| {
            let host = start.content.first_host();
            if unknown_hosts.contains(&host) {
                return Message::Refused(format!("{host} is in no subcluster"));
            }
            let has_the_id = |job: &&ServerJob| {
                job.job_id == start.job_id && start.start_time - job.start_time < DAY
            };
            if let Some(rival) = rivals.iter().find(has_the_id) {
                return Message::Answered(Answer::IdTaken(rival.row));
            }
            message(*publication, broker, |why| event::of_start(start, why))
        };
        let messages = starts.iter().map(of_start).collect();
        self.publish(messages)
    }

    fn stop(&mut self, stops: &[(Stop, Publication)]) -> Result<Answers, Failure> {
        self.check_somebody_listens(stops)?;
        let broker = self.broker()?;
        let of_stop = |(stop, publication): &_| {
            message(*publication, broker, |why| event::of_stop(stop, why))
        };
        let messages = stops.iter().map(of_stop).collect();
        self.publish(messages)
    }
}
