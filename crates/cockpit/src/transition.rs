//! The one function that takes a delivery from a state and an event to the next state and the next
//! request. It does no I/O and reads no clock.

use base::model::{Ending, Gap, Tag};
use ledger::{
    Delivery, Duty, Entry, LONGEST_DELAY, Ledger, Replacement, Sending, Stage, StoppedBy, Stored,
};

use crate::{
    Answer, Change, Content, Failure, OutageCause, ServerJob, Sighting, Way,
    api::DataQuestion,
    comparison::{self, Verdict},
    hardware::Placement,
    index, record,
};

/// This many failures in a row are the server's, not those of single runs.
pub const FAILURES_IN_AN_OUTAGE: u32 = 5;
/// Then a run goes on without its tags or its ending's details.
const MOST_FAILED_ADDITIONS: u32 = 4;
/// Then a start that gets no answer is set aside.
const MOST_MISSES: u32 = 4;
/// In seconds, for a message to arrive.
const SHORTEST_WAIT: i64 = 3;
pub const WOULD_LOSE_PLOTS: &str =
    "it was not replaced, because the metric store no longer has all that its plots show";
const NEVER_SHOWS: &str = "the server does not show what was published; either it refuses this run, and its log says why, or that is not its subject-job-event";

/// From reconciliation or the administrator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    Retry,
    /// The server is to be asked, and to get whatever it lacks.
    FindAgain,
    /// `None` ends a conflict.
    NoteConflict(Option<String>),
    NoteGap(Gap),
    Replace {
        force: bool,
    },
}

pub enum News<'a> {
    Due,
    Saw(&'a Sighting),
    Answered(Answer),
    /// With the number of spare ids that are now used up.
    NewId(i64, u32),
    /// Whether the metric store has all that the old record's plots show.
    HasData(bool),
    Failed(&'a Request, Failure),
}

pub enum Event<'a> {
    Order(Order),
    News(Situation<'a>, News<'a>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// A listing that other runs have asked for will do.
    Look,
    LookAfresh,
    /// At the job in this row too, which has our id.
    LookAtHolder(i64),
    NewId,
    Start,
    /// Of the job in this row.
    Change(i64, Change),
    Stop(Ending),
    /// From this time on.
    StartTrial(i64),
    AskForData(DataQuestion),
    Delete(Box<ServerJob>),
}

/// What the sender knows of the server.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub now: i64,
    pub way: Way,
    /// Seconds for which an ended run waits for a listing.
    pub commit_wait: i64,
    /// The server has committed a start that was sent at this time.
    pub committed_through: i64,
    /// The longest that a commit has lately taken.
    pub commit_time: i64,
}

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    /// Its own delivery is not looked at.
    pub entry: &'a Entry,
    /// What a start would have. `None` for a run that the server has listed.
    pub placement: Option<&'a Placement>,
    /// Those that the record is to have, and whether a start has them all.
    pub tags: &'a [Tag],
    pub tags_are_in_the_start: bool,
    pub cluster: &'a str,
    pub conditions: Conditions,
}

pub fn transition(mut delivery: Delivery, event: Event) -> (Delivery, Option<Request>) {
    let (situation, news) = match event {
        Event::Order(order) => return (obey(delivery, order), None),
        Event::News(situation, news) => (situation, news),
    };
    let mut turn = Turn {
        delivery: &mut delivery,
        situation,
        now: situation.conditions.now,
    };
    let request = match news {
        News::Due => turn.begin(),
        News::Saw(sighting) => turn.see(sighting),
        News::Answered(answer) => turn.hear(answer),
        News::NewId(id, spares_used) => turn.start_under(id, spares_used),
        News::HasData(has_data) => turn.decide_replacement(has_data),
        News::Failed(request, failure) => turn.fail(request, &failure),
    };
    (delivery, request)
}

fn obey(mut delivery: Delivery, order: Order) -> Delivery {
    if delivery.stage == Stage::Erased {
        return delivery;
    }
    if !matches!(order, Order::NoteConflict(_) | Order::NoteGap(_)) {
        delivery.duty = Duty::SendAt(0);
        delivery.tries = 0;
        delivery.message = None;
    }
    match order {
        Order::NoteConflict(conflict) => delivery.stored.conflict = conflict,
        Order::NoteGap(gap) => delivery.stored.gaps.add(gap),
        Order::Retry => {}
        Order::FindAgain if delivery.stage == Stage::ToReplace => {}
        Order::FindAgain => lose_track(&mut delivery),
        Order::Replace { force } => {
            delivery.stage = Stage::ToReplace;
            delivery.is_repeat = true;
            let replacement = delivery.replacement.get_or_insert_default();
            replacement.is_under_way = true;
            replacement.may_delete = force;
        }
    }
    delivery
}

/// What is kept of `old`, which is one of the server's `records` of a run.
pub fn replacement_of(
    old: &ServerJob,
    records: &[ServerJob],
    end: Option<Ending>,
    delivery: &Delivery,
) -> Replacement {
    let before = delivery.replacement.clone().unwrap_or_default();
    let knows_better = comparison::of_ending(old, end, delivery) == Verdict::KnowsBetter
        && !comparison::includes_later_runs(old, end);
    Replacement {
        tags: records.iter().flat_map(|job| job.tags.clone()).collect(),
        ending: old.ending().filter(|_| knows_better).or(before.ending),
        old_record: serde_json::to_value(old).ok(),
        ..before
    }
}

/// Gives an order to each of these runs.
pub fn order(ledger: &mut Ledger, rows: &[i64], order: &Order, now: i64) -> ledger::Result<()> {
    ledger.change_deliveries(rows, now, |run| {
        Some(transition(run.delivery, Event::Order(order.clone())).0)
    })
}

fn lose_track(delivery: &mut Delivery) {
    delivery.stage = Stage::ToFind;
    delivery.is_repeat = true;
    delivery.stored.row = None;
}

/// One event's effect on one delivery. Each step returns the next request.
struct Turn<'a> {
    delivery: &'a mut Delivery,
    situation: Situation<'a>,
    now: i64,
}

impl Turn<'_> {
    /// The ledger's, unless a deleted record knew better.
    fn end(&self) -> Option<Ending> {
        self.delivery.ending(self.situation.entry.end)
    }

    fn sending(&mut self) -> &mut Sending {
        self.delivery.sending.get_or_insert_default()
    }

    fn settle(&mut self, stage: Stage, duty: Duty) -> Option<Request> {
        self.delivery.stage = stage;
        self.delivery.duty = duty;
        self.delivery.tries = 0;
        self.delivery.message.take_if(|why| why != WOULD_LOSE_PLOTS);
        if duty == Duty::Rest {
            self.delivery.sending = None;
            if let Some(replacement) = &mut self.delivery.replacement {
                replacement.is_under_way = false;
            }
        }
        None
    }

    fn finish(&mut self) -> Option<Request> {
        self.settle(Stage::Delivered, Duty::Rest)
    }

    fn begin(&mut self) -> Option<Request> {
        // Until it settles, so that a crash leaves it due.
        self.delivery.duty = Duty::SendAt(0);
        let is_first_look = self.delivery.tries == 0 && !self.delivery.is_replacing();
        match self.delivery.stage {
            Stage::ToStart => self.start(),
            Stage::Delivered => self.finish(),
            Stage::Erased => self.settle(Stage::Erased, Duty::Rest),
            Stage::ToFind if !self.delivery.is_repeat => Some(Request::Look),
            Stage::StartSent | Stage::StartTaken if is_first_look => Some(Request::Look),
            Stage::Contested | Stage::Seen if is_first_look => Some(Request::Look),
            _ => Some(Request::LookAfresh),
        }
    }

    fn start_under(&mut self, id: i64, spares_used: u32) -> Option<Request> {
        self.delivery.id = id;
        self.delivery.spares_used = spares_used;
        self.delivery.stage = Stage::ToStart;
        self.start()
    }

    fn start(&mut self) -> Option<Request> {
        let entry = self.situation.entry;
        let Some(placement) = self.situation.placement else {
            lose_track(self.delivery);
            return None;
        };
        let content = Content::new(&entry.run, placement).merged(self.delivery);
        let is_in_doubt = matches!(self.delivery.stage, Stage::StartSent | Stage::StartTaken);
        let stored = &mut self.delivery.stored;
        // Under another name, the server would take it a second time.
        let earlier_cluster = stored.cluster.take().filter(|_| is_in_doubt);
        *stored = Stored {
            cluster: earlier_cluster.or(Some(self.situation.cluster.into())),
            digest: Some(content.digest()),
            gaps: content.share_of(placement.gaps),
            gpu_ids: content.gpu_ids_by_node(),
            ..Stored::default()
        };
        self.delivery.has_tags_to_add =
            !self.situation.tags.is_empty() && !self.situation.tags_are_in_the_start;
        let was_complete = entry.end.is_some() && !self.delivery.has_tags_to_add;
        let now = self.now;
        let sending = self.sending();
        if !is_in_doubt || sending.first_at > now {
            sending.first_at = now;
        }
        sending.was_complete = was_complete && (sending.was_complete || !is_in_doubt);
        sending.last_at = now;
        sending.is_in_doubt = is_in_doubt;
        self.delivery.stage = Stage::StartSent;
        Some(Request::Start)
    }

    fn start_again(&mut self) -> Option<Request> {
        self.delivery.is_repeat = true;
        self.start()
    }

    fn stop(&mut self, end: Ending) -> Option<Request> {
        self.delivery.stage = Stage::StopSent;
        self.sending().last_at = self.now;
        Some(Request::Stop(end))
    }

    /// When a start that no listing shows is sent again. A message gets no answer, so that is sooner.
    fn time_to_repeat(&mut self, stage: Stage) -> i64 {
        let wait = match stage {
            Stage::StartTaken => LONGEST_DELAY,
            _ => (self.situation.conditions.commit_wait).clamp(SHORTEST_WAIT, LONGEST_DELAY),
        };
        self.sending().last_at + wait
    }

    /// For a run that has ended: when its stop goes to the server's cache.
    fn time_to_stop_unseen(&mut self, stage: Stage) -> Option<i64> {
        let time = self.sending().first_at + self.situation.conditions.commit_wait;
        (self.end().is_some() && stage != Stage::Contested).then_some(time)
    }

    fn watch(&mut self, stage: Stage) -> Option<Request> {
        let until = self.time_to_repeat(stage);
        match self.time_to_stop_unseen(stage).zip(self.end()) {
            Some((time, end)) if time <= self.now => self.stop(end),
            Some((time, _)) => self.settle(stage, Duty::WatchUntil(until.min(time))),
            None => self.settle(stage, Duty::WatchUntil(until)),
        }
    }

    fn hear(&mut self, answer: Answer) -> Option<Request> {
        use {Answer::*, Stage::*};
        let is_in_doubt = self.sending().is_in_doubt;
        let is_replacing = self.delivery.is_replacing();
        match (self.delivery.stage, answer) {
            (ToReplace, Answer::Stored | Published | IdTaken(_)) => Some(Request::LookAfresh),
            (_, TooLarge(_)) if !self.delivery.is_slim => {
                self.delivery.is_slim = true;
                self.delivery.stage = self.stage_if_not_arrived();
                self.delivery.duty = Duty::SendAt(0);
                None
            }
            (_, TooLarge(message)) => self.fail(&Request::Start, &Failure::Refused(message)),
            (StartSent, Answer::Stored | Published) if is_replacing => Some(Request::LookAfresh),
            (StartSent, Answer::Stored) => self.watch(StartTaken),
            (StartSent, Published) => self.watch(StartSent),
            (StartSent, Cached) if is_in_doubt => self.watch(StartTaken),
            (StartSent, Cached) => self.watch(Contested),
            (StartSent, IdTaken(row)) => Some(Request::LookAtHolder(row)),
            (StopSent, Stopped(row)) => self.note_our_stop(row),
            (StopSent, NotStoppable) => match self.end() {
                Some(end) if end.time == self.situation.entry.run.key.start && !is_in_doubt => {
                    // Before 1.4.3 a run must last a second.
                    self.sending().is_in_doubt = true;
                    let time = end.time + 1;
                    Some(Request::Stop(Ending { time, ..end }))
                }
                _ => Some(Request::LookAfresh),
            },
            (StopSent, Published | AlreadyStopped | UnknownJob) => Some(Request::LookAfresh),
            (_, answer) => {
                let failure = Failure::later(format!("the server has answered {answer:?}"));
                self.fail(&Request::Look, &failure)
            }
        }
    }

    fn note_our_stop(&mut self, row: Option<i64>) -> Option<Request> {
        let was_seen = self.delivery.stored.row.is_some();
        let stored = &mut self.delivery.stored;
        stored.stopped_by = StoppedBy::OurRequest;
        stored.conflict = None;
        stored.row = stored.row.or(row);
        if was_seen || self.sending().was_complete {
            return self.finish();
        }
        self.delivery.stage = Stage::StoppedUnseen;
        Some(Request::LookAfresh)
    }

    fn see(&mut self, sighting: &Sighting) -> Option<Request> {
        let Delivery { id, stage, .. } = *self.delivery;
        match (index::best_of(&sighting.records, id), stage) {
            (Some(old), Stage::ToReplace) => self.prepare_replacement(old, sighting),
            (Some(job), _) => self.see_record(job, sighting),
            (None, stage) => self.miss_record(stage, sighting),
        }
    }

    fn miss_record(&mut self, stage: Stage, sighting: &Sighting) -> Option<Request> {
        // A lost ledger or a restored server can leave a resend half done.
        if stage == Stage::ToFind && !sighting.trials.is_empty() {
            let replacement = self.delivery.replacement.get_or_insert_default();
            replacement.is_under_way = true;
        }
        match stage {
            Stage::ToFind if sighting.is_part_of_an_earlier_record => {
                self.delivery.stored.stopped_by = StoppedBy::OneRecordForAll;
                self.finish()
            }
            Stage::Erased => None,
            // The audit looks again.
            Stage::StoppedUnseen | Stage::Delivered => self.finish(),
            _ if sighting.holder_started_with_us => Some(Request::NewId),
            Stage::ToFind | Stage::ToStart | Stage::ToReplace => self.start(),
            Stage::StartSent if sighting.id_is_taken && self.sending().is_in_doubt => {
                self.watch(Stage::Contested)
            }
            Stage::StartSent if sighting.id_is_taken => Some(Request::NewId),
            Stage::StartSent | Stage::StartTaken | Stage::Contested => self.miss_start(stage),
            Stage::StopSent if self.delivery.stored.row.is_none() => self.count_a_miss(),
            Stage::Seen | Stage::StopSent => {
                self.delivery.stage = Stage::ToStart;
                self.start_again()
            }
        }
    }

    fn miss_start(&mut self, stage: Stage) -> Option<Request> {
        let (conditions, sent_at) = (self.situation.conditions, self.sending().last_at);
        let has_no_answer =
            stage == Stage::StartSent && (conditions.way == Way::Rest || self.delivery.tries > 0);
        let is_overdue = self.time_to_repeat(stage) <= self.now || sent_at > self.now;
        let stops_unseen = matches!(self.time_to_stop_unseen(stage), Some(at) if at <= self.now);
        if has_no_answer || self.delivery.is_replacing() {
            self.start_again()
        } else if conditions.committed_through > sent_at + 1 {
            self.count_a_miss()
        } else if is_overdue && !stops_unseen {
            self.start_again()
        } else {
            self.watch(stage)
        }
    }

    /// For a start that is not on the server for certain.
    fn count_a_miss(&mut self) -> Option<Request> {
        self.delivery.stage = Stage::ToStart;
        self.delivery.is_repeat = true;
        self.sending().misses += 1;
        if self.situation.conditions.way == Way::Nats && self.sending().misses >= MOST_MISSES {
            self.delivery.sending = None;
            return self.fail(&Request::Start, &Failure::Refused(NEVER_SHOWS.into()));
        }
        self.start()
    }

    fn note_found(&mut self, job: &ServerJob) {
        let is_news = self.delivery.is_late && self.delivery.stored.cluster.is_none();
        let todays = self.situation.placement.map(|placement| {
            let content = Content::new(&self.situation.entry.run, placement);
            (content.merged(self.delivery).digest(), placement.gaps)
        });
        self.delivery.id = job.job_id;
        let stored = &mut self.delivery.stored;
        stored.cluster = Some(job.cluster.clone());
        stored.row = Some(job.row);
        stored.gpu_ids = job.content.gpu_ids_by_node();
        if let Some((todays_digest, gaps)) = todays {
            stored.gaps = job.content.share_of(gaps);
            // Where it is neither what we sent nor what we would send, the audit is to find that.
            if stored.digest.is_none() || job.content.digest() == todays_digest {
                stored.digest = Some(job.content.digest());
            }
        }
        stored.is_inherited |= is_news;
        if is_news && !job.is_running() {
            stored.stopped_by = StoppedBy::Predecessor;
        }
    }

    fn see_record(&mut self, job: &ServerJob, sighting: &Sighting) -> Option<Request> {
        if self.delivery.stored.row != Some(job.row) {
            self.note_found(job);
        }
        if let Some(trial) = sighting.trials.first() {
            return Some(Request::Delete(Box::new(trial.clone())));
        }
        let end = self.end();
        // Its end may be on its way to us, as after a lost ledger.
        let is_too_early = end.is_none()
            && self.delivery.stored.stopped_by == StoppedBy::Predecessor
            && self.delivery.stage == Stage::ToFind
            && !self.delivery.is_repeat;
        self.delivery.stored.conflict = match comparison::of_ending(job, end, self.delivery) {
            Verdict::Differs(conflict) if !is_too_early => Some(conflict),
            _ => None,
        };
        if let Some(addition) = self.addition(job) {
            return Some(addition);
        }
        self.delivery.has_tags_to_add = false;
        match end {
            None => self.settle(Stage::Seen, Duty::Rest),
            Some(end) if job.is_running() => self.stop_in_turn(end),
            Some(_) => {
                let is_our_stop = self.delivery.stage == Stage::StoppedUnseen
                    || (self.delivery.stage == Stage::StopSent
                        && self.situation.conditions.way == Way::Nats
                        && self.sending().last_at == self.now);
                let stored = &mut self.delivery.stored;
                // The audit takes only such a run as a witness of what the server had before it.
                stored.stopped_by = match stored.stopped_by {
                    StoppedBy::Predecessor => StoppedBy::Predecessor,
                    _ if is_our_stop && stored.conflict.is_none() => StoppedBy::OurRequest,
                    _ => StoppedBy::Unknown,
                };
                self.finish()
            }
        }
    }

    /// A back-fill's stops follow a commit at the pace of its starts, or they would swamp the archiver.
    fn stop_in_turn(&mut self, end: Ending) -> Option<Request> {
        let is_just_listed = matches!(self.delivery.stage, Stage::StartSent | Stage::StartTaken);
        let delay = self.situation.conditions.commit_time.min(LONGEST_DELAY);
        let turn = self.sending().last_at + delay;
        let is_ahead = (self.now + 2..=self.now + delay).contains(&turn);
        if self.delivery.is_late && is_just_listed && is_ahead {
            return self.settle(Stage::Seen, Duty::SendAt(turn));
        }
        self.sending().is_in_doubt = false;
        self.stop(end)
    }

    /// What a record of ours lacks before its stop: first its tags, then its ending.
    fn addition(&mut self, job: &ServerJob) -> Option<Request> {
        let stored = &self.delivery.stored;
        let is_somebody_elses_work = !job.is_running()
            && (stored.stopped_by == StoppedBy::Predecessor || stored.conflict.is_some());
        if is_somebody_elses_work {
            return None;
        }
        let entry = self.situation.entry;
        let mut tags = self.situation.tags.to_vec();
        let passing_tag = record::scheduler_tag(entry);
        let has_passing_tag = self.delivery.is_replacing()
            && job.has_tag(&passing_tag)
            && !tags.contains(&passing_tag);
        // One that somebody has taken off a listed job stays off.
        let is_new = self.delivery.has_tags_to_add || self.delivery.stage == Stage::ToFind;
        tags.retain(|tag| is_new && job.is_signed() && !job.has_tag(tag));
        let addition = if !tags.is_empty() {
            Change::AddTags(tags)
        } else if has_passing_tag {
            Change::RemoveTag(passing_tag)
        } else {
            let (key, value) =
                record::lacking_details(entry, self.delivery, &job.meta_data).pop()?;
            Change::edit(key, value)
        };
        if self.sending().failed_additions >= MOST_FAILED_ADDITIONS {
            self.delivery.stored.gaps.add(Gap::EpilogueRefused);
            return None;
        }
        Some(Request::Change(job.row, addition))
    }

    /// The server gives its highest row to the next job, together with the plots that it has cached
    /// for that row. So a trial job is put above the old record first. It also shows whether the new ids have data.
    fn prepare_replacement(&mut self, old: &ServerJob, sighting: &Sighting) -> Option<Request> {
        let Entry { run, end, .. } = self.situation.entry;
        let replacement = replacement_of(old, &sighting.records, *end, self.delivery);
        let must_ask = !replacement.may_delete && !old.statistics.is_empty();
        self.delivery.replacement = Some(replacement);
        let trial_from = |time| sighting.trials.iter().find(|job| job.start_time == time);
        let Some(trial) = trial_from(run.key.start) else {
            return Some(Request::StartTrial(run.key.start));
        };
        if sighting.records.iter().any(|job| job.row > trial.row) {
            return Some(Request::Delete(Box::new(trial.clone())));
        }
        if !must_ask {
            // The one that is merged goes last, so that the ledger has it when it is gone.
            let double = sighting.records.iter().find(|job| job.row != old.row);
            return Some(Request::Delete(Box::new(double.unwrap_or(old).clone())));
        }
        let stop = end.map_or(run.key.start, |end| end.time);
        Some(match trial_from(stop) {
            None => Request::StartTrial(stop),
            Some(afterwards) => Request::AskForData(DataQuestion {
                rows: [trial.row, afterwards.row],
                seconds: stop - run.key.start,
                metrics: old.statistics.keys().cloned().collect(),
            }),
        })
    }

    fn decide_replacement(&mut self, has_data: bool) -> Option<Request> {
        if has_data {
            self.delivery.replacement.get_or_insert_default().may_delete = true;
        } else {
            self.delivery.stage = Stage::ToFind;
            self.delivery.message = Some(WOULD_LOSE_PLOTS.into());
        }
        Some(Request::Look)
    }

    fn stage_if_not_arrived(&mut self) -> Stage {
        match (self.sending().is_in_doubt, self.delivery.stage) {
            (false, Stage::StartSent) => Stage::ToStart,
            (_, stage) => stage,
        }
    }

    fn fail(&mut self, request: &Request, failure: &Failure) -> Option<Request> {
        let is_an_addition = matches!(request, Request::Change(..));
        self.sending().failed_additions += u32::from(is_an_addition);
        self.delivery.message = Some(failure.to_string());
        let is_unknown_cluster = matches!(failure, Failure::Outage(OutageCause::UnknownCluster, _));
        if *request == Request::Start && is_unknown_cluster {
            self.delivery.stage = Stage::ToStart;
        }
        let tries = self.delivery.tries;
        let delay = match failure {
            Failure::Refused(_) if !is_an_addition => {
                if *request == Request::Start {
                    self.delivery.stage = self.stage_if_not_arrived();
                }
                self.delivery.duty = Duty::Refused;
                return None;
            }
            Failure::Refused(_) | Failure::Later(..) => LONGEST_DELAY.min(1 << tries.min(20)),
            Failure::Outage(..) if tries < FAILURES_IN_AN_OUTAGE => 0,
            // It may be this run that breaks the connection, so it must not take every turn.
            Failure::Outage(..) => 1 << (tries - FAILURES_IN_AN_OUTAGE).min(4),
        };
        self.delivery.tries = tries.saturating_add(1);
        self.delivery.duty = Duty::SendAt(self.now + delay);
        None
    }
}
