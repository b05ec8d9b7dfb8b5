//! What one reconciliation works with.

use std::collections::HashSet;

use base::{config::Settings, model::RunKey};
use ledger::{
    Ledger,
    scheduler::{Runs, ServiceState},
};

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Closes runs that are older than the queue, and jobs of no known owner.
    pub force: bool,
    /// Compares all runs that ended from this time on, in the history and on the server.
    pub since: Option<i64>,
}

/// What one reconciliation spares the next.
#[derive(Default)]
pub struct Memory {
    /// Running jobs of other sources, by row, id and start.
    pub(super) foreign: HashSet<[i64; 3]>,
    /// Jobs without a source, which history does not know either.
    pub(super) unknown_to_history: HashSet<RunKey>,
}

pub struct Reconciler<'a> {
    pub settings: &'a Settings,
    pub scheduler: &'a dyn Runs,
    pub ledger: &'a Ledger,
    pub service: ServiceState,
    pub options: Options,
    pub memory: &'a mut Memory,
}
