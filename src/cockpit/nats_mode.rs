//! Starts and stops for a server in NATS mode. It answers no message, so its listings stand in for that:
//! publish, and look until the job shows. What does not show is published again by a later pass.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use super::{
    Answer, Api, Broker, Failure, OutageCause, ServerJob, Setback, Start, Stop, Transport,
    api::{Answers, Second, States},
    event::{self, Occasion},
};
use crate::{hardware::topology::Topology, sys::time::DAY};

/// Far below what makes the server's subscription drop messages.
pub const WAVE_LENGTH: usize = 256;
const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// Looks in a row that show nothing new. Each pause is twice the last, which makes three seconds.
const LOOKS_FOR_A_MESSAGE: u32 = 7;
const LOOKS_FOR_AN_EVENT: u32 = 4;
/// After so many tries a run is set aside: the first if others get through, and otherwise the second,
/// which takes half an hour.
const TRIES_AMONG_OTHERS: u32 = 6;
const TRIES_ALONE: u32 = 14;

/// The messages that have not shown, by id and start.
#[derive(Default)]
pub struct Misses {
    tries: HashMap<(i64, i64), Tries>,
    /// How many messages have shown so far.
    successes: u64,
}

struct Tries {
    count: u32,
    successes_before: u64,
}

#[derive(Clone, Copy)]
enum Change<'a> {
    Start(&'a Start<'a>),
    Stop(&'a Stop<'a>),
}

struct Message<'a> {
    change: Change<'a>,
    is_published: bool,
    answer: Option<Result<Answer, Failure>>,
}

impl<'a> Message<'a> {
    fn new(change: Change<'a>) -> Self {
        Self {
            change,
            is_published: false,
            answer: None,
        }
    }

    fn job_id(&self) -> i64 {
        match self.change {
            Change::Start(start) => start.job_id,
            Change::Stop(stop) => stop.job_id,
        }
    }

    fn second(&self) -> Second<'a> {
        match self.change {
            // Only the metadata shows whose a job is.
            Change::Start(start) => Second {
                cluster: start.cluster,
                time: start.start_time,
                with_metadata: true,
            },
            Change::Stop(stop) => Second {
                cluster: stop.cluster,
                time: stop.start_time,
                with_metadata: false,
            },
        }
    }

    /// Its id and start.
    fn key(&self) -> (i64, i64) {
        (self.job_id(), self.second().time)
    }

    fn line(&self, occasion: Occasion) -> String {
        match self.change {
            Change::Start(start) => event::of_start(start, occasion),
            Change::Stop(stop) => event::of_stop(stop, occasion),
        }
    }

    /// `None` while the listing shows no effect.
    fn answer_from(&self, listed: Option<&ServerJob>, states: States) -> Option<Answer> {
        let Change::Stop(stop) = self.change else {
            return Some(Answer::Listed(Box::new(listed?.clone())));
        };
        let is_our_ending = |job: &ServerJob| {
            job.job_state == stop.job_state.name()
                && job.duration == stop.stop_time - stop.start_time
        };
        match listed {
            None if states == States::Running => Some(Answer::AlreadyStopped),
            None => Some(Answer::UnknownJob),
            Some(job) if job.is_running() => None,
            Some(job) if self.is_published && is_our_ending(job) => {
                Some(Answer::Stopped(Some(job.row)))
            }
            Some(_) => Some(Answer::AlreadyStopped),
        }
    }
}

fn unanswered<'m, 'a>(messages: &'m mut [Message<'a>]) -> Vec<&'m mut Message<'a>> {
    messages
        .iter_mut()
        .filter(|message| message.answer.is_none())
        .collect()
}

impl Misses {
    fn note(&mut self, message: &Message, subject: &str) -> Failure {
        let key = message.key();
        let tries = self.tries.entry(key).or_insert(Tries {
            count: 0,
            successes_before: self.successes,
        });
        tries.count += 1;
        let (limit, cause) = if self.successes > tries.successes_before {
            (
                TRIES_AMONG_OTHERS,
                "it takes others, so it most likely refuses this one, and its log says why",
            )
        } else {
            (
                TRIES_ALONE,
                "most likely that is not its subject-job-event, or it has lost the broker and needs a restart",
            )
        };
        let words = format!("the server does not show what was published on {subject}; {cause}");
        if tries.count < limit {
            return Failure::later(words);
        }
        self.tries.remove(&key);
        Failure::Refused(words)
    }
}

impl<T: Transport> Api<T> {
    pub(super) fn publish_starts(&mut self, starts: &[Start]) -> Result<Answers, Failure> {
        let mut messages = Vec::from_iter(starts.iter().map(Change::Start).map(Message::new));
        self.publish_and_watch(&mut messages)?;
        self.explain_missing_starts(&mut messages)?;
        self.conclude(messages)
    }

    pub(super) fn publish_stops(&mut self, stops: &[Stop]) -> Result<Answers, Failure> {
        let mut messages = Vec::from_iter(stops.iter().map(Change::Stop).map(Message::new));
        // The server would apply a second stop that it gets while it works on the first.
        self.look(&mut messages)?;
        self.publish_and_watch(&mut messages)?;
        self.conclude(messages)
    }

    fn the_broker(&mut self) -> Result<&mut dyn Broker, Failure> {
        self.broker()
            .ok_or_else(|| Failure::Outage(OutageCause::BrokerDown, "no broker is set".into()))
    }

    fn publish_and_watch(&mut self, messages: &mut [Message]) -> Result<(), Failure> {
        let mut occasion = Occasion::Live;
        if self.the_broker()?.settings().server_hears_the_events() {
            // The event of a live run does the work, and its consumers need not hear it twice.
            self.watch(messages, LOOKS_FOR_AN_EVENT)?;
            occasion = Occasion::Replay;
        }

        let broker = self.the_broker()?;
        let longest = broker.longest_message()?;
        let mut lines = Vec::new();
        for message in unanswered(messages) {
            let line = message.line(occasion);
            if line.len() > longest {
                let words = format!(
                    "it has {} bytes, and the NATS broker's max_payload is {longest}",
                    line.len()
                );
                message.answer = Some(Ok(Answer::TooLarge(words)));
            } else {
                message.is_published = true;
                lines.push(line);
            }
        }
        if lines.is_empty() {
            return Ok(());
        }
        let subject = broker.settings().server_subject().to_owned();
        broker.publish(&subject, lines)?;
        self.watch(messages, LOOKS_FOR_A_MESSAGE)?;

        if !unanswered(messages).is_empty() {
            // It may have left NATS mode.
            self.forget_dialect();
            if !self.the_broker()?.may_have_listeners(&subject)? {
                let words = format!(
                    "nobody listens on the NATS subject {subject}: the server has another, or was started while the broker was down"
                );
                return Err(Failure::Outage(OutageCause::NobodyListens, words));
            }
        }
        Ok(())
    }

    fn watch(&mut self, messages: &mut [Message], looks: u32) -> Result<(), Failure> {
        let mut in_vain = 0;
        while in_vain < looks {
            let waiting = unanswered(messages).len();
            if waiting == 0 {
                break;
            }
            self.the_broker()?.pause(FIRST_PAUSE * (1 << in_vain));
            self.look(messages)?;
            in_vain = if unanswered(messages).len() == waiting {
                in_vain + 1
            } else {
                0
            };
        }
        Ok(())
    }

    fn look(&mut self, messages: &mut [Message]) -> Result<(), Failure> {
        let mut waiting = unanswered(messages);
        let seconds = Vec::from_iter(BTreeSet::from_iter(
            waiting.iter().map(|message| message.second()),
        ));
        for (second, mut listing) in seconds
            .iter()
            .zip(self.jobs_started_in(&seconds, States::All))
        {
            let mut states = States::All;
            if let Err(Failure::Later(Setback::Unexplained, _)) = listing {
                states = States::Running;
                listing = self.jobs_started_in(&[*second], states).swap_remove(0);
            }
            for message in waiting
                .iter_mut()
                .filter(|message| message.second() == *second)
            {
                message.answer = match &listing {
                    Ok(jobs) => message
                        .answer_from(
                            jobs.iter().find(|job| job.job_id == message.job_id()),
                            states,
                        )
                        .map(Ok),
                    Err(outage @ Failure::Outage(..)) => return Err(outage.clone()),
                    Err(failure) => Some(Err(Failure::later(failure.to_string()))),
                };
            }
        }
        Ok(())
    }

    /// Finds the two causes for which the server drops a sound start without a word.
    fn explain_missing_starts(&mut self, messages: &mut [Message]) -> Result<(), Failure> {
        if unanswered(messages).is_empty() {
            return Ok(());
        }
        let topology = match self.own_cluster() {
            Ok(cluster) => Topology::new(cluster).ok(),
            Err(unknown @ Failure::Outage(OutageCause::UnknownCluster, _)) => return Err(unknown),
            Err(_) => None,
        };
        for message in unanswered(messages) {
            if let (Change::Start(start), Some(topology)) = (message.change, &topology)
                && let Some(first) = start.placement.resources.first()
                && topology.of_host(&first.hostname).is_none()
            {
                let words = format!(
                    "the server does not show it, most likely because {} is in no subcluster",
                    first.hostname
                );
                message.answer = Some(Err(Failure::Refused(words)));
            }
        }

        let waiting = unanswered(messages);
        let Some(first) = waiting.iter().map(|message| message.second()).min() else {
            return Ok(());
        };
        // An id is taken by any job that has started less than a day earlier, or later. For an old run
        // those are most of the server's jobs, so the near ones are tried first.
        let is_stubborn = waiting
            .iter()
            .any(|message| self.misses.tries.contains_key(&message.key()));
        let latest = waiting
            .iter()
            .map(|message| message.second().time)
            .max()
            .unwrap_or(0);
        let last = if is_stubborn {
            u32::MAX.into()
        } else {
            latest + DAY
        };
        // Without the listing the starts count as missed, which is no harm to the others.
        let rivals = self
            .jobs_started_between(first.cluster, (first.time - DAY).max(0), last)
            .unwrap_or_default();
        for message in waiting {
            let takes_the_id = |job: &&ServerJob| {
                job.job_id == message.job_id() && message.second().time - job.start_time < DAY
            };
            message.answer = rivals
                .iter()
                .find(takes_the_id)
                .map(|job| Ok(Answer::IdTaken(job.row)));
        }
        Ok(())
    }

    fn conclude(&mut self, messages: Vec<Message>) -> Result<Answers, Failure> {
        let subject = self.the_broker()?.settings().server_subject().to_owned();
        let mut answers = Vec::new();
        for mut message in messages {
            if let Some(Ok(Answer::Listed(_) | Answer::Stopped(_))) = message.answer {
                self.misses.successes += 1;
                self.misses.tries.remove(&message.key());
            }
            let answer = message.answer.take();
            answers.push(answer.unwrap_or_else(|| Err(self.misses.note(&message, &subject))));
        }
        Ok(answers)
    }
}
