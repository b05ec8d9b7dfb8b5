//! `ccsync notify`

mod idle;
mod outbox;
mod periodic;

use base::{
    exit::{Abort, Exit, Result},
    sys::{
        text::{counted, printable},
        time,
    },
};

use self::outbox::{Mail, Notices, Outbox};
use super::{Answer, Report, Text, running, site::Site};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Send the mails; without it, they are only shown
    #[arg(long)]
    yes: bool,
}

fn recipients(mail: &Mail) -> String {
    let to = match mail.to[..] {
        [] => "(no address)".to_owned(),
        _ => mail.to.join(", "),
    };
    match &mail.trial_to {
        Some(trial_to) => format!("{trial_to} (a trial, in place of {to})"),
        None => to,
    }
}

impl Report for Notices {
    fn write(&self, text: &mut Text) {
        if self.mails.is_empty() {
            return text.line("No mail is due.");
        }
        if self.is_sending {
            for mail in self.mails.iter().filter(|mail| mail.is_sent) {
                text.line(format!(
                    "Sent to {}: {}",
                    printable(&recipients(mail)),
                    mail.letter.subject
                ));
            }
            return;
        }
        for mail in &self.mails {
            text.line(format!(
                "To: {}\nSubject: {}\n\n{}",
                printable(&recipients(mail)),
                mail.letter.subject,
                mail.letter.body
            ));
        }
        let mails = counted(self.mails.len(), "mail");
        text.line(match self.has_a_sender {
            true => format!("--yes would send {mails}."),
            false => format!(
                "--yes would send {mails}, once mail_from or CCSYNC_MAIL_FROM names a sender."
            ),
        });
    }
}

/// Of several clusters of one service, only one `speaks_for_the_site`, so that no statement goes out twice.
pub fn run(
    site: &Site,
    arguments: &Arguments,
    speaks_for_the_site: bool,
) -> Result<Answer<Notices>> {
    if arguments.yes && site.settings.is_read_only {
        return Err(Exit::Config.saying("read_only is on, so no mail is sent"));
    }
    let mut outbox = Outbox::open(site, arguments.yes, time::now())?;
    let has_other_mails = periodic::wants_digests(site) || !outbox.addresses.projects().is_empty();
    match running::watcher(site) {
        Ok(watcher) => idle::tell_owners(site, watcher, &mut outbox)?,
        Err(Abort::Exit(_, cause)) if has_other_mails => {
            log::info!("nobody is told of idle jobs: {cause}")
        }
        Err(other) => return Err(other),
    }
    if speaks_for_the_site {
        periodic::send_statements(site, &mut outbox)?;
        periodic::send_digests(site, &mut outbox)?;
    }
    Ok(outbox.close())
}
