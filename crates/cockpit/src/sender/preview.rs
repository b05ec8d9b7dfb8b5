//! What would change on the server if a run were sent again under today's settings.

use super::parts::Sender;
use crate::{
    Change, Difference, Failure, ServerJob, Start, Tracked, Transport, comparison,
    delivery::StoppedBy,
    index, keys,
    record::{self, Envelope},
};

pub struct Preview {
    /// Empty if there is nothing to replace.
    pub differences: Vec<Difference>,
    /// What adds the script and the arguments to a record that went out without them.
    pub script_edits: Vec<Change>,
    /// The server's, if it has one.
    pub record: Option<ServerJob>,
    /// The server picks the subcluster by it.
    pub first_host: String,
}

impl<T: Transport> Sender<T> {
    /// Changes nothing. It is quickest for runs in the order of their starts.
    pub fn preview(&mut self, entry: &Tracked, now: i64) -> Result<Preview, Failure> {
        let placement = self.placer.place(&mut self.api, entry, now)?;
        let mut records = self.index.records(&mut self.api, &entry.run)?;
        for job in &mut records {
            job.redact(&self.settings.redaction_for_the_ledger());
        }
        let record = index::best_of(&records, entry.delivery.id()).cloned();
        let mut merged = entry.clone();
        merged.redact(&keys::redaction_for_sending(&self.settings));
        if let Some(job) = &record {
            merged.delivery.keep(job, &records, entry.end);
        }
        let envelope = Envelope {
            dialect: self.api.dialect()?,
            cluster: self.api.cluster(),
            source: self.index.binding.source().unwrap_or_default(),
            job_name: &self.settings.job_name,
        };
        let start = Start::new(&merged, &placement, envelope);
        let script_edits = match &record {
            Some(job) if !entry.delivery.is_slim() => record::withheld_text(&merged, job, envelope),
            _ => Vec::new(),
        };
        let is_included = entry.delivery.copy().stopped_by == StoppedBy::OneRecordForAll
            || (!entry.delivery.has_record()
                && self.index.is_included(&mut self.api, &entry.run)?);
        let absent = |words| vec![Difference::new("record", words, entry.state())];
        let mut differences = match &record {
            Some(job) => comparison::differences(job, &start, entry.end, &entry.delivery),
            None if is_included => absent("part of the first run's"),
            None => absent("missing"),
        };
        if records.len() > 1 {
            differences.push(Difference::new("records", records.len(), 1));
        }
        Ok(Preview {
            script_edits,
            differences,
            record,
            first_host: start.content.first_host().into(),
        })
    }
}
