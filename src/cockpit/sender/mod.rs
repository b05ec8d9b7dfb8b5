//! The sender makes ClusterCockpit agree with the ledger. It reads no clock and never sleeps.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::{Answer, Api, Dialect, Failure, ServerJob, Setback, Start, Stop, Transport};
use crate::{
    hardware::{Hardware, topology::Topology},
    ledger,
    ledger::{Entry, LONGEST_DELAY, Ledger, Progress, Sent},
    model::Ending,
};

const BATCH: u32 = 256;
/// This many failures in a row are the server's, not those of single runs.
const FAILURES_IN_AN_OUTAGE: u32 = 5;
const LISTING_TRIES: u32 = 3;
const ID_TRIES: u32 = 8;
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

pub struct Sender<T> {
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

/// Why a run was not brought up to date.
enum Halt {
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

fn progress_after(entry: &Entry, failure: &Failure, now: i64) -> Progress {
    let job = &entry.run.key.job;
    let Progress { sent, tries, .. } = entry.progress;
    let message = Some(failure.to_string());
    let delay = match failure {
        Failure::Refused(_) => {
            log::warn!("the server refuses job {job}, which is set aside: {failure}");
            return Progress {
                sent,
                refused: true,
                message,
                ..Progress::default()
            };
        }
        Failure::Later(..) => {
            if tries == 0 {
                log::warn!("job {job} is sent again later: {failure}");
            }
            LONGEST_DELAY.min(1 << tries.min(20))
        }
        Failure::Outage(..) if tries < FAILURES_IN_AN_OUTAGE => 0,
        // It may be this run that breaks the connection, so it must not take every turn.
        Failure::Outage(..) => 1 << (tries - FAILURES_IN_AN_OUTAGE).min(4),
    };
    Progress {
        sent,
        tries: tries.saturating_add(1),
        not_before: now + delay,
        refused: false,
        message,
    }
}

impl<T: Transport> Sender<T> {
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
    ) -> ledger::Result<Pass> {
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
        let mut changes = Vec::new();
        let mut delivered = 0;
        let mut setbacks_in_a_row = 0;
        let mut outage = None;
        for mut entry in due {
            let sent_before = entry.progress.sent;
            match self.deliver(ledger, &mut entry, now) {
                Ok(()) => {
                    delivered += 1;
                    setbacks_in_a_row = 0;
                    changes.push((
                        entry.row,
                        Progress {
                            sent: entry.progress.sent,
                            ..Progress::default()
                        },
                    ));
                }
                Err(Halt::Ledger(error)) => return Err(error),
                Err(Halt::Server(failure)) => {
                    let is_outage = matches!(failure, Failure::Outage(..));
                    if is_outage && entry.progress.sent > sent_before {
                        entry.progress.tries = 0;
                    }
                    changes.push((entry.row, progress_after(&entry, &failure, now)));
                    setbacks_in_a_row = match failure {
                        Failure::Later(..) => setbacks_in_a_row + 1,
                        _ => 0,
                    };
                    if is_outage || setbacks_in_a_row == FAILURES_IN_AN_OUTAGE {
                        outage = Some(failure);
                    }
                }
            }
            if outage.is_some() || !go_on() {
                break;
            }
        }
        ledger.save_progress(&changes)?;
        Ok(match outage {
            None => Pass::Delivered(delivered),
            Some(failure) => Pass::Interrupted {
                delivered,
                message: failure.to_string(),
            },
        })
    }

    fn deliver(&mut self, ledger: &mut Ledger, entry: &mut Entry, now: i64) -> Result<(), Halt> {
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
    fn adopt(&mut self, ledger: &mut Ledger, entry: &mut Entry) -> Result<bool, Halt> {
        let start = entry.run.key.start;
        if self
            .looked_up
            .as_ref()
            .is_none_or(|(time, _)| *time != start)
        {
            self.looked_up = self.list_for(entry)?.map(|jobs| (start, jobs));
        }
        let mut jobs = self.looked_up.iter().flat_map(|(_, jobs)| jobs);
        match jobs
            .find(|job| job.is(entry.origin, &entry.run.key))
            .map(|job| job.job_id)
        {
            Some(id) => Ok(ledger.adopt_id(entry, id)?),
            None => Ok(false),
        }
    }

    /// The jobs with the run's start time. `None` if their listing fails for good, as it does for one
    /// unreadable archive entry. The ids still catch a duplicate then.
    fn list_for(&mut self, entry: &Entry) -> Result<Option<Vec<ServerJob>>, Failure> {
        for _ in 0..LISTING_TRIES {
            match self.api.jobs_started_at(entry.run.key.start) {
                Ok(jobs) => return Ok(Some(jobs)),
                Err(Failure::Later(Setback::Unexplained, message) | Failure::Refused(message)) => {
                    if entry.progress.tries < LISTING_TRIES {
                        return Err(Failure::later(message));
                    }
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(None)
    }

    fn start(&mut self, ledger: &mut Ledger, entry: &mut Entry, now: i64) -> Result<(), Halt> {
        self.fetch_topology(entry, now)?;
        let placement = self.hardware.place(&entry.run);
        let cluster = self.api.cluster().to_owned();
        let tag_runs = self.tag_runs;
        for _ in 0..ID_TRIES {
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
                        Failure::later(format!("a start was answered with {answer:?}")).into(),
                    );
                }
            }
        }
        Err(Failure::later("every id that was tried belongs to another run").into())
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
                entry.progress.sent = Sent::Nothing;
                self.looked_up = None;
                Err(Failure::later(
                    "the server does not have the job whose start it took",
                ))
            }
            answer => Err(Failure::later(format!(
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
        self.hardware.topology = topology.ok();
        self.topology_fetched_at = Some(now);
        Ok(())
    }
}
