//! HTTP and HTTPS, on one connection that is kept alive.

use std::{
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ureq::{
    Agent,
    http::Uri,
    tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem},
};

use crate::{
    cockpit::{Reply, Transport},
    config::Token,
    sys::{files, text},
};

/// Above the 20 s in which the server must write its answer.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The token file is read again after this time.
const TOKEN_LIFE: Duration = Duration::from_millis(100);
const MAX_ANSWER: u64 = 1 << 30;

#[derive(Clone, Debug)]
pub struct ServerSettings {
    /// As `base_url` gives it.
    pub url: String,
    pub cluster: String,
    pub token: Token,
    pub ca_file: Option<PathBuf>,
    pub timeout: Duration,
}

/// The address in front of `/api`, from one that may end in a slash or in `/api`.
pub fn base_url(written: &str) -> Result<String> {
    let (scheme, rest) = written.trim().split_once("://").unwrap_or_default();
    let scheme = scheme.to_lowercase();
    ensure!(
        scheme == "http" || scheme == "https",
        "the URL must start with http:// or https://"
    );
    // The URL is not quoted, because these parts may hold a secret.
    ensure!(
        !rest.contains(['@', '?', '#']),
        "the URL must have no user, password, query or fragment"
    );
    let rest = rest.trim_end_matches('/');
    let url = format!(
        "{scheme}://{}",
        rest.strip_suffix("/api")
            .unwrap_or(rest)
            .trim_end_matches('/')
    );
    let is_sound = |uri: Uri| {
        let (host, authority) = (uri.host()?, uri.authority()?);
        (!host.is_empty() && (authority == host || uri.port().is_some())).then_some(())
    };
    url.parse()
        .ok()
        .and_then(is_sound)
        .with_context(|| format!("{} is no valid URL", text::excerpt(&url)))?;
    Ok(url)
}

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

pub struct Http {
    settings: ServerSettings,
    /// Made again after a failure, so that a mended CA file needs no restart.
    agent: Option<Agent>,
    /// With the time at which it was read.
    token: Option<(String, Instant)>,
}

impl Http {
    pub fn new(settings: ServerSettings) -> Self {
        Self {
            settings,
            agent: None,
            token: None,
        }
    }

    fn new_agent(&self) -> Result<Agent> {
        let mut roots = Vec::new();
        if self.settings.url.starts_with("https") {
            let system = rustls_native_certs::load_native_certs().certs;
            roots.extend(
                system
                    .iter()
                    .map(|der| Certificate::from_der(der).to_owned()),
            );
            roots.extend(
                self.settings
                    .ca_file
                    .as_deref()
                    .map(read_certificates)
                    .transpose()?
                    .unwrap_or_default(),
            );
        }
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
        )]
        let _already_installed = rustls::crypto::ring::default_provider().install_default();
        let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&roots));
        let timeout = Some(self.settings.timeout);
        let config = Agent::config_builder()
            .tls_config(tls.build())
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

    fn exchange(
        &self,
        agent: &Agent,
        token: &str,
        path: &str,
        body: Option<&[u8]>,
    ) -> Result<Reply> {
        let url = format!("{}/api/{path}", self.settings.url);
        let sent = match body {
            Some(body) => agent
                .post(url)
                .header("X-Auth-Token", token)
                .content_type("application/json")
                .send(body),
            None => agent.get(url).header("X-Auth-Token", token).call(),
        };
        let mut response = sent.map_err(|cause| self.explain(&cause))?;
        let status = response.status();
        if status.is_redirection() {
            let target = response
                .headers()
                .get("location")
                .and_then(|target| target.to_str().ok())
                .unwrap_or("elsewhere");
            bail!(
                "{} redirects to {}; redirects are not followed, so configure the final URL",
                self.settings.url,
                target.replace(token, "TOKEN")
            );
        }
        let body = response.body_mut().with_config().limit(MAX_ANSWER).reader();
        let body =
            io::read_to_string(text::decoder(body)).map_err(|cause| self.explain(&cause.into()))?;
        // A proxy's error page may echo the request.
        Ok(Reply {
            status: status.as_u16(),
            body: if status.is_success() || token.len() < 16 {
                body
            } else {
                body.replace(token, "TOKEN")
            },
        })
    }

    fn explain(&self, cause: &ureq::Error) -> anyhow::Error {
        let (url, cause) = (&self.settings.url, cause.to_string());
        if cause.contains("certificate") {
            anyhow!(
                "the certificate of {url} is refused ({cause}); check its name and dates, and give a site CA as the CA file"
            )
        } else {
            anyhow!("no answer from {url}: {cause}")
        }
    }
}

impl Transport for Http {
    fn call(&mut self, path: &str, body: Option<&[u8]>) -> Result<Reply> {
        let fresh = self
            .token
            .take()
            .filter(|(_, read_at)| read_at.elapsed() < TOKEN_LIFE);
        let (token, read_at) = fresh.map_or_else(
            || {
                self.settings
                    .token
                    .read()
                    .map(|token| (token, Instant::now()))
            },
            Ok,
        )?;
        let agent = self.agent.take().map_or_else(|| self.new_agent(), Ok)?;
        let reply = self.exchange(&agent, &token, path, body)?;
        self.agent = Some(agent);
        self.token = Some((token, read_at));
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_urls_as_people_write_them() {
        for written in [
            "https://cc.test/x",
            " HTTPS://cc.test/x// ",
            "https://cc.test/x/api",
            "https://cc.test/x/api/",
        ] {
            assert_eq!(base_url(written).unwrap(), "https://cc.test/x");
        }
        assert_eq!(base_url("http://[::1]:8080/").unwrap(), "http://[::1]:8080");
        assert_eq!(base_url("http://api").unwrap(), "http://api");
    }

    #[test]
    fn refuses_the_rest() {
        for written in [
            "cc.test",
            "ftp://cc.test",
            "http://",
            "http://a b",
            "http://cc.test:99999",
            "http://me:secret@cc.test",
        ] {
            assert!(
                !base_url(written)
                    .unwrap_err()
                    .to_string()
                    .contains("secret"),
                "{written}"
            );
        }
    }
}
