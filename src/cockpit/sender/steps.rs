//! The requests that bring one run up to date on the server.

use std::mem;

use super::placer::Placer;
use crate::{
    cockpit::{
        Answer, Api, Content, Dialect, Failure, Lookup, ServerJob, Setback, Start, Stop, Transport,
        request::Envelope,
    },
    hardware::Placement,
    ledger::{self, Amendment, Entry, Ledger, Sent, StoppedBy, Stored},
    model::{Binding, Ending, Run, RunKey, Tag, meta},
};

const LISTING_TRIES: u32 = 3;
const ID_TRIES: u32 = 8;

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
enum Record {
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
    /// The entry's progress shows how far it got, also after a failure.
    pub fn run(mut self) -> Result<(), Halt> {
        let mut record = Record::FromBefore;
        if self.entry.replacing || self.entry.progress.sent == Sent::Nothing {
            let placement = self.placer.place(self.api, self.entry, self.now)?;
            if self.entry.replacing {
                self.delete()?;
            }
            if !(self.entry.progress.late && self.adopt(&placement)?) {
                if self.is_part_of_an_earlier_record()? {
                    self.entry.progress.stored.stopped_by = StoppedBy::OneRecordForAll;
                    self.entry.progress.sent = Sent::Stop;
                    return Ok(());
                }
                record = self.start(&placement)?;
            }
            self.entry.progress.sent = Sent::Start;
        }
        if let Some(end) = self.entry.end {
            let server_row = self.stop(end)?;
            self.entry.progress.sent = Sent::Stop;
            let is_ours_to_amend = self.entry.progress.stored.stopped_by != StoppedBy::Predecessor;
            if record == Record::FromBefore && is_ours_to_amend && !self.entry.epilogue.is_empty() {
                self.amendments.push(Amendment {
                    row: self.entry.row,
                    server_row,
                    tries: 0,
                });
            }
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
        self.lookup.forget();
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
        self.lookup.forget();
        let jobs =
            self.lookup
                .find_all(self.api, &self.entry.run, self.binding, self.entry.origin)?;
        self.lookup.forget();
        let tags: Vec<Tag> = jobs.iter().flat_map(ServerJob::tags).cloned().collect();
        if !jobs.is_empty() && tags != self.entry.kept_tags {
            self.entry.kept_tags = tags.clone();
            self.ledger.replace(&[(self.entry.row, tags)], self.now)?;
        }
        for job in jobs {
            match self.api.delete_job(&job)? {
                Answer::Stored | Answer::UnknownJob => {}
                answer => {
                    return Err(
                        Failure::later(format!("a deletion was answered with {answer:?}")).into(),
                    );
                }
            }
        }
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

    fn start(&mut self, placement: &Placement) -> Result<Record, Halt> {
        let envelope = self.envelope;
        for _ in 0..ID_TRIES {
            let entry = &*self.entry;
            let answer = in_its_dialect(self.api, |api, dialect| {
                api.start_job(&Start::new(entry, placement, envelope, dialect))
            })?;
            match answer {
                Answer::Stored => {
                    let digest = Content::new(&entry.run, placement).digest();
                    self.entry.progress.stored = Stored {
                        cluster: Some(envelope.cluster.into()),
                        digest: Some(digest),
                        gaps: placement.gaps,
                        ..Stored::default()
                    };
                    return Ok(Record::JustSent);
                }
                Answer::IdTaken(row) => {
                    let holder = self.api.job(row)?;
                    // The row may have gone to another job since the answer.
                    if holder.job_id != entry.id {
                        break;
                    }
                    if holder.is(&entry.run, self.binding, entry.origin) {
                        self.note_found(&holder, placement);
                        return Ok(Record::FromBefore);
                    }
                    // The job cache lets two sources have one id, so an earlier try of ours may be there too.
if self.entry.progress.tries > 0 { self.lookup.forget(); }
if self.adopt(placement)? { return Ok(Record::FromBefore); }
self.ledger.move_to_spare_id(self.entry)?;
                }
                Answer::TooLarge(message) => {
                    return match self.slim_down(placement) {
                        Some(smaller) => self.start(&smaller),
                        None => Err(Failure::Refused(message).into()),
                    };
                }
                Answer::Cached => return Err(Failure::later("the server's job cache has a job with this id, and shows it only after its next commit").into()),
                answer => return Err(Failure::later(format!("a start was answered with {answer:?}")).into()),
            }
        }
        Err(Failure::later("every id that was tried belongs to another run").into())
    }

    /// Leaves out the script, and the ids of whole nodes, which show the same without. `None` if there is neither.
    fn slim_down(&mut self, placement: &Placement) -> Option<Placement> {
        let run = &mut self.entry.run;
        let had_a_script = run.meta(meta::JOB_SCRIPT).is_some();
        run.meta.retain(|(key, _)| key != meta::JOB_SCRIPT);
        let mut smaller = placement.clone();
        for resource in &mut smaller.resources {
            if self.placer.hardware.is_whole_node(resource) {
                resource.hwthreads.clear();
            }
        }
        (had_a_script || smaller != *placement).then_some(smaller)
    }

    /// It goes where the start went. Returns the job's database row, if the answer has that.
    fn stop(&mut self, end: Ending) -> Result<Option<i64>, Failure> {
        let entry = &*self.entry;
        let cluster = entry
            .progress
            .stored
            .cluster
            .as_deref()
            .unwrap_or(self.api.cluster())
            .to_owned();
        let mut send = |end| {
            in_its_dialect(self.api, |api, dialect| {
                api.stop_job(entry.id, &Stop::new(entry, end, &cluster, dialect))
            })
        };
        let answer = match send(end)? {
            Answer::NotStoppable if end.time == entry.run.key.start => send(Ending {
                time: end.time + 1,
                ..end
            })?,
            answer => answer,
        };
        match answer {
            Answer::Stopped(row) => {
                self.entry.progress.stored.stopped_by = StoppedBy::OurRequest;
                self.entry.progress.stored.conflict = None;
                Ok(row)
            }
            Answer::AlreadyStopped | Answer::NotStoppable => {
                self.compare_ending(end).map(|()| None)
            }
            Answer::UnknownJob => {
                self.lookup.forget();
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

    fn compare_ending(&mut self, end: Ending) -> Result<(), Failure> {
        let mut found = self.find_if_listable()?;
        if found.as_ref().is_none_or(ServerJob::is_running) {
            // That listing was older than the stop.
            self.lookup.forget();
            found = self.find_if_listable()?;
        }
        let stored = &mut self.entry.progress.stored;
        if stored.stopped_by == StoppedBy::OurRequest {
            stored.stopped_by = StoppedBy::Unknown;
        }
        stored.conflict = match found {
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
            log::warn!("job {} is in conflict: {conflict}", self.entry.run.key.job);
        }
        Ok(())
    }
}

/// Sends again if the server turns out to have been upgraded.
fn in_its_dialect<T: Transport>(
    api: &mut Api<T>,
    send: impl Fn(&mut Api<T>, Dialect) -> Result<Answer, Failure>,
) -> Result<Answer, Failure> {
    let dialect = api.dialect()?;
    let message = match send(api, dialect)? {
        Answer::OtherDialect(message) => message,
        answer => return Ok(answer),
    };
    api.forget_dialect();
    match api.dialect()? {
        same if same == dialect => Err(Failure::Refused(message)),
        other => send(api, other),
    }
}
