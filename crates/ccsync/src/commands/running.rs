//! `ccsync waste --running`

use base::{
    exit::{Exit, Result},
    sys::{
        text::{counted, printable},
        time,
    },
};
use cockpit::watch::{self, Unjudged, WatchedJob, Watcher};
use ledger::Ledger;
use reports::{Choice, running::IdleNow};

use super::{Block, Report, Text, site::Site, sites::Sites};

impl Report for IdleNow {
    fn write(&self, text: &mut Text) {
        if self.findings.is_empty() {
            text.line(format!(
                "Of {}, none was measured to be idle.",
                counted(self.jobs, "running job")
            ));
        } else {
            text.0.push(Block::Table(self.table()));
        }
        if self.young_jobs > 0 {
            let jobs = counted(self.young_jobs, "job");
            text.line(format!(
                "Too young to be judged: {jobs}. A job is judged once it has run for idle_window and one measurement more."
            ));
        }
        for sentence in self.unmeasured() {
            text.line(printable(&sentence));
        }
    }
}

pub fn watcher(site: &Site) -> Result<Watcher> {
    if site.settings.server().is_none() {
        return Err(Exit::Config.saying("no server is configured; run ccsync check"));
    }
    Watcher::connect(&site.settings).ok_or_else(|| Exit::Config.saying(watch::how_to_switch_on()))
}

/// A list may go on without the scheduler, and a mail may not.
pub fn unjudged_if_known(site: &Site) -> Unjudged {
    service::watch::unjudged(&*site.scheduler).unwrap_or_else(|cause| {
        log::warn!(
            "a suspended job may be shown as idle, because the scheduler cannot be asked: {cause}"
        );
        Unjudged::default()
    })
}

pub fn look(
    site: &Site,
    watcher: &mut Watcher,
    unjudged: &Unjudged,
    now: i64,
) -> Result<Vec<WatchedJob>> {
    let ledger = Ledger::open(&site.settings.state_dir).unwrap_or(None);
    Ok(service::watch::look(
        watcher,
        &site.settings,
        unjudged,
        ledger.as_ref(),
        now,
    )?)
}

pub fn run(sites: &Sites, choice: &Choice) -> Result<IdleNow> {
    let now = time::now();
    let mut report = IdleNow::default();
    for site in &sites.all {
        let site = site.clone().with_server()?;
        let jobs = look(&site, &mut watcher(&site)?, &unjudged_if_known(&site), now)?;
        report.add(
            &jobs,
            choice,
            site.settings.url.as_deref().unwrap_or_default(),
            now,
        );
    }
    sites.check_all_were_reached()?;
    Ok(report)
}
