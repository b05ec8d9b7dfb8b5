//! The real way to the server: HTTP or HTTPS on connections that are kept alive, and the broker if there is one.

use std::{
    io,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use base::{
    config::Server,
    sys::{parallel, text, time},
};
use http::{Method, Response};
use jiff::fmt::rfc2822;
use ureq::{
    Agent, Body,
    unversioned::{
        resolver::DefaultResolver,
        transport::{Connector, TcpConnector},
    },
};

use crate::{
    Broker, Failure, Nats, OutageCause, Reply, Request, Transport, tls,
    transport::{self, BodyReader},
};

/// Fewer requests than this are not worth a further connection.
const REQUESTS_FOR_A_CONNECTION: usize = 4;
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

pub struct Connection {
    server: Server,
    nats: Option<Nats>,
    /// Made again after a failure, so that a fixed CA file needs no restart.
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
    let until_the_date = || Some(rfc2822::parse(header).ok()?.timestamp().as_second() - now);
    let seconds = header.trim().parse().ok().or_else(until_the_date)?;
    Some(Duration::from_secs(seconds.clamp(0, LONGEST_PAUSE) as u64))
}

fn tls_error(error: &ureq::Error) -> Option<&rustls::Error> {
    match error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref()?.downcast_ref(),
        _ => None,
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

impl Connection {
    /// Nothing is connected before it is needed.
    pub fn new(server: &Server) -> Self {
        let nats = || Nats::new(&server.nats, &server.tls, server.timeout);
        Self {
            server: server.clone(),
            nats: server.nats.is_on().then(nats),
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
            .user_agent(concat!("ccsync/", env!("CARGO_PKG_VERSION")))
            .build();
        if !self.server.url.starts_with("https") {
            return Ok(config.into());
        }
        let tls = tls::TlsConnector(tls::client_config(&self.server.tls)?.into());
        let chain = ().chain(TcpConnector::default()).chain(tls);
        Ok(Agent::with_parts(config, chain, DefaultResolver::default()))
    }

    fn quiet_until(&self) -> MutexGuard<'_, Option<Instant>> {
        let guard = self.quiet_until.lock();
        guard.unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits as long as a request may take, and otherwise fails without one.
    fn keep_quiet(&self) -> Result<(), Failure> {
        let now = Instant::now();
        let left = self.quiet_until().unwrap_or(now).duration_since(now);
        if left > self.server.timeout {
            let words = format!("{} has asked for a pause with Retry-After", self.server.url);
            return Err(Failure::Outage(OutageCause::Throttled, words));
        }
        thread::sleep(left);
        Ok(())
    }

    fn exchange(
        &self,
        agent: &Agent,
        token: &str,
        request: &Request,
        read: Option<&mut BodyReader>,
    ) -> Result<Reply, Failure> {
        let url = &self.server.url;
        let below = if request.path.starts_with('/') {
            ""
        } else {
            "/api/"
        };
        let head = http::Request::builder()
            .method(&request.method)
            .uri(format!("{url}{below}{}", request.path))
            .header("X-Auth-Token", token);
        let send = || match request.method {
            Method::GET => agent.run(head.body(())?),
            _ => {
                let head = head.header("Content-Type", "application/json");
                agent.run(head.body(&request.body)?)
            }
        };
        let mut response = send().map_err(|cause| self.explain(&cause))?;
        let status = response.status();
        if let Some(asked) = header(&response, "retry-after").filter(|_| !status.is_success()) {
            let pause = pause_asked_for(asked, time::now());
            *self.quiet_until() = pause.map(|pause| Instant::now() + pause);
        }
        if status.is_redirection() {
            let target = header(&response, "location").unwrap_or("elsewhere");
            let target = target.replace(token, "TOKEN");
            let advice = "redirects are not followed, so configure the final URL";
            let words = format!("{url} redirects to {target}; {advice}");
            return Err(Failure::Outage(OutageCause::Redirect, words));
        }
        if let Some(read) = read
            && status == 200
        {
            read(&mut response.body_mut().as_reader());
            return Ok(Reply {
                status: 200,
                body: String::new(),
            });
        }
        let bytes = response.body_mut().with_config().limit(MAX_ANSWER).reader();
        let mut body = io::read_to_string(text::decoder(bytes))
            .map_err(|cause| self.explain(&cause.into()))?;
        // A proxy's error page may echo the request.
        if !status.is_success() && token.len() >= SHORTEST_REAL_TOKEN {
            body = body.replace(token, "TOKEN");
        }
        let status = status.as_u16();
        Ok(Reply { status, body })
    }

    fn explain(&self, error: &ureq::Error) -> Failure {
        let url = &self.server.url;
        let cause = match tls_error(error) {
            Some(rustls::Error::InvalidCertificate(_)) => OutageCause::Certificate,
            Some(rustls::Error::AlertReceived(_)) => OutageCause::ClientCertificate,
            Some(rustls::Error::InvalidMessage(_)) => OutageCause::PlainPort,
            _ => OutageCause::NoAnswer,
        };
        let words = match cause {
            OutageCause::Certificate => format!(
                "the certificate of {url} is refused ({error}); check its name and dates, and name your CA's or the server's certificate in ca_file (CCSYNC_CA_FILE)"
            ),
            OutageCause::ClientCertificate => format!(
                "{url} has ended the TLS handshake ({error}); it may want a client certificate, or another one"
            ),
            _ => format!("no answer from {url}: {error}"),
        };
        Failure::Outage(cause, words)
    }

    fn prepare(&mut self) -> Result<(Agent, FreshToken), Failure> {
        self.keep_quiet()?;
        let token = match self.token.take() {
            Some(token) if token.read_at.elapsed() < TOKEN_LIFE => token,
            _ => FreshToken {
                text: (self.server.token.read()).map_err(outage(OutageCause::TokenFile))?,
                read_at: Instant::now(),
            },
        };
        let agent = self.agent.take().map_or_else(|| self.new_agent(), Ok);
        Ok((agent.map_err(outage(OutageCause::CaFile))?, token))
    }
}

impl Transport for Connection {
    fn call(&mut self, request: &Request) -> Result<Reply, Failure> {
        self.call_all(std::slice::from_ref(request)).swap_remove(0)
    }

    fn stream(&mut self, request: &Request, read: &mut BodyReader) -> Result<Reply, Failure> {
        let (agent, token) = self.prepare()?;
        log::debug!("request: {} {}", request.method, request.path);
        let reply = self.exchange(&agent, &token.text, request, Some(read))?;
        self.agent = Some(agent);
        Ok(reply)
    }

    fn call_all(&mut self, requests: &[Request]) -> Vec<Result<Reply, Failure>> {
        let (agent, token) = match self.prepare() {
            Ok(prepared) => prepared,
            Err(failure) => return vec![Err(failure)],
        };
        let exchange = |request @ Request { method, path, .. }: &Request| {
            let began = Instant::now();
            let reply = self.exchange(&agent, &token.text, request, None);
            let outcome = match &reply {
                Ok(reply) => format!("{} after {:.1?}", reply.status, began.elapsed()),
                Err(failure) => failure.to_string(),
            };
            log::debug!("request: {method} {path}: {outcome}");
            reply
        };
        let useful = requests.len() / REQUESTS_FOR_A_CONNECTION;
        let threads = useful.clamp(1, self.server.parallel_requests);
        let replies =
            parallel::map_while(requests, threads, exchange, transport::lets_others_follow);
        if replies.iter().all(Result::is_ok) {
            self.agent = Some(agent);
            self.token = Some(token);
        }
        replies
    }

    fn wave_length(&self) -> usize {
        match self.server.parallel_requests {
            1 => 1,
            several => several * REQUESTS_FOR_A_CONNECTION,
        }
    }

    fn broker(&mut self) -> Option<&mut dyn Broker> {
        Some(self.nats.as_mut()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_forms_of_retry_after() {
        let seconds = |header| pause_asked_for(header, 1_800_000_000).map(|pause| pause.as_secs());
        let headers = [" 7", "Fri, 15 Jan 2027 08:00:30 GMT", "999999", "-5"];
        assert_eq!(headers.map(seconds), [7, 30, 3600, 0].map(Some));
        assert_eq!(seconds("soon"), None);
    }
}
