//! Our records on the server, also those whose runs the ledger has pruned.

use std::{thread, time::Duration};

use base::{
    exit::{Abort, Exit, Result},
    model::{Binding, Origin, Source},
    sys::{text::counted, time},
};
use cockpit::{Api, Claim, Connection, Delivery, Failure, ServerJob, Span, Tracked, Walk};
use ledger::Ledger;

use super::site::Site;

/// ClusterCockpit takes 0 for no limit, and its times have 32 bits in the browser.
const ALL_STARTS: std::ops::RangeInclusive<i64> = 1..=u32::MAX as i64;
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

pub const ONLY_THE_LEDGER: &str =
    "This covers only the ledger, because read_only is on or no server is configured.";

pub struct Record {
    pub job: ServerJob,
    /// The ledger's, or else made from the record, so that the usual filters apply.
    pub entry: Tracked,
}

pub struct OurRecords {
    pub api: Api<Connection>,
    binding: Binding,
    origin: Origin,
    commit_wait: i64,
    /// The highest row that any visited job has, whoever has sent it.
    pub highest_row: i64,
    /// What could not be done, each as a sentence with its remedy.
    pub omissions: Vec<String>,
}

pub fn unavailable(failure: Failure) -> Abort {
    service::Error::from(failure).into()
}

impl OurRecords {
    /// `None` if no server is configured, or if this is a trial that must not change it.
    pub fn connect(site: &Site, ledger: &Ledger) -> Result<Option<Self>> {
        let settings = &site.settings;
        let Some(server) = settings.server().filter(|_| !settings.is_read_only) else {
            return Ok(None);
        };
        let mut binding = ledger.binding()?;
        if binding.source().is_none() {
            binding.rename(Source::Told(site.scheduler.source()?), time::now());
        }
        binding.follow(settings.origin, Some(&server.cluster), time::now());
        let mut api = Api::connect(&server);
        api.dialect().map_err(unavailable)?;
        Ok(Some(Self {
            api,
            binding,
            origin: settings.origin,
            commit_wait: settings.commit_wait().as_secs() as i64,
            highest_row: 0,
            omissions: Vec::new(),
        }))
    }

    fn recognise(&self, ledger: &Ledger, job: ServerJob) -> Result<Option<Record>> {
        let (key, is_signed) = match job.claim(&self.binding, self.origin) {
            Claim::Ours(key) | Claim::Trial(key) => (key, true),
            Claim::Unsigned(key) => (key, false),
            Claim::Foreign => return Ok(None),
        };
        let outline = match ledger.outline_of::<Delivery>(&key)? {
            Some(outline) => Some(outline),
            None => ledger
                .find(job.job_id, job.start_time)?
                .filter(|run| run.key.job == key.job),
        };
        let entry: Option<Tracked> = match outline {
            Some(outline) => ledger.tracked(outline.row)?,
            None => None,
        };
        let is_ours = match &entry {
            _ if is_signed => true,
            Some(entry) if entry.delivery.is_erased() => true,
            Some(entry) => job.is(&entry.run, &self.binding, self.origin),
            None => ledger.has_pruned(&key)?,
        };
        let entry = entry.unwrap_or_else(|| job.to_tracked(key, self.origin));
        Ok(is_ours.then_some(Record { job, entry }))
    }

    /// Visits them under every name that the cluster has had.
    pub fn each(
        &mut self,
        ledger: &Ledger,
        mut visit: impl FnMut(&mut Api<Connection>, Record) -> Result<()>,
    ) -> Result<()> {
        let clusters = Vec::from_iter(self.binding.clusters().into_iter().map(str::to_owned));
        for cluster in clusters {
            let mut walk = Walk::new(&cluster, ALL_STARTS);
            while let Some(jobs) = walk.next_page(&mut self.api).map_err(unavailable)? {
                for job in jobs {
                    self.highest_row = self.highest_row.max(job.row);
                    if let Some(record) = self.recognise(ledger, job)? {
                        visit(&mut self.api, record)?;
                    }
                }
            }
            if walk.unreadable() > 0 {
                let jobs = counted(walk.unreadable(), "job");
                self.omissions.push(format!("the server cannot list at least {jobs} of the cluster {cluster}, because their files are missing from its archive; its log names them"));
            }
        }
        Ok(())
    }

    fn is_listed(&mut self, entry: &Tracked) -> Result<bool> {
        let start = entry.run.key.start;
        let stored_in = entry.delivery.copy().cluster.as_deref();
        let span = Span::new(stored_in.unwrap_or(self.api.cluster()), start, start);
        let listing = self.api.whole_jobs_in(&[span]).swap_remove(0);
        let jobs = listing.map_err(unavailable)?;
        Ok(jobs.iter().any(|job| job.job_id == entry.delivery.id()))
    }

    /// A start is in the server's cache until its next commit, and no request can change it there.
    pub fn wait_until_listed(&mut self, entries: &[Tracked]) -> Result<()> {
        let mut has_said_so = false;
        let mut missing = 0;
        for entry in entries {
            let Some(sent_at) = entry.delivery.unlisted_since() else {
                continue;
            };
            let deadline = sent_at.min(time::now()) + self.commit_wait;
            while !self.is_listed(entry)? {
                if time::now() >= deadline {
                    missing += usize::from(entry.delivery.has_record());
                    break;
                }
                if !has_said_so {
                    let longest = time::length(self.commit_wait);
                    log::info!(
                        "waiting for ClusterCockpit to list the latest runs (up to {longest})"
                    );
                    has_said_so = true;
                }
                thread::sleep(BETWEEN_LOOKS);
            }
        }
        if missing > 0 {
            let runs = counted(missing, "run");
            self.omissions.push(format!("the server has taken {runs} that it does not list yet; run this command again after its next commit"));
        }
        Ok(())
    }
}

/// A failure of one record is noted, so that it blocks no other. An outage ends the command.
pub fn note_failure(
    result: std::result::Result<(), Failure>,
    record: &Record,
    failures: &mut Vec<String>,
) -> Result<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(outage @ Failure::Outage(..)) => Err(unavailable(outage)),
        Err(failure) => {
            let (id, directory) = (
                record.entry.run.written_id(),
                record.job.archive_directory(),
            );
            failures.push(format!("the record of job {id} was not changed, and neither was {directory} in the server's archive: {failure}; run this command again"));
            Ok(false)
        }
    }
}

pub fn verdict(omissions: &[String]) -> Result<()> {
    const SHOWN: usize = 10;
    for omission in omissions.iter().take(SHOWN) {
        log::error!("{omission}");
    }
    if omissions.is_empty() {
        return Ok(());
    }
    let errors = counted(omissions.len(), "error");
    Err(Exit::Unhealthy.saying(format!("the command could not finish, because of {errors}")))
}
