//! Brings several runs up to date together: first all their starts, then all their stops.

use std::collections::BTreeSet;

use super::steps::{Errand, Halt, Record};
use crate::{
    cockpit::{Api, Failure, Lookup, Start, Stop, Transport, placer::Placer, request::Envelope},
    hardware::Placement,
    ledger::{self, Amendment, Entry, Ledger, Sent},
    model::{Binding, Ending},
};

/// What a run needs next. One that an outage has kept from its turn stays where it is.
pub enum Stage {
    ToPrepare,
    ToStart(Placement),
    ToStop(Ending, Record),
    Done,
    Failed(Failure),
}

pub struct Parcel {
    pub entry: Entry,
    pub sent_before: Sent,
    pub stage: Stage,
}

impl Parcel {
    pub fn new(entry: Entry) -> Self {
        Self {
            sent_before: entry.progress.sent,
            entry,
            stage: Stage::ToPrepare,
        }
    }

    fn after_start(&self, record: Record) -> Stage {
        match self.entry.end {
            Some(end) if self.entry.progress.sent < Sent::Stop => Stage::ToStop(end, record),
            _ => Stage::Done,
        }
    }

    fn advance(&mut self, step: Result<Stage, Halt>) -> ledger::Result<()> {
        self.stage = match step {
            Ok(stage) => stage,
            Err(Halt::Server(failure)) => Stage::Failed(failure),
            Err(Halt::Ledger(error)) => return Err(error),
        };
        Ok(())
    }

    fn has_met_an_outage(&self) -> bool {
        matches!(self.stage, Stage::Failed(Failure::Outage(..)))
    }
}

pub struct Wave<'a, T> {
    pub api: &'a mut Api<T>,
    pub placer: &'a mut Placer,
    pub lookup: &'a mut Lookup,
    pub ledger: &'a mut Ledger,
    pub binding: &'a Binding,
    pub envelope: Envelope<'a>,
    pub amendments: &'a mut Vec<Amendment>,
    pub now: i64,
}

impl<T: Transport> Wave<'_, T> {
    /// No two of the runs may have one id. Each entry's progress shows how far it got.
    pub fn deliver(&mut self, parcels: &mut [Parcel]) -> ledger::Result<()> {
        self.look_up_late_runs(parcels);
        for step in [Self::prepare, Self::start, Self::stop] {
            if !parcels.iter().any(Parcel::has_met_an_outage) {
                step(self, parcels)?;
            }
        }
        Ok(())
    }

    fn errand<'e>(&'e mut self, entry: &'e mut Entry) -> Errand<'e, T> {
        Errand {
            api: self.api,
            placer: self.placer,
            lookup: self.lookup,
            ledger: self.ledger,
            entry,
            binding: self.binding,
            envelope: self.envelope,
            amendments: self.amendments,
            now: self.now,
        }
    }

    fn look_up_late_runs(&mut self, parcels: &[Parcel]) {
        let entries = parcels.iter().map(|parcel| &parcel.entry);
        let late = entries.filter(|entry| {
            entry.replacing || (entry.progress.late && entry.progress.sent == Sent::Nothing)
        });
        let starts: BTreeSet<i64> = late.map(|entry| entry.run.key.start).collect();
        if starts.len() > 1 {
            // Each run that lacks its listing asks again, and so gets its own failure.
            let _ = self
                .lookup
                .fetch(self.api, starts, self.binding, parcels[0].entry.origin);
        }
    }

    fn prepare(&mut self, parcels: &mut [Parcel]) -> ledger::Result<()> {
        for parcel in parcels {
            let step = self
                .errand(&mut parcel.entry)
                .prepare()
                .map(|placement| match placement {
                    Some(placement) => Stage::ToStart(placement),
                    None => parcel.after_start(Record::FromBefore),
                });
            parcel.advance(step)?;
            if parcel.has_met_an_outage() {
                break;
            }
        }
        Ok(())
    }

    fn start(&mut self, parcels: &mut [Parcel]) -> ledger::Result<()> {
        let mut chosen =
            Vec::from_iter(parcels.iter_mut().filter_map(|parcel| match &parcel.stage {
                Stage::ToStart(placement) => Some((placement.clone(), parcel)),
                _ => None,
            }));
        if chosen.is_empty() {
            return Ok(());
        }
        let answers = match self.api.dialect() {
            Ok(dialect) => {
                let starts = chosen.iter().map(|(placement, parcel)| {
                    Start::new(&parcel.entry, placement, self.envelope, dialect)
                });
                self.api.start_jobs(&Vec::from_iter(starts))
            }
            Err(failure) => vec![Err(failure)],
        };
        for ((placement, parcel), answer) in chosen.iter_mut().zip(answers) {
            let record = answer.map_err(Halt::Server).and_then(|answer| {
                self.errand(&mut parcel.entry)
                    .finish_start(placement, answer)
            });
            parcel.advance(record.map(|record| parcel.after_start(record)))?;
        }
        Ok(())
    }

    fn stop(&mut self, parcels: &mut [Parcel]) -> ledger::Result<()> {
        let chosen = Vec::from_iter(parcels.iter_mut().filter_map(|parcel| match parcel.stage {
            Stage::ToStop(end, record) => Some((end, record, parcel)),
            _ => None,
        }));
        if chosen.is_empty() {
            return Ok(());
        }
        let answers = match self.api.dialect() {
            Ok(dialect) => {
                let stops = chosen.iter().map(|(end, _, parcel)| {
                    Stop::new(&parcel.entry, *end, self.envelope.cluster, dialect)
                });
                self.api.stop_jobs(&Vec::from_iter(stops))
            }
            Err(failure) => vec![Err(failure)],
        };
        for ((end, record, parcel), answer) in chosen.into_iter().zip(answers) {
            let stopped = answer.map_err(Halt::Server).and_then(|answer| {
                self.errand(&mut parcel.entry)
                    .finish_stop(end, record, answer)
            });
            parcel.advance(stopped.map(|()| Stage::Done))?;
        }
        Ok(())
    }
}
