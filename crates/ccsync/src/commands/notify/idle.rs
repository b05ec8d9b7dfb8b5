//! Tells owners, and the site's own command, of the jobs that are idle now.

use std::{collections::BTreeMap, path::Path};

use base::{
    exit::Result,
    sys::{command::Tools, time::DAY},
};
use cockpit::watch::Watcher;
use reports::{
    Choice,
    mail::{Recipient, letters},
    running::{Finding, IdleNow},
};

use super::outbox::Outbox;
use crate::commands::{running, site::Site};

fn is_due(last: Option<i64>, now: i64) -> bool {
    last.is_none_or(|time| (now - time).abs() >= DAY)
}

fn feed_command(command: &Path, findings: &[Finding], outbox: &mut Outbox) -> Result<()> {
    for finding in findings {
        let subject = format!("command/{}", finding.key);
        if !is_due(outbox.ledger.last_notice(&subject)?, outbox.now) {
            continue;
        }
        let json = format!("{}\n", serde_json::json!(finding));
        match Tools::default().feed(&command.to_string_lossy(), json.as_bytes()) {
            Ok(()) => outbox.ledger.note_notices(&[subject], outbox.now)?,
            Err(cause) => outbox.fail(format!(
                "idle_command has failed for job {}: {cause:#}",
                finding.run.written_id()
            )),
        }
    }
    Ok(())
}

pub fn tell_owners(site: &Site, mut watcher: Watcher, outbox: &mut Outbox) -> Result<()> {
    let settings = &site.settings;
    let unjudged = service::watch::unjudged(&*site.scheduler)?;
    let jobs = running::look(site, &mut watcher, &unjudged, outbox.now)?;
    let mut idle = IdleNow::default();
    idle.add(
        &jobs,
        &Choice::default(),
        settings.url.as_deref().unwrap_or_default(),
        outbox.now,
    );
    idle.findings
        .retain(|finding| !settings.notices.exempt.cover(&finding.run));

    let mut by_user: BTreeMap<&str, Vec<&Finding>> = BTreeMap::new();
    for finding in &idle.findings {
        by_user.entry(&finding.run.user).or_default().push(finding);
    }
    let cluster = settings.cluster.as_deref().unwrap_or_default();
    for (user, findings) in by_user {
        // An array's tasks become idle one after another, and are one piece of news.
        let topics = Vec::from_iter(
            findings
                .iter()
                .map(|finding| format!("idle/{}", finding.family)),
        );
        let mut has_news = false;
        for topic in &topics {
            has_news |= is_due(outbox.last_mail_about(topic)?, outbox.now);
        }
        if has_news {
            let letter = letters::about_idle_jobs(
                &findings,
                cluster,
                settings.notices.idle_window,
                &outbox.site_text,
            );
            outbox.mail(&Recipient::User(user.into()), letter, &topics)?;
        }
    }
    match &settings.notices.idle_command {
        Some(command) if outbox.is_sending() => feed_command(command, &idle.findings, outbox),
        _ => Ok(()),
    }
}
