//! The connection to a NATS broker. Its client runs on a thread of its own.

use std::{fmt::Display, thread, time::Duration};

use anyhow::Context;
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, RequestErrorKind};
use futures_util::StreamExt;
use tokio::{
    runtime::{self, Runtime},
    sync::mpsc::{self, UnboundedReceiver},
};

use super::{Broker, Failure, OutageCause, tls};
use crate::config::{NatsSettings, Secret, TlsFiles};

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
    Failure::Outage(
        OutageCause::BrokerDown,
        format!("no answer from the NATS broker: {cause}"),
    )
}

fn refused(cause: impl Display) -> Failure {
    Failure::Outage(
        OutageCause::BrokerRefuses,
        format!("the NATS broker cannot be used: {cause:#}"),
    )
}

fn failure_of(mishap: Event) -> Failure {
    match mishap {
        Event::ServerError(cause) => refused(cause),
        other => down(other),
    }
}

impl Session {
    /// The client's own flush waits only for the socket. A message to ourselves, or the broker's
    /// refusal of that, shows that it has handled all before.
    async fn round_trip(&mut self) -> Result<(), Failure> {
        let inbox = self.client.new_inbox();
        let mut echo = self.client.subscribe(inbox.clone()).await.map_err(down)?;
        self.client
            .publish(inbox.clone(), "".into())
            .await
            .map_err(down)?;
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
                return Err(failure_of(mishap));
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
            options = options
                .credentials(&(secret.read()? + "\n"))
                .ok()
                .context("the credentials file has no JWT and seed")?;
        }
        if let Some(secret) = &settings.nkey_seed {
            let text = secret.read()?;
            let seed = text
                .lines()
                .map(str::trim)
                .find(|line| line.starts_with("SU"));
            options = options.nkey(
                seed.context("the NKey file has no user's seed, which begins with SU")?
                    .into(),
            );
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
        let options = self
            .options()
            .map_err(refused)?
            .event_callback(move |event| {
                if matches!(
                    event,
                    Event::ServerError(_) | Event::Disconnected | Event::Closed
                ) {
                    let _ = report.send(event);
                }
                async {}
            });
        let addresses = self.settings.addresses();
        match runtime.block_on(options.connect(&addresses)) {
            Ok(client) => Ok((Session { client, mishaps }, runtime)),
            Err(cause) => {
                let message = format!("{}: {cause}", addresses.join(", "));
                Err(match cause.kind() {
                    ConnectErrorKind::Authentication
                    | ConnectErrorKind::AuthorizationViolation
                    | ConnectErrorKind::Tls => refused(message),
                    _ => down(message),
                })
            }
        }
    }

    fn with_session<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Session) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let sound = self
            .connected
            .take()
            .filter(|(session, _)| session.mishaps.is_empty());
        let (mut session, runtime) = match sound {
            Some(connected) => connected,
            None => self.connect()?,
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
                session
                    .client
                    .publish(subject.to_owned(), message.into())
                    .await
                    .map_err(down)?;
            }
            session.round_trip().await
        })
    }

    fn may_have_listeners(&mut self, subject: &str) -> Result<bool, Failure> {
        self.with_session(async |session| {
            let answer = session
                .client
                .request(subject.to_owned(), COMMENT.into())
                .await;
            session.round_trip().await?;
            Ok(!answer.is_err_and(|cause| cause.kind() == RequestErrorKind::NoResponders))
        })
    }

    fn pause(&mut self, time: Duration) {
        thread::sleep(time);
    }
}
