//! Mails last month's statements and last week's digests. Both cover every cluster of the server.

use base::{
    exit::{Exit, OrExit, Result},
    sys::time::{self, DAY},
};
use reports::{
    Choice,
    mail::Recipient,
    statements::{Digests, Projects, Statements},
    usage::{Reader, Tally},
};

use super::outbox::Outbox;
use crate::commands::{
    site::Site,
    whole_site::{ALL_CLUSTERS, Records},
};

/// The figures of a period's last runs come a little after its end.
const TIME_TO_SETTLE: i64 = DAY / 4;

pub fn wants_digests(site: &Site) -> bool {
    let settings = &site.settings.notices;
    settings.digest_gpu_hours > 0 || settings.digest_core_hours > 0
}

fn read_the_site(site: &Site, tally: &mut dyn Tally, now: i64) -> Result<()> {
    let mut reader = Reader::new(tally, Choice::default(), site.settings.shortest_waste, now);
    Records::open(site, ALL_CLUSTERS, reader.period.clone())?.read_into(&mut reader)
}

pub fn send_statements(site: &Site, outbox: &mut Outbox) -> Result<()> {
    let month = time::month_of(time::month_of(outbox.now - TIME_TO_SETTLE).start - 1);
    let name = time::name_of_month(month.start);
    let topic_of = |project: &str| format!("statement/{name}/{project}");
    let mut due = Vec::new();
    for project in outbox.addresses.projects() {
        if outbox.last_mail_about(&topic_of(&project))?.is_none() {
            due.push(project);
        }
    }
    if due.is_empty() {
        return Ok(());
    }
    let mut statements = Statements::new(Projects::Named(due.clone()), month);
    read_the_site(site, &mut statements, outbox.now)?;
    for statement in statements.into_list() {
        due.retain(|project| *project != statement.project);
        let letter = statement.letter(&outbox.site_text).or_exit(Exit::Io)?;
        let topics = [topic_of(&statement.project)];
        outbox.mail(&Recipient::Project(statement.project), letter, &topics)?;
    }
    // The rest have had no run, and must not make each later call read the server again.
    outbox.note_as_done(&Vec::from_iter(due.iter().map(|project| topic_of(project))))
}

pub fn send_digests(site: &Site, outbox: &mut Outbox) -> Result<()> {
    let week = time::week_of(time::week_of(outbox.now - TIME_TO_SETTLE).start - 1);
    let all_users = format!("digest/{}", time::name_of_day(week.start));
    if !wants_digests(site) || outbox.last_mail_about(&all_users)?.is_some() {
        return Ok(());
    }
    let mut digests = Digests::new(week, &site.settings.notices);
    read_the_site(site, &mut digests, outbox.now)?;
    let mut is_done = true;
    for digest in digests.list(&outbox.site_text) {
        let topics = [format!("{all_users}/{}", digest.user)];
        if digest.user != ledger::ERASED_USER && outbox.last_mail_about(&topics[0])?.is_none() {
            outbox.mail(&Recipient::User(digest.user), digest.letter, &topics)?;
            is_done &= outbox.last_mail_about(&topics[0])?.is_some();
        }
    }
    if is_done {
        outbox.note_as_done(&[all_users])?;
    }
    Ok(())
}
