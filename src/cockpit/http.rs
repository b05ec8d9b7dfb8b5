//! HTTP and HTTPS, on one connection that is kept alive.

use std::{
    io,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use ureq::{
    Agent,
    tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem},
};

use super::{Failure, Method, OutageCause, Reply, Request, Transport};
use crate::{
    config::Server,
    sys::{files, text, time},
};

/// The token file is read again after this time.
const TOKEN_LIFE: Duration = Duration::from_millis(100);
/// In seconds, whatever `Retry-After` says.
const LONGEST_PAUSE: i64 = 3600;
const MAX_ANSWER: u64 = 1 << 30;
/// A shorter text could stand in any message by chance.
const SHORTEST_REAL_TOKEN: usize = 16;

pub fn read_certificates(path: &Path) -> Result<Vec<Certificate<'static>>> {
    let pem = files::read_text(path, 16 << 20)?;
    let mut certificates = Vec::new();
    for item in parse_pem(pem.as_bytes()) {
        if let PemItem::Certificate(certificate) =
            item.with_context(|| format!("{} is no PEM file", path.display()))?
        {
            certificates.push(certificate);
        }
    }
    ensure!(
        !certificates.is_empty(),
        "{} holds no PEM certificate",
        path.display()
    );
    Ok(certificates)
}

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
    quiet_until: Option<Instant>,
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
            quiet_until: None,
        }
    }

    fn trusted_certificates(&self) -> Result<Vec<Certificate<'static>>> {
        let mut trusted = Vec::new();
        if self.server.url.starts_with("https") {
            let system = rustls_native_certs::load_native_certs().certs;
            trusted.extend(
                system
                    .iter()
                    .map(|der| Certificate::from_der(der).to_owned()),
            );
            if let Some(file) = &self.server.ca_file {
                trusted.extend(read_certificates(file)?);
            }
        }
        Ok(trusted)
    }

    fn new_agent(&self) -> Result<Agent> {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
        )]
        let _already_installed = rustls::crypto::ring::default_provider().install_default();
        let roots = RootCerts::new_with_certs(&self.trusted_certificates()?);
        let timeout = Some(self.server.timeout);
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(roots).build())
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
        Ok(config.build().into())
    }

    /// Waits as long as a request may take, and otherwise fails without one.
    fn keep_quiet(&self) -> Result<(), Failure> {
        let left = self.quiet_until.map_or(Duration::ZERO, |time| {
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

    fn exchange(&mut self, agent: &Agent, token: &str, request: Request) -> Result<Reply, Failure> {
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
            self.quiet_until = pause.map(|pause| Instant::now() + pause);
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
            Some(rustls::Error::InvalidMessage(_)) => {
                Failure::Outage(OutageCause::PlainPort, no_answer)
            }
            _ => Failure::Outage(OutageCause::NoAnswer, no_answer),
        }
    }
}

impl Transport for Http {
    fn call(&mut self, request: Request) -> Result<Reply, Failure> {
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
        let began = Instant::now();
        let reply = self.exchange(&agent, &token.text, request);
        let method = request.method.name();
        let path = request.path;
        match &reply {
            Ok(Reply { status, .. }) => log::debug!(
                "request: {method} {path}: {status} after {:.1?}",
                began.elapsed()
            ),
            Err(failure) => log::debug!("request: {method} {path}: {failure}"),
        }
        if reply.is_ok() {
            self.agent = Some(agent);
            self.token = Some(token);
        }
        reply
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
