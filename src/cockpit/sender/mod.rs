//! The courier makes ClusterCockpit agree with the ledger. It reads no clock and never sleeps.

#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;

use crate::{
    cockpit::{Answer, Api, Dialect, Failure, ServerJob, Start, Stop, Transport},
    hardware::{Hardware, topology::Topology},
    ledger::{Entry, LONGEST_DELAY, Ledger, Progress, Sent},
    model::Ending,
};

const BATCH: u32 = 256;
/// This many failures in a row are the server's, not those of single runs.
const FAILURES_IN_AN_OUTAGE: u32 = 5;
const TOPOLOGY_LIFE: i64 = 600;
const TOPOLOGY_LIFE_IF_LACKING: i64 = 5;

/// What one pass over the due runs came to.
#[derive(Debug, PartialEq, Eq)]
pub enum Pass {
    Idle,
    /// The number of runs that are now up to date on the server.
    Delivered(usize),
    /// The server does not answer at all, or not to this token.
    Unreachable(String),
    /// It does, but a request has failed in a way that the next may too.
    Interrupted {
        delivered: usize,
        message: String,
    },
}

pub struct Courier<T> {
    pub api: Api<T>,
    pub hardware: Hardware,
    tag_runs: bool,
    has_own_topology: bool,
    topology_fetched_at: Option<i64>,
    /// The server's jobs with one start time. Late runs come in order, many to a second.
    looked_up: Option<(i64, Vec<ServerJob>)>,
}

/// The pause after `failures` outages in a row. Jitter keeps a site's schedds out of step.
pub fn backoff(failures: u32) -> Duration {
    let longest = Duration::from_millis(250 << failures.min(6));
    longest.mul_f64(0.5 + fastrand::f64() / 2.0)
}

fn progress_after(entry: &Entry, failure: Option<&Failure>, now: i64) -> Progress {
    let (Progress { sent, tries, .. }, job) = (entry.progress.clone(), &entry.run.key.job);
    let message = failure.map(Failure::to_string);
    let delay = match failure {
        None => {
            return Progress {
                sent,
                ..Progress::default()
            };
        }
        Some(Failure::Refused(message)) => {
            log::warn!("the server refuses job {job}, which is set aside: {message}");
            return Progress {
                sent,
                refused: true,
                message: Some(message.clone()),
                ..Progress::default()
            };
        }
        Some(Failure::Later(message)) => {
            if tries == 0 {
                log::warn!("job {job} is sent again later: {message}");
            }
            LONGEST_DELAY.min(1 << tries.min(20))
        }
        // It may be this run that breaks the connection, so it must not take every turn.
        Some(Failure::Outage(_)) => tries
            .checked_sub(FAILURES_IN_AN_OUTAGE)
            .map_or(0, |more| 1 << more.min(4)),
    };
    Progress {
        sent,
        tries: tries.saturating_add(1),
        not_before: now + delay,
        refused: false,
        message,
    }
}

impl<T: Transport> Courier<T> {
    pub fn new(api: Api<T>, hardware: Hardware, tag_runs: bool) -> Self {
        let has_own_topology = hardware.topology.is_some();
        Self {
            api,
            hardware,
            tag_runs,
            has_own_topology,
            topology_fetched_at: None,
            looked_up: None,
        }
    }

    /// For a dry run, whose server knows nothing.
    pub fn without_the_servers_topology(self) -> Self {
        Self {
            has_own_topology: true,
            ..self
        }
    }

    /// Sends a batch, for as long as `go_on` allows. A crash at any point only repeats requests.
    pub fn pass(
        &mut self,
        ledger: &mut Ledger,
        now: i64,
        go_on: impl Fn() -> bool,
    ) -> Result<Pass> {
        let due = ledger.due(now, BATCH)?;
        self.hardware.reload_map();
        if due.is_empty() {
            self.looked_up = None;
            return Ok(Pass::Idle);
        }
        // The probe shows that the server answers at all, before any run is blamed for a failure.
        if let Err(failure) = self.api.dialect() {
            return Ok(Pass::Unreachable(failure.to_string()));
        }
        let (mut changes, mut delivered, mut failures, mut outage) = (Vec::new(), 0, 0, None);
        for mut entry in due {
            let sent_before = entry.progress.sent;
            let failure = self
                .deliver(ledger, &mut entry, now)
                .err()
                .map(anyhow::Error::downcast)
                .transpose()?;
            if entry.progress.sent > sent_before && matches!(failure, Some(Failure::Outage(_))) {
                entry.progress.tries = 0;
            }
            changes.push((entry.row, progress_after(&entry, failure.as_ref(), now)));
            delivered += usize::from(failure.is_none());
            failures = if matches!(failure, Some(Failure::Later(_))) {
                failures + 1
            } else {
                0
            };
            outage = failure.filter(|failure| {
                matches!(failure, Failure::Outage(_)) || failures == FAILURES_IN_AN_OUTAGE
            });
            if outage.is_some() || !go_on() {
                break;
            }
        }
        ledger.save_progress(&changes)?;
        Ok(
            outage.map_or(Pass::Delivered(delivered), |failure| Pass::Interrupted {
                delivered,
                message: failure.to_string(),
            }),
        )
    }

    /// The error is a `Failure` if it is the server's.
    fn deliver(&mut self, ledger: &mut Ledger, entry: &mut Entry, now: i64) -> Result<()> {
        if entry.progress.sent == Sent::Nothing {
            if !(entry.late && self.adopt(ledger, entry)?) {
                self.start(ledger, entry, now)?;
            }
            entry.progress.sent = Sent::Start;
        }
        if let Some(end) = entry.end {
            self.stop(entry, end)?;
            entry.progress.sent = Sent::Stop;
        }
        Ok(())
    }

    /// Whether the server has the run already, from another bridge or from a ledger that is gone.
    fn adopt(&mut self, ledger: &mut Ledger, entry: &mut Entry) -> Result<bool> {
        let start = entry.run.key.start;
        if self
            .looked_up
            .as_ref()
            .is_none_or(|(time, _)| *time != start)
        {
            self.looked_up = match self.api.jobs_started_at(start) {
                Ok(jobs) => Some((start, jobs)),
                // One unreadable archive entry fails a listing for good. The ids still catch a duplicate.
                Err(Failure::Later(message) | Failure::Refused(message)) => {
                    let Progress {
                        tries,
                        message: last,
                        ..
                    } = &entry.progress;
                    if *tries < 3
                        || last.as_ref() != Some(&message)
                        || message.contains("database is locked")
                    {
                        return Err(Failure::Later(message).into());
                    }
                    None
                }
                Err(failure) => return Err(failure.into()),
            };
        }
        let mut jobs = self.looked_up.iter().flat_map(|(_, jobs)| jobs);
        match jobs
            .find(|job| job.is(entry.origin, &entry.run.key))
            .map(|job| job.job_id)
        {
            Some(id) => ledger.adopt_id(entry, id),
            None => Ok(false),
        }
    }

    fn start(&mut self, ledger: &mut Ledger, entry: &mut Entry, now: i64) -> Result<()> {
        self.fetch_topology(entry, now)?;
        let (placement, cluster, tag_runs) = (
            self.hardware.place(&entry.run),
            self.api.cluster().to_owned(),
            self.tag_runs,
        );
        for _ in 0..8 {
            let start = |api: &mut Api<T>, dialect| {
                api.start_job(&Start::new(entry, &placement, &cluster, dialect, tag_runs))
            };
            match self.in_its_dialect(start)? {
                Answer::Stored => return Ok(()),
                Answer::IdTaken(row) if self.api.job(row)?.is(entry.origin, &entry.run.key) => {
                    return Ok(());
                }
                Answer::IdTaken(_) => ledger.move_to_spare_id(entry)?,
                answer => {
                    return Err(
                        Failure::Later(format!("a start was answered with {answer:?}")).into(),
                    );
                }
            }
        }
        Err(Failure::Later("every id that was tried belongs to another run".into()).into())
    }

    fn stop(&mut self, entry: &mut Entry, end: Ending) -> Result<(), Failure> {
        let cluster = self.api.cluster().to_owned();
        let mut send = |end| {
            self.in_its_dialect(|api, dialect| {
                api.stop_job(&Stop::new(entry, end, &cluster, dialect))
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
            Answer::Stored | Answer::NotStoppable => Ok(()),
            Answer::UnknownJob => {
                (entry.progress.sent, self.looked_up) = (Sent::Nothing, None);
                Err(Failure::Later(
                    "the server does not have the job whose start it took".into(),
                ))
            }
            answer => Err(Failure::Later(format!(
                "a stop was answered with {answer:?}"
            ))),
        }
    }

    /// Sends again if the server turns out to have been upgraded.
    fn in_its_dialect(
        &mut self,
        send: impl Fn(&mut Api<T>, Dialect) -> Result<Answer, Failure>,
    ) -> Result<Answer, Failure> {
        let dialect = self.api.dialect()?;
        let message = match send(&mut self.api, dialect)? {
            Answer::OtherDialect(message) => message,
            answer => return Ok(answer),
        };
        self.api.forget_dialect();
        match self.api.dialect()? {
            same if same == dialect => Err(Failure::Refused(message)),
            other => send(&mut self.api, other),
        }
    }

    /// A run waits for the topology if it needs it: its resources cannot be corrected later.
    fn fetch_topology(&mut self, entry: &Entry, now: i64) -> Result<(), Failure> {
        let mut needing = entry
            .run
            .nodes
            .iter()
            .filter(|node| node.cores.is_some())
            .peekable();
        if self.has_own_topology || needing.peek().is_none() {
            return Ok(());
        }
        let topology = self.hardware.topology.as_ref();
        let is_enough = needing
            .all(|node| topology.is_some_and(|topology| topology.of_host(&node.host).is_some()));
        let life = if is_enough {
            TOPOLOGY_LIFE
        } else {
            TOPOLOGY_LIFE_IF_LACKING
        };
        if self
            .topology_fetched_at
            .is_some_and(|time| (0..life).contains(&(now - time)))
        {
            return Ok(());
        }
        let cluster = self.api.own_cluster()?;
        let topology = Topology::new(cluster)
            .inspect_err(|cause| log::warn!("cannot use the server's topology: {cause:#}"));
        (self.hardware.topology, self.topology_fetched_at) = (topology.ok(), Some(now));
        Ok(())
    }
}
