//! HTTP and HTTPS, on connections that are kept alive.

use std::{
    io,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use ureq::{
    Agent,
    unversioned::{
        resolver::DefaultResolver,
        transport::{Connector, TcpConnector},
    },
};

use super::{
    Failure, Method, OutageCause, Reply, Request,
    tls::{self, TlsConnector},
    transport::{self, REQUESTS_FOR_A_CONNECTION},
};
use crate::{
    config::Server,
    sys::{parallel, text, time},
};

/// The token file is read again after this time.
const TOKEN_LIFE: Duration = Duration::from_millis(100);
/// In seconds, whatever `Retry-After` says.
const LONGEST_PAUSE: i64 = 3600;
const MAX_ANSWER: u64 = 1 << 30;
/// A shorter text could stand in any message by chance.
const SHORTEST_REAL_TOKEN: usize = 16;

struct FreshToken {
    text: String,
    read_at: Instant,
}

pub struct Http {
    server: Server,
    /// Made again after a failure, so that a mended CA file needs no restart.
    agent: Option<Agent>,
    token: Option<FreshToken>,
    /// From the last `Retry-After`.
    quiet_until: Mutex<Option<Instant>>,
}

fn outage(cause: OutageCause) -> impl Fn(anyhow::Error) -> Failure {
    move |error| Failure::Outage(cause, format!("{error:#}"))
}

/// `Retry-After` has seconds or a date.
fn pause_asked_for(header: &str, now: i64) -> Option<Duration> {
    let seconds = match header.trim().parse::<i64>() {
        Ok(seconds) => seconds,
        Err(_) => {
            jiff::fmt::rfc2822::DateTimeParser::new()
                .parse_timestamp(header)
                .ok()?
                .as_second()
                - now
        }
    };
    Some(Duration::from_secs(seconds.clamp(0, LONGEST_PAUSE) as u64))
}

fn tls_error(error: &ureq::Error) -> Option<&rustls::Error> {
    match error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref()?.downcast_ref(),
        _ => None,
    }
}

impl Http {
    pub fn new(server: Server) -> Self {
        Self {
            server,
            agent: None,
            token: None,
            quiet_until: Mutex::default(),
        }
    }

    fn new_agent(&self) -> Result<Agent> {
        let timeout = Some(self.server.timeout);
        let config = Agent::config_builder()
            .max_idle_connections(self.server.parallel_requests)
            .max_idle_connections_per_host(self.server.parallel_requests)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_send_request(timeout)
            .timeout_send_body(timeout)
            .timeout_recv_response(timeout)
            .timeout_recv_body(timeout)
            .http_status_as_error(false)
            // The token goes to the configured host and to no other.
            .max_redirects(0)
            .proxy(None)
            .user_agent(concat!("ccsync/", env!("CARGO_PKG_VERSION")));
        if !self.server.url.starts_with("https") {
            return Ok(config.build().into());
        }
        let connector = ()
            .chain(TcpConnector::default())
            .chain(TlsConnector(tls::client_config(&self.server.tls)?.into()));
        Ok(Agent::with_parts(
            config.build(),
            connector,
            DefaultResolver::default(),
        ))
    }

    fn quiet_until(&self) -> MutexGuard<'_, Option<Instant>> {
        self.quiet_until
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits as long as a request may take, and otherwise fails without one.
    fn keep_quiet(&self) -> Result<(), Failure> {
        let left = self.quiet_until().map_or(Duration::ZERO, |time| {
            time.saturating_duration_since(Instant::now())
        });
        if left > self.server.timeout {
            return Err(Failure::Outage(
                OutageCause::Throttled,
                format!("{} has asked for a pause with Retry-After", self.server.url),
            ));
        }
        thread::sleep(left);
        Ok(())
    }

    fn exchange(&self, agent: &Agent, token: &str, request: Request) -> Result<Reply, Failure> {
        let url = format!("{}/api/{}", self.server.url, request.path);
        let with_body = match request.method {
            Method::Get => None,
            Method::Post => Some(agent.post(&url)),
            Method::Patch => Some(agent.patch(&url)),
            Method::Delete => Some(agent.delete(&url).force_send_body()),
        };
        let sent = match with_body {
            Some(call) => call
                .header("X-Auth-Token", token)
                .content_type("application/json")
                .send(request.body),
            None => agent.get(&url).header("X-Auth-Token", token).call(),
        };
        let mut response = sent.map_err(|cause| self.explain(&cause))?;
        let status = response.status();
        if let Some(asked) = response.headers().get("retry-after")
            && !status.is_success()
        {
            let pause = asked
                .to_str()
                .ok()
                .and_then(|asked| pause_asked_for(asked, time::now()));
            *self.quiet_until() = pause.map(|pause| Instant::now() + pause);
        }
        if status.is_redirection() {
            let location = response.headers().get("location");
            let target = location
                .and_then(|target| target.to_str().ok())
                .unwrap_or("elsewhere");
            let message = format!(
                "{} redirects to {}; redirects are not followed, so configure the final URL",
                self.server.url,
                target.replace(token, "TOKEN")
            );
            return Err(Failure::Outage(OutageCause::Redirect, message));
        }
        let bytes = response.body_mut().with_config().limit(MAX_ANSWER).reader();
        let mut body = io::read_to_string(text::decoder(bytes))
            .map_err(|cause| self.explain(&cause.into()))?;
        // A proxy's error page may echo the request.
        if !status.is_success() && token.len() >= SHORTEST_REAL_TOKEN {
            body = body.replace(token, "TOKEN");
        }
        Ok(Reply {
            status: status.as_u16(),
            body,
        })
    }

    fn explain(&self, error: &ureq::Error) -> Failure {
        let url = &self.server.url;
        let no_answer = format!("no answer from {url}: {error}");
        match tls_error(error) {
            Some(rustls::Error::InvalidCertificate(_)) => Failure::Outage(
                OutageCause::Certificate,
                format!(
                    "the certificate of {url} is refused ({error}); check its name and dates, and give a site CA as the CA file"
                ),
            ),
            Some(rustls::Error::AlertReceived(_)) => Failure::Outage(
                OutageCause::ClientCertificate,
                format!(
                    "{url} has ended the TLS handshake ({error}); it may want a client certificate, or another one"
                ),
            ),
            Some(rustls::Error::InvalidMessage(_)) => {
                Failure::Outage(OutageCause::PlainPort, no_answer)
            }
            _ => Failure::Outage(OutageCause::NoAnswer, no_answer),
        }
    }
}

impl Http {
    fn logged_exchange(
        &self,
        agent: &Agent,
        token: &str,
        request: Request,
    ) -> Result<Reply, Failure> {
        let began = Instant::now();
        let reply = self.exchange(agent, token, request);
        let method = request.method.name();
        let path = request.path;
        match &reply {
            Ok(Reply { status, .. }) => log::debug!(
                "request: {method} {path}: {status} after {:.1?}",
                began.elapsed()
            ),
            Err(failure) => log::debug!("request: {method} {path}: {failure}"),
        }
        reply
    }

    fn prepare(&mut self) -> Result<(Agent, FreshToken), Failure> {
        self.keep_quiet()?;
        let token = match self.token.take() {
            Some(token) if token.read_at.elapsed() < TOKEN_LIFE => token,
            _ => FreshToken {
                text: self
                    .server
                    .token
                    .read()
                    .map_err(outage(OutageCause::TokenFile))?,
                read_at: Instant::now(),
            },
        };
        let agent = match self.agent.take() {
            Some(agent) => agent,
            None => self.new_agent().map_err(outage(OutageCause::CaFile))?,
        };
        Ok((agent, token))
    }

    /// See `Transport::call_all`.
    pub fn call_all(&mut self, requests: &[Request]) -> Vec<Result<Reply, Failure>> {
        let (agent, token) = match self.prepare() {
            Ok(prepared) => prepared,
            Err(failure) => return vec![Err(failure)],
        };
        let threads =
            (requests.len() / REQUESTS_FOR_A_CONNECTION).clamp(1, self.server.parallel_requests);
        let replies = parallel::map_while(
            requests,
            threads,
            |request| self.logged_exchange(&agent, &token.text, *request),
            transport::lets_others_follow,
        );
        if replies.iter().all(Result::is_ok) {
            self.agent = Some(agent);
            self.token = Some(token);
        }
        replies
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_forms_of_retry_after() {
        let seconds = |header| pause_asked_for(header, 1_800_000_000).map(|pause| pause.as_secs());
        assert_eq!(
            [
                " 7",
                "Fri, 15 Jan 2027 08:00:30 GMT",
                "999999",
                "-5",
                "soon"
            ]
            .map(seconds),
            [Some(7), Some(30), Some(3600), Some(0), None]
        );
    }
}
