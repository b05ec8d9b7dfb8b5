//! All that differs between schedulers. The service and `ccsync` know no other way to one.

mod checks;
mod error;
mod recorder;
mod runs;
mod sighting;

use std::collections::{BTreeMap, HashSet};

use base::model::{Binding, Machine, WrittenId};

pub use self::{
    checks::{Checks, Finding, Report, Verdict},
    error::{Error, Result},
    recorder::RunRecorder,
    runs::{HistoryState, Portions, Queue, Runs, ServiceState, steps},
    sighting::{MOST_JOBS_SOUGHT, Sighting},
};
use crate::Ledger;

/// By host and the scheduler's name for a GPU. `None` is a GPU whose id is not known.
pub type GpuIds = BTreeMap<String, BTreeMap<String, Option<String>>>;

pub struct Flaw {
    pub message: &'static str,
    pub remedy: &'static str,
}

pub trait Scheduler: Runs + Send + Sync {
    /// The service's feed of facts, which goes on from what the ledger has.
    fn intake(&self, ledger: &Ledger) -> Result<Box<dyn Intake>>;

    /// Fails with the reason if there is no history to ask.
    fn check_history(&self) -> Result<()>;

    /// What the runs from the history will lack, with the remedy.
    fn flaw_of_history(&self) -> Option<Flaw> {
        None
    }

    /// In the queue and in the history.
    fn look_for(&self, binding: &Binding, id: WrittenId) -> Result<Vec<Sighting>>;

    fn machines(&self) -> Result<Vec<Machine>>;

    /// The scheduler's ids of the jobs that are suspended, in the whole cluster.
    fn suspended_jobs(&self) -> Result<HashSet<String>>;

    /// The one to which the scheduler sends its own mails.
    fn mail_domain(&self) -> Result<Option<String>>;

    /// `None` if the scheduler does not know where its GPUs sit.
    fn gpu_addresses(&self) -> Result<Option<GpuIds>>;

    /// Whether the settings ask for runs to be sent.
    fn has_server(&self) -> bool;

    /// The cluster's name in ClusterCockpit, which the scheduler may have to tell.
    fn cluster_on_server(&self) -> Result<Option<String>>;

    /// Fails if a run that is recorded now could get a wrong id.
    fn check_numbering(&self) -> Result<()>;

    /// What to do when the service is not running.
    fn advice_if_stopped(&self) -> &'static str;

    /// `is_installed_service` is false if the settings are not the usual ones of this machine.
    /// Call it before root is given up.
    fn checks(&self, is_installed_service: bool) -> Box<dyn Checks + '_>;
}

/// The live tracker, as the service's loop drives it.
pub trait Intake {
    /// Records what has happened since the last call, and looks for what the held runs lack.
    fn take_in(&mut self, recorder: &mut RunRecorder) -> Result<()>;

    /// Returns when it is time for the next call, and soon after `is_stopping`.
    fn wait(&mut self, is_stopping: &dyn Fn() -> bool);

    /// The service is about to end.
    fn finish(&mut self, recorder: &mut RunRecorder) -> Result<()>;
}
