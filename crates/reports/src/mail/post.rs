//! Hands mails to the local `sendmail`, or to an SMTP relay.

use std::time::Duration;

use anyhow::{Context, Result};
use base::config::NoticeSettings;
use lettre::{
    Address, Message, SendmailTransport, SmtpTransport, Transport,
    message::{
        Attachment, Mailbox, MultiPart, SinglePart,
        header::{ContentType, HeaderName, HeaderValue},
    },
    transport::smtp,
};

use super::Letter;

const SENDMAIL: &str = "/usr/sbin/sendmail";
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Post {
    from: Mailbox,
    reply_to: Option<Mailbox>,
    trial_to: Option<Mailbox>,
    relay: Option<SmtpTransport>,
}

fn mailbox(setting: &str, text: Option<&String>) -> Result<Option<Mailbox>> {
    let parse = |text: &String| {
        text.parse()
            .with_context(|| format!("{setting} is not a mail address"))
    };
    text.map(parse).transpose()
}

impl Post {
    /// `None` while the site has set no sender.
    pub fn new(settings: &NoticeSettings) -> Result<Option<Self>> {
        let Some(from) = mailbox("mail_from", settings.from.as_ref())? else {
            return Ok(None);
        };
        let relay = settings
            .relay
            .as_deref()
            .map(SmtpTransport::from_url)
            .transpose();
        Ok(Some(Self {
            from,
            reply_to: mailbox("mail_reply_to", settings.reply_to.as_ref())?,
            trial_to: mailbox("mail_trial_to", settings.trial_to.as_ref())?,
            relay: relay
                .context("mail_relay cannot be used")?
                .map(|relay| relay.timeout(Some(TIMEOUT)).build()),
        }))
    }

    fn message(&self, to: &[Address], letter: &Letter) -> Result<Message> {
        // With it, no absence note answers the mail.
        let is_automatic = HeaderValue::new(
            HeaderName::new_from_ascii_str("Auto-Submitted"),
            "auto-generated".into(),
        );
        let mut head = Message::builder()
            .from(self.from.clone())
            .message_id(None)
            .raw_header(is_automatic);
        if let Some(mailbox) = &self.reply_to {
            head = head.reply_to(mailbox.clone());
        }
        if let Some(mailbox) = &self.trial_to {
            let meant_for = Vec::from_iter(to.iter().map(Address::to_string)).join(", ");
            head = head
                .to(mailbox.clone())
                .subject(format!("[trial for {meant_for}] {}", letter.subject));
        } else {
            head = head.subject(&letter.subject);
            for address in to {
                head = head.to(address.clone().into());
            }
        }
        let text = SinglePart::plain(letter.body.clone());
        if letter.attachments.is_empty() {
            return Ok(head.singlepart(text)?);
        }
        let mut parts = MultiPart::mixed().singlepart(text);
        for file in &letter.attachments {
            parts = parts.singlepart(
                Attachment::new(file.name.clone())
                    .body(file.content.clone(), ContentType::parse(file.media_type)?),
            );
        }
        Ok(head.multipart(parts)?)
    }

    /// The relay works, and refuses this one mail.
    pub fn is_refusal(failure: &anyhow::Error) -> bool {
        failure
            .downcast_ref()
            .is_some_and(smtp::Error::is_permanent)
    }

    pub fn send(&self, to: &[Address], letter: &Letter) -> Result<()> {
        let message = self.message(to, letter)?;
        match &self.relay {
            Some(relay) => relay
                .send(&message)
                .map(drop)
                .context("the mail relay has not accepted the mail"),
            None => {
                let sent = SendmailTransport::new_with_command(SENDMAIL).send(&message);
                sent.with_context(|| {
                    format!("{SENDMAIL} has not accepted the mail; install a mail server, or set mail_relay")
                })
            }
        }
    }
}
