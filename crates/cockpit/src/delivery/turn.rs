//! One piece of news and its effect on one delivery: what all phases share.

use std::mem;

use base::model::{Ending, Tag};
use ledger::{Entry, LONGEST_DELAY};
use strum::IntoStaticStr;

use super::{
    Delivery,
    state::{Phase, ReplaceStep, Resend, Wait},
};
use crate::{
    Answer, Change, Failure, ServerJob, Sighting, Way, api::DataQuestion, hardware::Placement,
    index,
};

/// This many failures in a row are the server's, not those of single runs.
pub const FAILURES_IN_AN_OUTAGE: u32 = 5;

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

#[derive(Clone, Debug, PartialEq, IntoStaticStr)]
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
    /// Other consumers hear each start that the server gets.
    pub starts_are_overheard: bool,
    /// Seconds after which a start that no listing shows is overdue.
    pub commit_wait: i64,
    /// The site has chosen that a stop then goes out all the same.
    pub may_stop_unlisted: bool,
    /// The server has committed a start that was sent at this time.
    pub committed_through: i64,
    /// The longest that a commit has lately taken.
    pub commit_time: i64,
    /// Seconds for which a new run's start waits, so that it can carry the ending too.
    pub start_delay: i64,
}

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub entry: &'a Entry,
    /// What a start would have. `None` for a run that is past its start.
    pub placement: Option<&'a Placement>,
    /// Those that the record is to have, and whether a start has them all.
    pub tags: &'a [Tag],
    pub tags_are_in_the_start: bool,
    pub cluster: &'a str,
    pub conditions: Conditions,
}

/// The next request, if the run goes on in this pass.
pub(super) type Next = Option<Request>;

pub(super) struct Turn<'a> {
    pub delivery: &'a mut Delivery,
    pub situation: Situation<'a>,
    pub now: i64,
}

impl Delivery {
    pub(crate) fn take(&mut self, news: News, situation: Situation) -> Next {
        // Until it settles, so that a crash leaves it due.
        if self.failures() == 0 {
            self.wait = Wait::Now;
        }
        let phase = self.phase;
        let mut turn = Turn {
            delivery: self,
            situation,
            now: situation.conditions.now,
        };
        match phase {
            Phase::Find(reason) => turn.in_find(reason, news),
            Phase::Start(attempts) => turn.in_start(attempts, news),
            Phase::AwaitListing { sent, reply } => turn.in_await_listing(sent, reply, news),
            Phase::Open(additions) => turn.in_open(additions, news),
            Phase::Stopping(stopping) => turn.in_stopping(stopping, news),
            Phase::Amend(additions) => turn.in_amend(additions, news),
            Phase::Done => turn.in_done(news),
            Phase::Replace => turn.in_replace(news),
            Phase::Erased => turn.settle(Phase::Erased, Wait::Idle),
        }
    }
}

impl Turn<'_> {
    /// The ledger's, unless a deleted record knew better.
    pub fn end(&self) -> Option<Ending> {
        self.delivery.ending(self.situation.entry.end)
    }

    pub fn record_in<'s>(&self, sighting: &'s Sighting) -> Option<&'s ServerJob> {
        index::best_of(&sighting.records, self.delivery.id)
    }

    /// After a failure, and during a resend, an earlier listing may be out of date.
    pub fn look(&self) -> Next {
        if self.delivery.failures() == 0 && !self.delivery.is_replacing() {
            Some(Request::Look)
        } else {
            Some(Request::LookAfresh)
        }
    }

    pub fn settle(&mut self, phase: Phase, wait: Wait) -> Next {
        if wait == Wait::Idle {
            self.delivery.resend = match mem::take(&mut self.delivery.resend) {
                Resend::Running {
                    step: ReplaceStep::GiveUp,
                    kept,
                } => Resend::KeptForPlots(kept),
                Resend::Running { kept, .. } => Resend::Replaced(kept),
                at_rest => at_rest,
            };
        }
        self.delivery.phase = phase;
        self.delivery.wait = wait;
        None
    }

    pub fn finish(&mut self) -> Next {
        self.settle(Phase::Done, Wait::Idle)
    }

    /// For news to which a phase has no answer of its own.
    pub fn fall_back(&mut self, news: News) -> Next {
        let failure = match news {
            News::Failed(_, failure) => failure,
            News::Answered(Answer::TooLarge(_)) if !self.delivery.is_slim => {
                self.delivery.is_slim = true;
                self.delivery.wait = Wait::Now;
                return None;
            }
            News::Answered(Answer::TooLarge(message)) => Failure::Refused(message),
            News::Answered(answer) => Failure::later(format!("the server has answered {answer:?}")),
            News::Due | News::Saw(_) | News::NewId(..) | News::HasData(_) => {
                Failure::later("the server has sent an unexpected answer")
            }
        };
        if let Failure::Refused(cause) = failure {
            self.delivery.wait = Wait::Refused(cause);
            return None;
        }
        self.put_off(&failure)
    }

    pub fn put_off(&mut self, failure: &Failure) -> Next {
        let tries = self.delivery.failures();
        let delay = match failure {
            Failure::Refused(_) | Failure::Later(..) => LONGEST_DELAY.min(1 << tries.min(20)),
            Failure::Outage(..) if tries < FAILURES_IN_AN_OUTAGE => 0,
            // It may be this run that breaks the connection, so it must not take every turn.
            Failure::Outage(..) => 1 << (tries - FAILURES_IN_AN_OUTAGE).min(4),
        };
        self.delivery.wait = Wait::Retry {
            at: self.now + delay,
            tries: tries.saturating_add(1),
            cause: failure.to_string(),
        };
        None
    }
}
