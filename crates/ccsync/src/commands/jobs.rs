//! `ccsync jobs`

use base::{exit::Result, sys::time};
use reports::jobs::{Line, Summary};

use super::{Answer, Report, Text, filter::Filter, sites::Sites};

/// A long list must not be in memory as a whole. `show` also learns whether the lines are of several clusters.
pub fn with_lines(
    sites: &Sites,
    filter: &Filter,
    show: impl FnOnce(&mut dyn Iterator<Item = Line>, bool) -> Result<()>,
) -> Result<()> {
    filter.check()?;
    let ledgers = sites.ledgers()?;
    let mut of_clusters = Vec::new();
    for (site, ledger) in &ledgers {
        reports::warn_of_blind_times(ledger, &filter.period())?;
        of_clusters.push(
            filter
                .in_order(ledger)?
                .map(|entry| Ok(Line::new(entry?, &site.settings))),
        );
    }
    let mut failure: Option<ledger::Error> = None;
    let mut lines = of_clusters
        .into_iter()
        .flatten()
        .map_while(|line| line.map_err(|error| failure = Some(error)).ok());
    show(&mut lines, ledgers.len() > 1)?;
    match failure {
        Some(error) => Err(error.into()),
        None => filter.check_id_is_known(sites),
    }
}

impl Report for Summary {
    fn write(&self, text: &mut Text) {
        match self.runs {
            0 => text.line("There is no such run."),
            _ => text.line(self.sentences().join("\n")),
        }
    }
}

pub fn summary(sites: &Sites, filter: &Filter) -> Result<Answer<Summary>> {
    filter.check()?;
    let mut report = Summary::default();
    let now = time::now();
    for (_, ledger) in sites.ledgers()? {
        reports::warn_of_blind_times(&ledger, &filter.period())?;
        filter.each(&ledger, |entry| report.add(&entry, now))?;
    }
    Ok(Answer {
        report,
        verdict: filter.check_id_is_known(sites),
    })
}
