//! The phases until a listing shows the run's job: `Find`, `Start` and `AwaitListing`.

use ledger::LONGEST_DELAY;

use super::{
    ServerCopy, StoppedBy,
    state::{Additions, Attempts, FindReason, Phase, ReplaceStep, Sent, StartReply, Target, Wait},
    turn::{News, Next, Request, Turn},
};
use crate::{Answer, Content, Failure, OutageCause, Sighting, Way};

/// Then a start that gets no answer is set aside.
const MOST_MISSES: u32 = 4;
/// In seconds, for a message to arrive.
const SHORTEST_WAIT: i64 = 3;
const NEVER_SHOWS: &str = "the server does not list the run that was published by NATS; either it refuses this run, and its log says why, or nats_server_subject is not its subject-job-event";

impl Turn<'_> {
    pub fn in_find(&mut self, reason: FindReason, news: News) -> Next {
        match news {
            News::Due if reason == FindReason::Late => Some(Request::Look),
            News::Due => Some(Request::LookAfresh),
            News::Saw(sighting) => match self.record_in(sighting) {
                Some(job) => self.see_record(job, sighting, Additions::new(true)),
                None => self.find_nothing(sighting),
            },
            News::NewId(id, spares_used) => self.start_under(id, spares_used),
            other => self.fall_back(other),
        }
    }

    fn find_nothing(&mut self, sighting: &Sighting) -> Next {
        // A lost ledger or a restored server can leave a resend half done.
        if !sighting.trials.is_empty() {
            self.delivery.go_to_step(ReplaceStep::Delete);
        }
        if sighting.is_part_of_an_earlier_record {
            self.delivery.copy.stopped_by = StoppedBy::OneRecordForAll;
            return self.finish();
        }
        self.start_afresh(sighting)
    }

    pub fn in_start(&mut self, attempts: Attempts, news: News) -> Next {
        let entry = self.situation.entry;
        let delayed_until = entry.run.key.start + self.situation.conditions.start_delay;
        let is_new = !attempts.is_repeat && entry.end.is_none() && entry.run.key.start <= self.now;
        match news {
            News::Due if is_new && self.now < delayed_until => {
                self.settle(Phase::Start(attempts), Wait::Until(delayed_until))
            }
            News::Due => self.start(attempts, None),
            other => self.fall_back(other),
        }
    }

    pub fn in_await_listing(&mut self, sent: Sent, reply: StartReply, news: News) -> Next {
        match news {
            News::Due => self.look(),
            News::Saw(sighting) => match self.record_in(sighting) {
                Some(job) => self.see_record(job, sighting, Additions::new(sent.lacks_tags)),
                None => self.miss_start(sent, reply, sighting),
            },
            News::NewId(id, spares_used) => self.start_under(id, spares_used),
            News::Answered(Answer::Stored | Answer::Published) if self.delivery.is_replacing() => {
                Some(Request::LookAfresh)
            }
            News::Answered(Answer::Stored) => self.watch(sent, StartReply::Taken),
            News::Answered(Answer::Published) => self.watch(sent, StartReply::None),
            News::Answered(Answer::Cached) if sent.is_in_doubt => {
                self.watch(sent, StartReply::Taken)
            }
            News::Answered(Answer::Cached) => self.watch(sent, StartReply::Contested),
            News::Answered(Answer::IdTaken(row)) => Some(Request::LookAtHolder(row)),
            other => {
                if is_known_not_to_have_arrived(sent, &other) {
                    self.delivery.phase = Phase::Start(sent.attempts);
                }
                self.fall_back(other)
            }
        }
    }

    fn start_under(&mut self, id: i64, spares_used: u32) -> Next {
        self.take_id(id, spares_used);
        self.start(self.delivery.attempts(), None)
    }

    pub fn take_id(&mut self, id: i64, spares_used: u32) {
        self.delivery.id = id;
        self.delivery.spares_used = spares_used;
    }

    /// For a run of which the server has no record, and no start in its cache.
    pub fn start_afresh(&mut self, sighting: &Sighting) -> Next {
        if self.delivery.is_replacing() {
            self.delivery.go_to_step(ReplaceStep::Delete);
        }
        self.delivery.phase = Phase::Find(match self.delivery.is_repeat() {
            true => FindReason::Lost,
            false => FindReason::Late,
        });
        if sighting.holder_started_with_us {
            return Some(Request::NewId);
        }
        self.start(self.delivery.attempts(), None)
    }

    /// `in_doubt` is an earlier start under this id that may have arrived.
    fn start(&mut self, attempts: Attempts, in_doubt: Option<Sent>) -> Next {
        let entry = self.situation.entry;
        let Some(placement) = self.situation.placement else {
            self.delivery.lose_track();
            return None;
        };
        let content = Content::new(&entry.run, placement).merged(self.delivery);
        // Under another name, the server would take it a second time.
        let earlier_cluster = in_doubt.and(self.delivery.copy.cluster.take());
        self.delivery.copy = ServerCopy {
            cluster: earlier_cluster.or(Some(self.situation.cluster.into())),
            digest: Some(content.digest()),
            gaps: content.share_of(placement.gaps),
            gpu_ids: content.gpu_ids_by_node(),
            ..ServerCopy::default()
        };
        let lacks_tags = !self.situation.tags.is_empty() && !self.situation.tags_are_in_the_start;
        let is_complete = entry.end.is_some() && !lacks_tags;
        let sent = Sent {
            attempts,
            first_at: in_doubt.map_or(self.now, |earlier| earlier.first_at.min(self.now)),
            last_at: self.now,
            is_in_doubt: in_doubt.is_some(),
            was_complete: is_complete && in_doubt.is_none_or(|earlier| earlier.was_complete),
            lacks_tags,
        };
        self.delivery.phase = Phase::AwaitListing {
            sent,
            reply: StartReply::None,
        };
        Some(Request::Start)
    }

    /// When a start that no listing shows is sent again. A message gets no answer, so that is sooner.
    fn time_to_repeat(&self, sent: Sent, reply: StartReply) -> i64 {
        let wait = match reply {
            StartReply::Taken => LONGEST_DELAY,
            _ => self
                .situation
                .conditions
                .commit_wait
                .clamp(SHORTEST_WAIT, LONGEST_DELAY),
        };
        sent.last_at + wait
    }

    /// For a run that has ended: when its stop goes to the server's cache, if ever.
    fn time_to_stop_unlisted(&self, sent: Sent, reply: StartReply) -> Option<i64> {
        let conditions = self.situation.conditions;
        let may_stop =
            conditions.may_stop_unlisted && self.end().is_some() && reply != StartReply::Contested;
        may_stop.then_some(sent.first_at + conditions.commit_wait)
    }

    fn watch(&mut self, sent: Sent, reply: StartReply) -> Next {
        let time_to_stop = self.time_to_stop_unlisted(sent, reply).unwrap_or(i64::MAX);
        if let Some(end) = self.end()
            && time_to_stop <= self.now
        {
            return self.stop(Target::Unlisted(sent), end);
        }
        let until = self.time_to_repeat(sent, reply).min(time_to_stop);
        self.settle(Phase::AwaitListing { sent, reply }, Wait::Commit { until })
    }

    fn miss_start(&mut self, sent: Sent, reply: StartReply, sighting: &Sighting) -> Next {
        let conditions = self.situation.conditions;
        let is_refused_by_a_holder = reply == StartReply::None && sighting.id_is_taken;
        if sighting.holder_started_with_us || (is_refused_by_a_holder && !sent.is_in_doubt) {
            return Some(Request::NewId);
        }
        if is_refused_by_a_holder {
            return self.watch(sent, StartReply::Contested);
        }
        let expects_an_answer = conditions.way == Way::Rest || self.delivery.failures() > 0;
        let has_no_answer = reply == StartReply::None && expects_an_answer;
        let is_overdue = self.time_to_repeat(sent, reply) <= self.now || sent.last_at > self.now;
        let stops_unlisted = self
            .time_to_stop_unlisted(sent, reply)
            .is_some_and(|time| time <= self.now);
        let in_doubt = (reply != StartReply::Contested).then_some(sent);
        if has_no_answer || self.delivery.is_replacing() {
            self.start(sent.attempts.repeated(), in_doubt)
        } else if conditions.committed_through > sent.last_at + 1 {
            self.count_a_miss(sent)
        } else if is_overdue && !stops_unlisted {
            self.start(sent.attempts.repeated(), in_doubt)
        } else {
            self.watch(sent, reply)
        }
    }

    /// For a start that is not on the server for certain.
    pub fn count_a_miss(&mut self, sent: Sent) -> Next {
        let misses = sent.attempts.misses + 1;
        if self.situation.conditions.way == Way::Nats && misses >= MOST_MISSES {
            return self.settle(
                Phase::Start(Attempts::REPEAT),
                Wait::Refused(NEVER_SHOWS.into()),
            );
        }
        self.start(
            Attempts {
                is_repeat: true,
                misses,
            },
            None,
        )
    }
}

fn is_known_not_to_have_arrived(sent: Sent, news: &News) -> bool {
    match news {
        News::Failed(Request::Start, Failure::Outage(OutageCause::UnknownCluster, _)) => true,
        News::Failed(Request::Start, Failure::Refused(_)) | News::Answered(Answer::TooLarge(_)) => {
            !sent.is_in_doubt
        }
        _ => false,
    }
}
