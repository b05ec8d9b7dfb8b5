//! Whether the latest jobs have data. The server tells nobody when the collector's names are not its own.

use std::collections::BTreeMap;

use base::{
    config::{Server, Settings},
    sys::{
        text::{counted, some_of},
        time,
    },
};
use cockpit::{
    Api, Failure,
    watch::{self, Watcher},
};
use ledger::scheduler::Report;

use crate::commands::plots::{Diagnosis, Survey};

/// In seconds. What was wrong before may have been fixed since.
const RECENT: i64 = 6 * 3600;

fn survey(server: &Server, settings: &Settings) -> Result<Survey, Failure> {
    let mut api = Api::connect(server);
    let topology = api.topology(time::now())?;
    Survey::take(&mut api, &mut Watcher::connect(settings), &topology.metrics)
}

pub fn examine(report: &mut Report, server: &Server, settings: &Settings) {
    if settings.watch_token_file.is_none() {
        report.pass(
            "watch-token",
            format!(
                "no watch token is set, which is fine for recording; {}",
                watch::how_to_switch_on()
            ),
        );
    }
    let survey = match survey(server, settings) {
        Ok(survey) => survey,
        Err(failure) => {
            let message = format!("the server does not tell whether jobs have data: {failure}");
            return report.warn("metrics", message, "see the server's log");
        }
    };
    let mut cases: BTreeMap<Diagnosis, Vec<String>> = BTreeMap::new();
    let mut examined = 0;
    for sample in survey.last_of_each_host(time::now() - RECENT) {
        examined += 1;
        if let Some(diagnosis) = survey.diagnose(&sample.job, sample.coverage) {
            let case = format!(
                "job {} on {}",
                sample.job.job_id,
                sample.job.content.first_host()
            );
            cases.entry(diagnosis).or_default().push(case);
        }
    }
    match (examined, cases.is_empty()) {
        (0, _) => report.pass(
            "metrics",
            "no job has run long enough to show whether its metrics arrive; check again when one has run for three measurements",
        ),
        (_, true) => report.pass(
            "metrics",
            format!(
                "the hosts' last jobs have metrics ({})",
                counted(examined, "job")
            ),
        ),
        (_, false) => {}
    }
    for (Diagnosis { cause, remedy }, cases) in cases {
        report.fail(
            "metrics",
            format!("{cause}: {}", some_of(&cases, 3)),
            format!("{remedy}; the next job of a few minutes there shows whether that has helped"),
        );
    }
}
