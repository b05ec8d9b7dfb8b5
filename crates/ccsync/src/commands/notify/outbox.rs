//! Sends one mail after another, and notes each in the ledger as soon as the mail server has it.

use std::fs::File;

use base::{
    exit::{Exit, OrExit, Result},
    sys::{files, state_dir, text::counted},
};
use ledger::Ledger;
use reports::mail::{Addresses, Letter, Post, Recipient};
use serde::Serialize;

use crate::commands::{Answer, site::Site};

const LOCK: &str = "notify.lock";
const LONGEST_SITE_TEXT: u64 = 64 << 10;
/// After so many failures in a row, the other mails wait for the next time.
const FAILURES_IN_AN_OUTAGE: usize = 5;

#[derive(Serialize)]
pub struct Mail {
    pub to: Vec<String>,
    /// In a trial, this address gets the mail in their place.
    #[serde(rename = "trialTo")]
    pub trial_to: Option<String>,
    #[serde(flatten)]
    pub letter: Letter,
    #[serde(rename = "sent")]
    pub is_sent: bool,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Notices {
    pub mails: Vec<Mail>,
    #[serde(skip)]
    pub is_sending: bool,
    #[serde(skip)]
    pub has_a_sender: bool,
}

pub struct Outbox {
    pub ledger: Ledger,
    pub addresses: Addresses,
    pub site_text: String,
    pub now: i64,
    post: Option<Post>,
    /// A trial's mails have a history of their own, so that users still get theirs afterwards.
    trial_to: Option<String>,
    notices: Notices,
    failures: usize,
    failures_in_a_row: usize,
    _lock: Option<File>,
}

fn lock(site: &Site) -> Result<File> {
    let file = state_dir::private_file(&site.settings.state_dir.join(LOCK))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(_) => Err(Exit::TryLater.saying("another ccsync notify is sending the mails")),
    }
}

impl Outbox {
    pub fn open(site: &Site, is_sending: bool, now: i64) -> Result<Self> {
        let settings = &site.settings.notices;
        let post = Post::new(settings).or_exit(Exit::Config)?;
        if is_sending && post.is_none() && settings.idle_command.is_none() {
            return Err(Exit::Config
                .saying("no mail goes out until mail_from or CCSYNC_MAIL_FROM names a sender"));
        }
        let ledger = site.ledger()?;
        if is_sending && ledger.is_a_converted_copy() {
            return Err(Exit::TryLater.saying(
                "an older version of ccsync is still using the ledger; restart the service first",
            ));
        }
        let domain = match &settings.domain {
            Some(domain) => Some(domain.clone()),
            None => site.scheduler.mail_domain()?,
        };
        let site_text = settings
            .text_file
            .as_deref()
            .map(|path| files::read_text(path, LONGEST_SITE_TEXT));
        Ok(Self {
            _lock: is_sending.then(|| lock(site)).transpose()?,
            ledger,
            addresses: Addresses::read(settings.address_file.as_deref(), domain)
                .or_exit(Exit::Config)?,
            site_text: site_text
                .transpose()
                .or_exit(Exit::Config)?
                .unwrap_or_default(),
            now,
            trial_to: settings.trial_to.clone(),
            notices: Notices {
                mails: Vec::new(),
                is_sending,
                has_a_sender: post.is_some(),
            },
            post,
            failures: 0,
            failures_in_a_row: 0,
        })
    }

    pub fn is_sending(&self) -> bool {
        self.notices.is_sending
    }

    fn in_history(&self, topic: &str) -> String {
        match self.trial_to {
            Some(_) => format!("trial/{topic}"),
            None => format!("mail/{topic}"),
        }
    }

    pub fn last_mail_about(&self, topic: &str) -> Result<Option<i64>> {
        Ok(self.ledger.last_notice(&self.in_history(topic))?)
    }

    pub fn fail(&mut self, message: String) {
        log::error!("{message}");
        self.failures += 1;
    }

    /// A mail that fails stays due, and blocks no other.
    pub fn mail(&mut self, recipient: &Recipient, letter: Letter, topics: &[String]) -> Result<()> {
        if self.is_sending() && self.post.is_none() {
            return Ok(());
        }
        let to = self.addresses.of(recipient).unwrap_or_else(|cause| {
            self.fail(format!("{cause:#}"));
            Vec::new()
        });
        let can_be_sent =
            self.is_sending() && !to.is_empty() && self.failures_in_a_row < FAILURES_IN_AN_OUTAGE;
        let sent = self
            .post
            .as_ref()
            .filter(|_| can_be_sent)
            .map(|post| post.send(&to, &letter));
        let is_sent = matches!(sent, Some(Ok(())));
        if is_sent {
            self.failures_in_a_row = 0;
            self.note_as_told(topics)?;
        } else if let Some(Err(cause)) = sent {
            self.failures_in_a_row += usize::from(!Post::is_refusal(&cause));
            self.fail(format!(
                "the mail to {recipient} was not sent, and will be tried again: {cause:#}"
            ));
        }
        let to = to.iter().map(ToString::to_string).collect();
        self.notices.mails.push(Mail {
            to,
            trial_to: self.trial_to.clone(),
            letter,
            is_sent,
        });
        Ok(())
    }

    /// For topics that need no mail, or no more. A call that only shows the mails changes nothing.
    pub fn note_as_done(&self, topics: &[String]) -> Result<()> {
        if self.is_sending() && self.post.is_some() {
            self.note_as_told(topics)?;
        }
        Ok(())
    }

    fn note_as_told(&self, topics: &[String]) -> Result<()> {
        let subjects = Vec::from_iter(topics.iter().map(|topic| self.in_history(topic)));
        Ok(self.ledger.note_notices(&subjects, self.now)?)
    }

    pub fn close(self) -> Answer<Notices> {
        let mut answer = Answer::well(self.notices);
        if self.failures > 0 {
            let errors = counted(self.failures, "error");
            answer.verdict = Err(Exit::Unhealthy.saying(format!(
                "the command could not finish, because of {errors}; the next ccsync notify tries again"
            )));
        }
        answer
    }
}
