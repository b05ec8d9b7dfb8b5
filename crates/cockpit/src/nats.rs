//! The connection to a NATS broker. Its client runs on a thread of its own.

use std::{fmt::Display, thread, time::Duration};

use anyhow::Context;
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, RequestErrorKind};
use base::config::{NatsSettings, Secret, TlsFiles};
use futures_util::StreamExt;
use tokio::{
    runtime::{self, Runtime},
    sync::mpsc::{self, UnboundedReceiver},
};

use crate::{Broker, Failure, OutageCause, tls};

/// Every reader of InfluxDB's line protocol skips it.
const COMMENT: &str = "# ccsync asks whether anybody listens\n";
const TIME_FOR_NO_LISTENERS: Duration = Duration::from_millis(500);

struct Session {
    client: Client,
    /// The broker's errors, and the end of the connection.
    mishaps: UnboundedReceiver<Event>,
}

pub struct Nats {
    settings: NatsSettings,
    tls: TlsFiles,
    timeout: Duration,
    /// Dropped after a failure, or the client would later send what we have given up on.
    connected: Option<(Session, Runtime)>,
}

fn down(cause: impl Display) -> Failure {
    let words = format!("no answer from the NATS broker: {cause}");
    Failure::Outage(OutageCause::BrokerDown, words)
}

fn refused(cause: impl Display) -> Failure {
    let words = format!("the NATS broker cannot be used: {cause:#}");
    Failure::Outage(OutageCause::BrokerRefuses, words)
}

impl Session {
    async fn publish(&self, subject: &str, message: String) -> Result<(), Failure> {
        let published = self.client.publish(subject.to_owned(), message.into());
        published.await.map_err(down)
    }

    /// The client's own flush waits only for the socket. A message to ourselves, or the broker's
    /// refusal of that, shows that it has handled all before.
    async fn round_trip(&mut self) -> Result<(), Failure> {
        let inbox = self.client.new_inbox();
        let mut echo = self.client.subscribe(inbox.clone()).await.map_err(down)?;
        self.publish(&inbox, String::new()).await?;
        let mut has_echo = false;
        loop {
            let mishap = tokio::select! {
                biased;
                mishap = self.mishaps.recv() => mishap.unwrap_or(Event::Closed),
                Some(_) = echo.next(), if !has_echo => {
                    has_echo = true;
                    continue;
                }
                // The client hands on errors by another task.
                () = tokio::time::sleep(Duration::from_millis(2)), if has_echo => return Ok(()),
            };
            let words = mishap.to_string().to_lowercase();
            if words.contains(&inbox.to_lowercase()) {
                return Ok(());
            }
            if !words.contains("_inbox.") {
                return Err(match mishap {
                    Event::ServerError(cause) => refused(cause),
                    other => down(other),
                });
            }
        }
    }
}

impl Nats {
    pub fn new(settings: &NatsSettings, tls: &TlsFiles, timeout: Duration) -> Self {
        Self {
            settings: settings.clone(),
            tls: tls.clone(),
            timeout,
            connected: None,
        }
    }

    fn options(&self) -> anyhow::Result<ConnectOptions> {
        let settings = &self.settings;
        let mut options = ConnectOptions::new()
            .name("ccsync")
            .connection_timeout(self.timeout)
            .request_timeout(Some(TIME_FOR_NO_LISTENERS));
        if let Some(user) = &settings.user {
            let password = settings.password.as_ref().map(Secret::read).transpose()?;
            options = options.user_and_password(user.clone(), password.unwrap_or_default());
        }
        if let Some(secret) = &settings.credentials {
            let signed = options.credentials(&(secret.read()? + "\n")).ok();
            options = signed.context("the credentials file has no JWT and seed")?;
        }
        if let Some(secret) = &settings.nkey_seed {
            let text = secret.read()?;
            let mut lines = text.lines().map(str::trim);
            let seed = lines.find(|line| line.starts_with("SU"));
            let seed = seed.context("the NKey file has no user's seed, which begins with SU")?;
            options = options.nkey(seed.into());
        }
        // A broker can ask for TLS whatever the URL says.
        match tls::client_config(&self.tls) {
            Ok(config) => Ok(options.tls_client_config(config).tls_optional()),
            Err(_) => tls::check_files(&self.tls).map(|()| options),
        }
    }

    fn connect(&self) -> Result<(Session, Runtime), Failure> {
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("nats")
            .enable_all()
            .build()
            .map_err(down)?;
        let (report, mishaps) = mpsc::unbounded_channel();
        let options = self.options().map_err(refused)?;
        let options = options.event_callback(move |event| {
            if let Event::ServerError(_) | Event::Disconnected | Event::Closed = event {
                let _ = report.send(event);
            }
            async {}
        });
        let addresses = self.settings.addresses();
        let connected = runtime.block_on(options.connect(&addresses));
        let client = connected.map_err(|cause| {
            use ConnectErrorKind::{Authentication, AuthorizationViolation, Tls};
            let message = format!("{}: {cause}", addresses.join(", "));
            match cause.kind() {
                Authentication | AuthorizationViolation | Tls => refused(message),
                _ => down(message),
            }
        })?;
        Ok((Session { client, mishaps }, runtime))
    }

    fn with_session<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Session) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (mut session, runtime) = match self.connected.take() {
            Some((session, runtime)) if session.mishaps.is_empty() => (session, runtime),
            _ => self.connect()?,
        };
        let timed = async { tokio::time::timeout(self.timeout, work(&mut session)).await };
        let result = runtime.block_on(timed).map_err(down)??;
        self.connected = Some((session, runtime));
        Ok(result)
    }
}

impl Broker for Nats {
    fn settings(&self) -> &NatsSettings {
        &self.settings
    }

    fn longest_message(&mut self) -> Result<usize, Failure> {
        self.with_session(async |session| Ok(session.client.max_payload()))
    }

    fn publish(&mut self, subject: &str, messages: Vec<String>) -> Result<(), Failure> {
        log::debug!("request: publishing {} on {subject}", messages.len());
        self.with_session(async |session| {
            for message in messages {
                session.publish(subject, message).await?;
            }
            session.round_trip().await
        })
    }

    fn may_have_listeners(&mut self, subject: &str) -> Result<bool, Failure> {
        self.with_session(async |session| {
            let question = session.client.request(subject.to_owned(), COMMENT.into());
            let answer = question.await;
            session.round_trip().await?;
            Ok(!answer.is_err_and(|cause| cause.kind() == RequestErrorKind::NoResponders))
        })
    }

    fn pause(&mut self, time: Duration) {
        thread::sleep(time);
    }
}
