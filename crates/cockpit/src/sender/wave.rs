//! Takes several runs through their deliveries together. Each round makes the next request of each.

use std::time::Duration;

use base::model::{Redaction, Tag};
use ledger::{LateFigure, Ledger, Step};

use super::parts::Sender;
use crate::{
    Answer, Claim, Content, Delivery, Dialect, Failure, Setback, Sighting, Start, Stop, Tracked,
    Transport, Way,
    api::Answers,
    comparison,
    delivery::{Conditions, News, Request, Situation},
    hardware::Placement,
    index::Seconds,
    placer,
    record::{self, Envelope},
    writer::{ByNats, ByRest, Publication, Writer},
};

/// Pauses for a message to take effect. Each is twice the last, which makes three seconds.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const MOST_PAUSES: u32 = 7;
const LISTING_TRIES: u32 = 3;
const MOST_REQUESTS: usize = 64;

/// A run on its way through a wave.
pub struct Flight {
    pub entry: Tracked,
    placement: Option<Placement>,
    sighting: Sighting,
    pub request: Option<Request>,
    /// The changes that it has asked for in this wave, with the id that it had.
    asked: Vec<(i64, Request)>,
    pauses: u32,
    pub failure: Option<Failure>,
}

pub struct Wave<'a, T> {
    pub sender: &'a mut Sender<T>,
    pub ledger: &'a mut Ledger,
    pub envelope: Envelope<'a>,
    pub conditions: Conditions,
    pub redaction: Redaction,
}

fn is_a_look(request: &Request) -> bool {
    use Request::{Look, LookAfresh, LookAtHolder};
    matches!(request, Look | LookAfresh | LookAtHolder(_))
}

/// The runs whose next request `part` takes, each with that part of it.
fn choose<Part>(
    flights: &mut [Flight],
    part: impl Fn(&Request) -> Option<Part>,
) -> Vec<(&mut Flight, Part)> {
    let mut chosen = Vec::new();
    for flight in flights {
        if let Some(part) = flight.request.as_ref().and_then(&part) {
            chosen.push((flight, part));
        }
    }
    chosen
}

fn goes_on(flights: &[Flight]) -> bool {
    let mut failures = flights.iter().flat_map(|flight| &flight.failure);
    !failures.any(Failure::is_an_outage) && flights.iter().any(|flight| flight.request.is_some())
}

impl<T: Transport> Wave<'_, T> {
    /// No two of the runs may have one id. A crash at any point only repeats requests.
    pub fn deliver(&mut self, mut entries: Vec<Tracked>) -> ledger::Result<Vec<Flight>> {
        self.drop_figures_of_old_records(&mut entries)?;
        let mut flights = Vec::from_iter(entries.into_iter().map(|entry| self.board(entry)));
        let rounds = [Self::look, Self::rare, Self::edit, Self::start, Self::stop];
        for round in rounds.into_iter().cycle() {
            if !goes_on(&flights) {
                break;
            }
            round(self, &mut flights)?;
        }
        let entries = flights.iter_mut().map(|flight| &mut flight.entry);
        self.ledger.save(entries, self.conditions.now)?;
        Ok(flights)
    }

    /// A new record may have other cards, so the audit reads its archive afresh.
    fn drop_figures_of_old_records(&mut self, entries: &mut [Tracked]) -> ledger::Result<()> {
        for entry in entries {
            if entry.delivery.is_replacing() && entry.epilogue.series.take().is_some() {
                self.ledger.note_late_figures(
                    &[(entry.row, LateFigure::Series(None))],
                    self.conditions.now,
                )?;
            }
        }
        Ok(())
    }

    fn board(&mut self, mut entry: Tracked) -> Flight {
        entry.redact(&self.redaction);
        let mut flight = Flight {
            entry,
            placement: None,
            sighting: Sighting::default(),
            request: Some(Request::Look),
            asked: Vec::new(),
            pauses: 0,
            failure: None,
        };
        match self.place(&mut flight) {
            Ok(()) => self.tell(&mut flight, News::Due),
            Err(failure) => self.fail(&mut flight, failure),
        }
        flight
    }

    fn place(&mut self, flight: &mut Flight) -> Result<(), Failure> {
        let entry = &mut flight.entry;
        if entry.delivery.is_past_its_start() {
            return Ok(());
        }
        let Sender { api, placer, .. } = &mut *self.sender;
        let mut placement = placer.place(api, entry, self.conditions.now)?;
        if entry.delivery.is_slim() {
            placer::slim_down(&mut entry.run, &mut placement, &placer.hardware);
        }
        flight.placement = Some(placement);
        Ok(())
    }

    /// A tag would take the start past the cache of 1.5, and so past the server's application tagger.
    /// A replacement has its tags from before, and need not wait.
    fn start_has_tags(&self, entry: &Tracked) -> bool {
        self.envelope.dialect == Dialect::Before15
            || self.sender.is_a_dry_run
            || entry.delivery.is_replacing()
    }

    /// A replacement learns of more on its way.
    fn tags(&self, entry: &Tracked) -> Vec<Tag> {
        record::tags(entry, self.envelope.dialect, self.sender.settings.tag_runs)
    }

    fn tell(&mut self, flight: &mut Flight, news: News) {
        let situation = Situation {
            entry: &flight.entry.entry,
            placement: flight.placement.as_ref(),
            tags: &self.tags(&flight.entry),
            // A server in NATS mode attaches none.
            tags_are_in_the_start: self.start_has_tags(&flight.entry)
                && self.conditions.way == Way::Rest,
            cluster: self.envelope.cluster,
            conditions: self.conditions,
        };
        flight.request = flight.entry.delivery.take(news, situation);
        self.guard_against_repeats(flight);
    }

    /// No change is asked for twice in a wave. A message gets some time, and else the run is put off.
    fn guard_against_repeats(&mut self, flight: &mut Flight) {
        let Some(request) = flight.request.clone().filter(|request| !is_a_look(request)) else {
            return;
        };
        let change = (flight.entry.delivery.id(), request);
        if !flight.asked.contains(&change) && flight.asked.len() < MOST_REQUESTS {
            flight.asked.push(change);
        } else if self.conditions.way == Way::Nats && flight.pauses < MOST_PAUSES {
            flight.pauses += 1;
            flight.request = Some(Request::LookAfresh);
        } else {
            let failure = Failure::later("the server does not show what it was sent");
            self.fail(flight, failure);
        }
    }

    fn fail(&mut self, flight: &mut Flight, failure: Failure) {
        if let Some(request) = flight.request.take() {
            self.tell(flight, News::Failed(&request, failure.clone()));
        }
        flight.failure = Some(failure);
    }

    fn show_sighting(&mut self, flight: &mut Flight) {
        let sighting = std::mem::take(&mut flight.sighting);
        self.tell(flight, News::Saw(&sighting));
        flight.sighting = sighting;
    }

    /// The ledger knows of a request before the server can. A run that a command has changed meanwhile drops out.
    fn write_ahead<Part>(&mut self, chosen: &mut Vec<(&mut Flight, Part)>) -> ledger::Result<()> {
        if chosen.is_empty() {
            return Ok(());
        }
        let entries = chosen.iter_mut().map(|(flight, _)| &mut flight.entry);
        let stale = self.ledger.save(entries, self.conditions.now)?;
        for (flight, _) in chosen.iter_mut() {
            if stale.contains(&flight.entry.row) {
                flight.request = None;
            }
        }
        chosen.retain(|(flight, _)| flight.request.is_some());
        Ok(())
    }

    fn look(&mut self, flights: &mut [Flight]) -> ledger::Result<()> {
        let mut chosen = choose(flights, |request| Some(request.clone()).filter(is_a_look));
        let pauses = chosen.iter().map(|(flight, _)| flight.pauses).max();
        if let (Some(pauses @ 1..), Some(broker)) = (pauses, self.sender.api.broker()) {
            broker.pause(FIRST_PAUSE * (1 << (pauses - 1)));
        }
        // A job whose row is known needs no listing.
        let row_of = |(flight, request): &(&mut Flight, Request)| match request {
            Request::LookAtHolder(row) => Some(*row),
            _ if flight.entry.delivery.is_replacing() => None,
            _ => flight.entry.delivery.copy().row,
        };
        let rows = Vec::from_iter(chosen.iter().map(row_of));
        let known_rows = rows.iter().flatten().copied();
        let mut jobs = self.sender.api.jobs_at(known_rows).into_iter();
        let mut unlisted = Vec::new();
        let mut seconds = Seconds::new();
        for ((flight, request), row) in chosen.iter_mut().zip(rows) {
            let job = row.and_then(|_| jobs.next());
            let is_a_holder = matches!(request, Request::LookAtHolder(_));
            let delivery = &flight.entry.delivery;
            flight.sighting = Sighting::default();
            let index = &mut self.sender.index;
            let is_ours = |job: &_| index.is_record_of(job, &flight.entry.run);
            match job {
                Some(Err(failure)) if is_a_holder || failure.is_an_outage() => {
                    self.fail(flight, failure)
                }
                Some(Ok(job)) if is_ours(&job) && !delivery.is_replacing() => {
                    flight.sighting.records.push(job);
                    self.see(flight)?;
                }
                job => {
                    let has_our_id = matches!(job, Some(Ok(job)) if job.job_id == delivery.id());
                    flight.sighting.id_is_taken = is_a_holder && has_our_id;
                    let is_outdated = match request {
                        Request::LookAtHolder(_) => delivery.is_repeat(),
                        _ => *request == Request::LookAfresh || row.is_some(),
                    };
                    for second in seconds_of(&flight.entry) {
                        if is_outdated {
                            index.forget_start(second);
                        }
                        seconds.insert(second);
                    }
                    unlisted.push(flight);
                }
            }
        }
        let fetched = self.sender.index.fetch(&mut self.sender.api, seconds);
        for flight in unlisted {
            let start = flight.entry.run.key.start;
            let listed = match &fetched {
                Err(failure) if self.sender.index.ids_at(start).is_none() => Err(failure.clone()),
                _ => self.fill_sighting(flight),
            };
            // A listing that fails for good must not hold a run for ever. The ids still catch a duplicate.
            let delivery = &flight.entry.delivery;
            let does_without = delivery.failures() >= LISTING_TRIES && !delivery.is_replacing();
            match listed {
                Ok(()) => self.see(flight)?,
                Err(Failure::Later(Setback::Unexplained, _)) if does_without => self.see(flight)?,
                Err(failure) => self.fail(flight, failure),
            }
        }
        Ok(())
    }

    fn fill_sighting(&mut self, flight: &mut Flight) -> Result<(), Failure> {
        let (api, index) = (&mut self.sender.api, &mut self.sender.index);
        let (run, delivery) = (&flight.entry.run, &flight.entry.delivery);
        let sighting = &mut flight.sighting;
        sighting.records = index.records(api, run)?;
        self.sender.commits.note_size(index, run.key.start);
        for second in seconds_of(&flight.entry) {
            sighting.trials.extend(index.trials(api, &run.key, second)?);
        }
        sighting.holder_started_with_us = index.lists(delivery.id(), run.key.start);
        if delivery.is_to_be_found() && flight.entry.end.is_some() {
            sighting.is_part_of_an_earlier_record = index.is_included(api, run)?;
        }
        if delivery.is_to_be_deleted() {
            for job in &mut sighting.records {
                // The index has no scripts.
                let whole = api.job(job.row)?;
                if index.is_record_of(&whole, run) {
                    job.meta_data = whole.meta_data;
                    // The ledger keeps this record while it is replaced.
                    job.redact(&self.sender.settings.redaction_for_the_ledger());
                }
            }
        }
        Ok(())
    }

    fn see(&mut self, flight: &mut Flight) -> ledger::Result<()> {
        let entry = &mut flight.entry;
        // An older bridge's job tells only the second of its start, which two runs can share.
        let mut records = Vec::new();
        for job in flight.sighting.records.drain(..) {
            let is_signed_or_ours = job.is_signed() || job.job_id == entry.delivery.id();
            if is_signed_or_ours
                || self
                    .ledger
                    .find::<Delivery>(job.job_id, job.start_time)?
                    .is_none()
            {
                records.push(job);
            }
        }
        flight.sighting.records = records;
        if let Some(job) = flight.sighting.records.first() {
            let delivery = &entry.delivery;
            if job.is_running() {
                self.sender.commits.note_listed(delivery);
            }
            if let Some(end) = comparison::ending_to_take_back(job, entry.end, delivery) {
                let redaction = self.sender.settings.redaction_for_the_ledger();
                let epilogue = redaction.of_epilogue(&job.to_epilogue());
                self.ledger
                    .correct_ending(entry.row, end, &epilogue, self.conditions.now)?;
                flight.request = None;
                return Ok(());
            }
            let claim = job.claim(&self.sender.index.binding, entry.origin);
            if let (None, Some(placement)) = (&delivery.copy().cluster, &mut flight.placement)
                && entry.origin.owners_can_edit_jobs()
                && matches!(claim, Claim::Ours(_))
            {
                let placed = Content::new(&entry.run, placement);
                if comparison::believe(&mut entry.run, &placed, &job.content) {
                    self.ledger.correct_allocation(entry)?;
                    *placement = self.sender.placer.hardware.place(&entry.run);
                }
            }
        }
        self.show_sighting(flight);
        Ok(())
    }

    /// The rare requests, one at a time.
    fn rare(&mut self, flights: &mut [Flight]) -> ledger::Result<()> {
        use Request::{AskForData, Delete, NewId};
        let is_rare = |request: &Request| matches!(request, NewId | AskForData(_) | Delete(_));
        let mut chosen = choose(flights, |request| Some(request.clone()).filter(is_rare));
        self.write_ahead(&mut chosen)?;
        for (flight, request) in chosen {
            let done = match request {
                Delete(job) => self.sender.api.delete_job(&job).map(|()| {
                    self.sender.index.forget_start(job.start_time);
                    let sighting = &mut flight.sighting;
                    sighting.holder_started_with_us = false;
                    sighting.records.retain(|other| other.row != job.row);
                    sighting.trials.retain(|other| other.row != job.row);
                    self.show_sighting(flight);
                }),
                AskForData(question) => {
                    let answer = self.sender.api.has_data(&question);
                    answer.map(|has_data| self.tell(flight, News::HasData(has_data)))
                }
                _ => {
                    let (id, spares_used) = self
                        .ledger
                        .next_spare_id(&flight.entry, flight.entry.delivery.spares_used())?;
                    self.tell(flight, News::NewId(id, spares_used));
                    Ok(())
                }
            };
            if let Err(failure) = done {
                self.fail(flight, failure);
            }
        }
        Ok(())
    }

    fn edit(&mut self, flights: &mut [Flight]) -> ledger::Result<()> {
        let chosen = choose(flights, |request| match request {
            Request::Change(row, change) => Some((*row, change.clone())),
            _ => None,
        });
        let changes = Vec::from_iter(chosen.iter().map(|(_, change)| change));
        let answers = self.sender.api.change_jobs(&changes);
        for ((flight, (row, change)), answer) in chosen.into_iter().zip(answers) {
            if let Err(failure) = answer {
                self.fail(flight, failure);
                continue;
            }
            let records = &mut flight.sighting.records;
            if let Some(job) = records.iter_mut().find(|job| job.row == row) {
                job.apply(&change);
            }
            self.show_sighting(flight);
        }
        Ok(())
    }

    fn writer(&mut self) -> Box<dyn Writer + '_> {
        match self.conditions.way {
            Way::Rest => Box::new(ByRest(&mut self.sender.api)),
            Way::Nats => Box::new(ByNats {
                api: &mut self.sender.api,
                now: self.conditions.now,
            }),
        }
    }

    fn hear<Part>(&mut self, chosen: Vec<(&mut Flight, Part)>, answers: Result<Answers, Failure>) {
        let answers = answers.unwrap_or_else(|failure| vec![Err(failure); chosen.len()]);
        for ((flight, _), answer) in chosen.into_iter().zip(answers) {
            match answer {
                Ok(Answer::OtherDialect(message)) => {
                    // The server may have been upgraded.
                    self.sender.api.forget_dialect();
                    let failure = match self.sender.api.dialect() == Ok(self.envelope.dialect) {
                        true => Failure::Refused(message),
                        false => Failure::later(message),
                    };
                    self.fail(flight, failure);
                }
                Ok(answer) => self.tell(flight, News::Answered(answer)),
                Err(failure) => self.fail(flight, failure),
            }
        }
    }

    fn start_of(&self, flight: &Flight, trial_from: Option<i64>) -> (Start, Publication) {
        let entry = &flight.entry;
        let placement = flight.placement.clone().unwrap_or_default();
        let mut start = Start::new(entry, &placement, self.envelope);
        if let Some(time) = trial_from {
            let trial = start.into_trial(entry, time, self.envelope.source);
            return (trial, Publication::First);
        }
        let delivery = &entry.delivery;
        start.cluster = delivery.copy().cluster.clone().unwrap_or(start.cluster);
        if self.start_has_tags(entry) {
            start.tags = self.tags(entry);
        }
        let has_a_cache = self.envelope.dialect == Dialect::From15;
        if delivery.is_replacing() && start.tags.is_empty() && has_a_cache {
            start.tags.push(record::scheduler_tag(entry));
        }
        let is_a_deletion = |(_, request): &(i64, Request)| matches!(request, Request::Delete(_));
        let publication = match (delivery.is_repeat(), entry.is_announced) {
            (true, _) if flight.asked.iter().any(is_a_deletion) => Publication::First,
            (true, _) => Publication::Repeat,
            (false, true) if flight.asked.len() == 1 => Publication::Announced,
            (false, _) => Publication::First,
        };
        (start, publication)
    }

    fn start(&mut self, flights: &mut [Flight]) -> ledger::Result<()> {
        let mut chosen = choose(flights, |request| match request {
            Request::Start => Some(None),
            Request::StartTrial(time) => Some(Some(*time)),
            _ => None,
        });
        self.write_ahead(&mut chosen)?;
        if !chosen.is_empty() {
            let starts = Vec::from_iter(chosen.iter().map(|(one, time)| self.start_of(one, *time)));
            let answers = self.writer().start(&starts);
            self.hear(chosen, answers);
        }
        Ok(())
    }

    fn stop(&mut self, flights: &mut [Flight]) -> ledger::Result<()> {
        let chosen = choose(flights, |request| match request {
            Request::Stop(end) => Some(*end),
            _ => None,
        });
        if chosen.is_empty() {
            return Ok(());
        }
        let mut stops = Vec::new();
        let mut events = Vec::new();
        for (flight, end) in &chosen {
            let row = flight.entry.row;
            let is_heard = self.sender.server_hears_events;
            let stands_in = is_heard && self.ledger.has_waiting_event(row, Step::Stop)?;
            events.extend(stands_in.then_some((row, Step::Stop)));
            let publication = match flight.entry.delivery.failures() {
                _ if stands_in => Publication::Live,
                0 => Publication::First,
                _ => Publication::Repeat,
            };
            stops.push((Stop::new(&flight.entry, *end, self.envelope), publication));
        }
        let answers = self.writer().stop(&stops);
        if !events.is_empty() && matches!(&answers, Ok(all) if all.iter().all(Result::is_ok)) {
            self.ledger.drop_events(&events)?;
        }
        self.hear(chosen, answers);
        Ok(())
    }
}

/// Those in which the server may have a job for this run. A trial can also start at its end.
fn seconds_of(entry: &Tracked) -> Seconds {
    let end = entry.end.filter(|_| entry.delivery.kept().is_some());
    let start = entry.run.key.start;
    Seconds::from([start, end.map_or(start, |end| end.time)])
}
