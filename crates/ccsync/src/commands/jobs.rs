//! `ccsync jobs`

use base::{exit::Result, sys::time};
use reports::{
    Provenance,
    jobs::{Extent, Line, Summary},
};

use super::{Answer, Report, Text, filter::Filter, site, sites::Sites, whole_site::Records};

/// A long list must not be in memory as a whole, so `show` gets its lines one by one.
pub fn with_lines(
    sites: &Sites,
    filter: &Filter,
    show: impl FnOnce(&mut dyn Iterator<Item = Line>, Extent) -> Result<()>,
) -> Result<()> {
    filter.check()?;
    let ledgers = sites.ledgers()?;
    let mut of_clusters = Vec::new();
    for (site, ledger) in &ledgers {
        reports::warn_of_blind_times(ledger, &filter.period())?;
        let from = Provenance::of_ledger(ledger, Some(&site.settings))?;
        of_clusters.push(
            filter
                .in_order(ledger)?
                .map(move |entry| Ok(Line::new(entry?, &site.settings, &from))),
        );
    }
    let mut failure: Option<ledger::Error> = None;
    let mut lines = of_clusters
        .into_iter()
        .flatten()
        .map_while(|line| line.map_err(|error| failure = Some(error)).ok());
    let extent = if ledgers.len() > 1 {
        Extent::Clusters
    } else {
        Extent::OneCluster
    };
    show(&mut lines, extent)?;
    match failure {
        Some(error) => Err(error.into()),
        None => filter.check_id_is_known(sites),
    }
}

pub fn with_lines_of_the_site(
    site: &site::Arguments,
    cluster: &str,
    filter: &Filter,
    show: impl FnOnce(&mut dyn Iterator<Item = Line>, Extent) -> Result<()>,
) -> Result<()> {
    filter.check()?;
    let records = Records::open(&Sites::for_the_server(site)?, cluster, filter.period())?;
    let url = records.url.clone();
    let mut failure = Ok(());
    let mut lines = records
        .map_while(|job| job.map_err(|error| failure = Err(error)).ok())
        .map(|job| Line::of_record(&job, &url))
        .filter(|line| filter.wants(line.entry()));
    show(&mut lines, Extent::Site)?;
    failure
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
