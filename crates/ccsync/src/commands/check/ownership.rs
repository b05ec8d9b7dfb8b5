//! The checks of whose runs these are.

use std::collections::BTreeSet;

use base::{
    config::{Server, Settings},
    model::{Binding, Origin, Source, meta},
    sys::{text, time},
};
use cockpit::Api;
use ledger::{
    Ledger,
    scheduler::{Report, Scheduler},
};

/// Enough to meet any schedd that is at work.
const JOBS_LOOKED_AT: usize = 200;

/// The ledger's binding, as it will be under the present settings. `None` if another scheduler answers.
pub fn source(
    report: &mut Report,
    settings: &Settings,
    scheduler: &dyn Scheduler,
) -> Option<Binding> {
    let ledger = Ledger::open(&settings.state_dir).ok().flatten();
    let mut binding = ledger
        .and_then(|ledger| ledger.binding().ok())
        .unwrap_or_default();
    let known_changes = binding.changes().len();
    binding.follow(settings.origin, settings.cluster.as_deref(), time::now());
    for change in &binding.changes()[known_changes..] {
        report.warn(
            "source",
            change,
            "undo the change if it is a mistake, and otherwise restart the service",
        );
    }
    // A scheduler that does not answer is the next check's finding.
    if let Ok(name) = scheduler.source() {
        let admitted = binding.admit(Source::Told(name.clone()), time::now());
        report.attempt("source", admitted, "the manual's repairs.md has the steps")?;
        report.pass("source", format!("ccsync records the jobs of {name}"));
    }
    Some(binding)
}

pub fn shared_submit_id(report: &mut Report, server: &Server, origin: Origin, binding: &Binding) {
    let Some(submit_id) = origin.submit_id() else {
        return;
    };
    let Ok(jobs) = Api::connect(server).latest_jobs(JOBS_LOOKED_AT, true) else {
        return;
    };
    let with_our_id = jobs.iter().filter(|job| job.submit_id() == Some(submit_id));
    let others: BTreeSet<&str> = with_our_id
        .filter_map(|job| job.meta(meta::SOURCE))
        .filter(|source| !binding.has_source(source))
        .collect();
    if !others.is_empty() {
        report.warn(
            "source",
            format!(
                "{} has submit id {submit_id} too, so some jobs get another id in ClusterCockpit than the usual one",
                text::some_of(&Vec::from_iter(others), 3)
            ),
            "give each schedd its own CCSYNC_SUBMIT_ID, which can be done at any time",
        );
    }
}
