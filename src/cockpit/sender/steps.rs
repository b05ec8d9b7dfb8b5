//! The requests that bring one run up to date on the server.

use std::mem;

use crate::{
    cockpit::{
        Answer, Api, Content, Dialect, Failure, Lookup, ServerJob, Setback, Start, Stop, Transport,
        Way,
        placer::{self, Placer},
        request::{self, Envelope},
    },
    hardware::Placement,
    ledger::{self, Amendment, Entry, Ledger, Sent, StoppedBy, Stored},
    model::{Binding, Ending, Run, RunKey, Tag, meta},
};

const LISTING_TRIES: u32 = 3;
const ID_TRIES: u32 = 8;
const IN_THE_CACHE: &str =
    "the server's job cache has a job with this id, and shows it only after its next commit";

/// Why a run was not brought up to date.
pub enum Halt {
    Server(Failure),
    Ledger(ledger::Error),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Server(failure)
    }
}

impl From<ledger::Error> for Halt {
    fn from(error: ledger::Error) -> Self {
        Self::Ledger(error)
    }
}

/// The record that the server has of a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Record {
    JustSent,
    FromBefore,
}

pub struct Errand<'a, T> {
    pub api: &'a mut Api<T>,
    pub placer: &'a mut Placer,
    pub lookup: &'a mut Lookup,
    pub ledger: &'a mut Ledger,
    pub entry: &'a mut Entry,
    pub binding: &'a Binding,
    pub envelope: Envelope<'a>,
    /// Gets the run if the server's record lacks its epilogue.
    pub amendments: &'a mut Vec<Amendment>,
    pub now: i64,
}

impl<T: Transport> Errand<'_, T> {
    /// Does all that comes before a start. Returns the placement if a start is to be sent.
    pub fn prepare(&mut self) -> Result<Option<Placement>, Halt> {
        if !self.entry.replacing && self.entry.progress.sent > Sent::Nothing {
            return Ok(None);
        }
        let placement = self.placer.place(self.api, self.entry, self.now)?;
        if self.entry.replacing {
            self.delete()?;
        }
        if self.entry.progress.late && self.adopt(&placement)? {
            self.entry.progress.sent = Sent::Start;
            return Ok(None);
        }
        if self.is_part_of_an_earlier_record()? {
            self.entry.progress.stored.stopped_by = StoppedBy::OneRecordForAll;
            self.entry.progress.sent = Sent::Stop;
            return Ok(None);
        }
        Ok(Some(placement))
    }

    /// Goes on from the answer to the first start.
    pub fn finish_start(&mut self, placement: &Placement, answer: Answer) -> Result<Record, Halt> {
        let record = self.start(placement, Some(answer))?;
        self.entry.progress.sent = Sent::Start;
        Ok(record)
    }

    /// Goes on from the answer to the first stop.
    pub fn finish_stop(&mut self, end: Ending, record: Record, answer: Answer) -> Result<(), Halt> {
        let server_row = self.stop(end, answer)?;
        self.entry.progress.sent = Sent::Stop;
        let is_ours_to_amend = self.entry.progress.stored.stopped_by != StoppedBy::Predecessor;
        if record == Record::FromBefore && is_ours_to_amend {
            self.amendments.push(Amendment {
                row: self.entry.row,
                server_row,
                tries: 0,
            });
        }
        Ok(())
    }

    fn find(&mut self) -> Result<Option<ServerJob>, Failure> {
        self.lookup
            .find(self.api, &self.entry.run, self.binding, self.entry.origin)
    }

    /// One unreadable archive entry fails a listing for good. That must not hold a run for ever.
    fn find_if_listable(&mut self) -> Result<Option<ServerJob>, Failure> {
        for _ in 0..LISTING_TRIES {
            match self.find() {
                Err(Failure::Later(Setback::Unexplained, message) | Failure::Refused(message)) => {
                    if self.entry.progress.tries < LISTING_TRIES {
                        return Err(Failure::later(message));
                    }
                }
                found => return found,
            }
        }
        Ok(None)
    }

    /// cc-slurm-adapter keeps a requeued job running from its first start to its last end.
    fn is_part_of_an_earlier_record(&mut self) -> Result<bool, Failure> {
        let Entry {
            run,
            origin,
            end,
            progress,
            ..
        } = &*self.entry;
        let (Some(start), Some(_), true) = (run.first_start, end, progress.late) else {
            return Ok(false);
        };
        let first = Run {
            key: RunKey {
                start,
                ..run.key.clone()
            },
            user: run.user.clone(),
            ..Run::default()
        };
        match self.lookup.find(self.api, &first, self.binding, *origin) {
            Ok(found) => Ok(found.is_some_and(|job| {
                job.meta(meta::SCHEDULER).is_none() && job.includes(run.key.start)
            })),
            Err(Failure::Later(..)) if progress.tries >= LISTING_TRIES => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    /// The ledger has the tags before the job goes, and the run stays due until it is back.
    fn delete(&mut self) -> Result<(), Halt> {
        let jobs =
            self.lookup
                .find_all(self.api, &self.entry.run, self.binding, self.entry.origin)?;
        let tags: Vec<Tag> = jobs.iter().flat_map(ServerJob::tags).cloned().collect();
        if !jobs.is_empty() && tags != self.entry.kept_tags {
            self.entry.kept_tags = tags.clone();
            self.ledger.replace(&[(self.entry.row, tags)], self.now)?;
        }
        for job in &jobs {
            match self.api.delete_job(job)? {
                Answer::Stored | Answer::UnknownJob => {}
                answer => {
                    return Err(
                        Failure::later(format!("a deletion was answered with {answer:?}")).into(),
                    );
                }
            }
        }
        self.lookup.note_deleted(&self.entry.run, &jobs);
        Ok(self.ledger.note_deleted(self.entry)?)
    }

    /// Whether the server has the run already, from another bridge or from a ledger that is gone.
    /// If it cannot be asked, the ids still catch a duplicate.
    fn adopt(&mut self, placement: &Placement) -> Result<bool, Halt> {
        let Some(job) = self.find_if_listable()? else {
            return Ok(false);
        };
        let is_free = self.ledger.adopt_id(self.entry, job.job_id)?;
        if is_free {
            self.complete_tags(&job)?;
            self.note_found(&job, placement);
        }
        Ok(is_free)
    }

    fn note_found(&mut self, job: &ServerJob, placement: &Placement) {
        let progress = &mut self.entry.progress;
        let is_news = progress.late && progress.stored.cluster.is_none();
        let before = mem::take(&mut progress.stored);
        let digest = job.content.digest();
        let is_todays = digest == Content::new(&self.entry.run, placement).digest();
        let stored = &mut progress.stored;
        stored.cluster = Some(job.cluster.clone());
        // Where it is neither what we sent nor what we would send, the audit is to find that.
        stored.digest = if is_todays {
            Some(digest)
        } else {
            before.digest.or(Some(digest))
        };
        stored.gaps = job.content.share_of(placement.gaps);
        stored.gpu_ids = job.content.gpu_ids_by_node();
        if job.is_running() {
            return;
        }
        if is_news || before.stopped_by == StoppedBy::Predecessor {
            stored.stopped_by = StoppedBy::Predecessor;
        }
        if !is_news && self.entry.end.is_none() {
            stored.conflict = Some(format!(
                "the server has it as {}, but it is running",
                job.describe_ending()
            ));
        }
    }

    /// A server in NATS mode attaches no tags.
    fn complete_tags(&mut self, job: &ServerJob) -> Result<(), Failure> {
        let mut tags = request::tags(self.entry, Dialect::From15, false);
        tags.retain(|tag| {
            !job.tags()
                .iter()
                .any(|has| (&has.kind, &has.name) == (&tag.kind, &tag.name))
        });
        if tags.is_empty() || job.meta(meta::SOURCE).is_none() || self.api.way()? == Way::Rest {
            return Ok(());
        }
        self.api.add_tags(job, &tags)
    }

    fn send_start(&mut self, placement: &Placement) -> Result<Answer, Failure> {
        let start = Start::new(self.entry, placement, self.envelope, self.api.dialect()?);
        self.api.start_jobs(&[start]).swap_remove(0)
    }

    fn send_stop(&mut self, end: Ending) -> Result<Answer, Failure> {
        let stop = Stop::new(self.entry, end, self.envelope.cluster, self.api.dialect()?);
        self.api.stop_jobs(&[stop]).swap_remove(0)
    }

    /// Sends again if the server may have been upgraded.
    fn in_its_dialect(
        &mut self,
        answer: Answer,
        send: impl FnOnce(&mut Self) -> Result<Answer, Failure>,
    ) -> Result<Answer, Failure> {
        let Answer::OtherDialect(_) = answer else {
            return Ok(answer);
        };
        self.api.forget_dialect();
        match send(self)? {
            Answer::OtherDialect(message) => Err(Failure::Refused(message)),
            answer => Ok(answer),
        }
    }

    fn start(
        &mut self,
        placement: &Placement,
        mut first_answer: Option<Answer>,
    ) -> Result<Record, Halt> {
        let content = Content::new(&self.entry.run, placement);
        let digest = content.digest();
        for _ in 0..ID_TRIES {
            let answer = match first_answer.take() {
                Some(answer) => answer,
                None => self.send_start(placement)?,
            };
            let holder = match self.in_its_dialect(answer, |errand| errand.send_start(placement))? {
                Answer::Stored => {
                    self.entry.progress.stored = Stored {
                        cluster: Some(self.envelope.cluster.into()),
                        digest: Some(digest),
                        gaps: placement.gaps,
                        gpu_ids: content.gpu_ids_by_node(),
                        ..Stored::default()
                    };
                    return Ok(Record::JustSent);
                }
                Answer::IdTaken(row) => self.api.job(row)?,
                Answer::Listed(job) => {
                    if job.is(&self.entry.run, self.binding, self.entry.origin)
                        && job.meta(meta::SOURCE).is_some()
                    {
                        // An event may have made the record while the topology could not be had. The audit is to find that.
                        self.entry.progress.stored.digest = Some(digest);
                        self.entry.progress.stored.cluster = Some(job.cluster.clone());
                    }
                    *job
                }
                Answer::TooLarge(message) => {
                    return match placer::slim_down(
                        &mut self.entry.run,
                        placement,
                        &self.placer.hardware,
                    ) {
                        Some(smaller) => self.start(&smaller, None),
                        None => Err(Failure::Refused(message).into()),
                    };
                }
                Answer::Cached => return Err(Failure::later(IN_THE_CACHE).into()),
                answer => {
                    return Err(
                        Failure::later(format!("a start was answered with {answer:?}")).into(),
                    );
                }
            };
            // The row may have gone to another job since the answer.
            if holder.job_id != self.entry.id {
                break;
            }
            if self.has_record_despite(&holder, placement)? {
                return Ok(Record::FromBefore);
            }
            self.ledger.move_to_spare_id(self.entry)?;
        }
        Err(Failure::later("every id that was tried belongs to another run").into())
    }

    /// Whether the job that holds our id, or one under another id, is the record of this run.
    fn has_record_despite(
        &mut self,
        holder: &ServerJob,
        placement: &Placement,
    ) -> Result<bool, Halt> {
        if holder.is(&self.entry.run, self.binding, self.entry.origin) {
            self.complete_tags(holder)?;
            self.note_found(holder, placement);
            return Ok(true);
        }
        // The job cache lets two sources have one id, so an earlier try of ours may be there too.
        if self.entry.progress.tries > 0 {
            self.lookup.forget_start(self.entry.run.key.start);
        }
        self.adopt(placement)
    }

    /// Returns the job's database row, if that is known.
    fn stop(&mut self, end: Ending, first_answer: Answer) -> Result<Option<i64>, Failure> {
        let answer = match self.in_its_dialect(first_answer, |errand| errand.send_stop(end))? {
            Answer::NotStoppable if end.time == self.entry.run.key.start => {
                self.send_stop(Ending {
                    time: end.time + 1,
                    ..end
                })?
            }
            answer => answer,
        };
        match answer {
            Answer::Stopped(row) => {
                self.entry.progress.stored.stopped_by = StoppedBy::OurRequest;
                self.entry.progress.stored.conflict = None;
                Ok(row)
            }
            Answer::AlreadyStopped | Answer::NotStoppable => self.compare_ending(end),
            Answer::UnknownJob => {
                self.lookup.forget_start(self.entry.run.key.start);
                self.entry.progress.sent = Sent::Nothing;
                self.entry.progress.late = true;
                Err(Failure::later(
                    "the server does not have the job whose start it took",
                ))
            }
            answer => Err(Failure::later(format!(
                "a stop was answered with {answer:?}"
            ))),
        }
    }

    fn compare_ending(&mut self, end: Ending) -> Result<Option<i64>, Failure> {
        let mut found = self.find_if_listable()?;
        if found.as_ref().is_none_or(ServerJob::is_running) {
            // That listing was older than the stop.
            self.lookup.forget_start(self.entry.run.key.start);
            found = self.find_if_listable()?;
        }
        let stored = &mut self.entry.progress.stored;
        if stored.stopped_by == StoppedBy::OurRequest {
            stored.stopped_by = StoppedBy::Unknown;
        }
        stored.conflict = match &found {
            Some(job) if job.is_running() => {
                return Err(Failure::later(
                    "the server calls the job stopped, and lists it as running",
                ));
            }
            Some(job) => job.conflict_with(end, stored.stopped_by),
            // The audit looks again.
            None => None,
        };
        if let Some(conflict) = &stored.conflict {
            log::warn!(
                "job {} is in conflict: {conflict}",
                self.entry.run.written_id()
            );
        }
        Ok(found.map(|job| job.row))
    }
}
