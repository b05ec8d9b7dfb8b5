//! Adds the epilogue to records whose stop is stored, since a stop can carry none. It has a connection
//! of its own, so that no start or stop ever waits for it.

use super::{Api, Failure, Lookup, ServerJob, Transport, api::Edit};
use crate::{
    ledger,
    ledger::{Amendment, Entry, LONGEST_DELAY, Ledger},
    model::{Binding, meta},
};

const BATCH: u32 = 256;
const TRIES: u32 = 6;

pub struct Amender<T> {
    api: Api<T>,
}

/// The keys and values that the job lacks.
fn missing(job: &ServerJob, entry: &Entry) -> Vec<(&'static str, String)> {
    let Entry { epilogue, end, .. } = entry;
    let mut wanted: Vec<_> = epilogue
        .details(*end)
        .into_iter()
        .map(|detail| (detail.key, detail.value))
        .collect();
    wanted.retain(|(key, value)| job.meta(key) != Some(value));
    let info = job.meta(meta::SLURM_INFO).unwrap_or_default();
    if !info.ends_with(&epilogue.lines(*end)) {
        wanted.push((meta::SLURM_INFO, format!("{info}{}", epilogue.lines(*end))));
    }
    wanted
}

impl<T: Transport> Amender<T> {
    pub fn new(api: Api<T>) -> Self {
        Self { api }
    }

    /// Does all that is due, or stops at the first failure.
    pub fn pass(&mut self, ledger: &mut Ledger, now: i64) -> ledger::Result<()> {
        loop {
            let due = ledger.due_amendments(now, BATCH)?;
            if due.is_empty() || self.api.dialect().is_err() {
                return Ok(());
            }
            let binding = ledger.binding()?;
            for amendment in due {
                let Some(entry) = ledger.entry(amendment.row)? else {
                    continue;
                };
                match self.amend(&entry, amendment.server_row, &binding) {
                    Ok(()) => ledger.finish_amendment(entry.row)?,
                    Err(failure) => return put_off(ledger, &entry, amendment, &failure, now),
                }
            }
        }
    }

    fn find(
        &mut self,
        entry: &Entry,
        server_row: Option<i64>,
        binding: &Binding,
    ) -> Result<Option<ServerJob>, Failure> {
        match server_row.map(|row| self.api.job(row)) {
            Some(Ok(job)) if job.is(&entry.run, binding, entry.origin) => Ok(Some(job)),
            Some(Err(outage @ Failure::Outage(..))) => Err(outage),
            _ => Lookup::default().find(&mut self.api, &entry.run, binding, entry.origin),
        }
    }

    fn amend(
        &mut self,
        entry: &Entry,
        server_row: Option<i64>,
        binding: &Binding,
    ) -> Result<(), Failure> {
        // The audit sends a lost job again, and then its start has the epilogue.
        let Some(job) = self.find(entry, server_row, binding)? else {
            return Ok(());
        };
        let mut doubt = None;
        for (key, value) in missing(&job, entry) {
            if let Edit::InDoubt(answer) = self.api.edit_metadata(&job, key, &value)? {
                doubt = Some(answer);
            }
        }
        match doubt {
            Some(answer) if !missing(&self.api.job(job.row)?, entry).is_empty() => {
                Err(Failure::later(answer))
            }
            _ => Ok(()),
        }
    }
}

fn put_off(
    ledger: &mut Ledger,
    entry: &Entry,
    amendment: Amendment,
    failure: &Failure,
    now: i64,
) -> ledger::Result<()> {
    let tries = amendment.tries + 1;
    if tries < TRIES {
        return ledger.queue_amendments(
            &[Amendment { tries, ..amendment }],
            now + LONGEST_DELAY.min(1 << (2 * tries)),
        );
    }
    log::warn!(
        "the record of job {} does not tell how it ended: {failure}",
        entry.run.written_id()
    );
    ledger.give_up_amendment(entry.row)
}
