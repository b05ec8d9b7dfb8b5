//! How to reach a NATS broker. No message here ever quotes a secret.

use std::{fmt, path::PathBuf};

use anyhow::{Context, Result, ensure};
use http::Uri;

use crate::sys::{files, text::excerpt};

const MAX_FILE: u64 = 64 << 10;

#[derive(Clone)]
pub enum Secret {
    Inline(String),
    File(PathBuf),
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Secret")
    }
}

impl Secret {
    pub fn read(&self) -> Result<String> {
        match self {
            Self::Inline(text) => Ok(text.clone()),
            Self::File(path) => {
                let text = files::read_text(path, MAX_FILE)?.trim().to_owned();
                ensure!(!text.is_empty(), "{} is empty", path.display());
                Ok(text)
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct NatsSettings {
    /// Those of one cluster of brokers. There is none if the site has no NATS.
    pub urls: Vec<String>,
    /// For the URLs that have none.
    pub port: u16,
    pub subject: String,
    pub chosen_server_subject: Option<String>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub credentials: Option<Secret>,
    pub nkey_seed: Option<Secret>,
    /// Jobs never go by REST, even if the server would take them.
    pub is_the_only_way: bool,
}

impl Default for NatsSettings {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            port: 4222,
            subject: "jobs".into(),
            chosen_server_subject: None,
            user: None,
            password: None,
            credentials: None,
            nkey_seed: None,
            is_the_only_way: false,
        }
    }
}

impl NatsSettings {
    pub fn is_on(&self) -> bool {
        !self.urls.is_empty()
    }

    pub fn addresses(&self) -> Vec<String> {
        let with_port = |url: &String| match url.parse::<Uri>() {
            Ok(uri) if uri.port().is_none() => format!("{url}:{}", self.port),
            _ => url.clone(),
        };
        self.urls.iter().map(with_port).collect()
    }

    /// Where a server in NATS mode listens.
    pub fn server_subject(&self) -> &str {
        self.chosen_server_subject
            .as_deref()
            .unwrap_or(&self.subject)
    }

    pub fn server_hears_the_events(&self) -> bool {
        self.server_subject() == self.subject
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        [&self.password, &self.credentials, &self.nkey_seed]
            .into_iter()
            .flatten()
    }
}

pub fn url(written: &str) -> Result<String> {
    ensure!(
        !written.contains(['@', '?', '#']),
        "the URL must have no user, password or query; give the user and the password in nats_user and nats_password_file (CCSYNC_NATS_USER, CCSYNC_NATS_PASSWORD_FILE)"
    );
    let (scheme, address) = written.split_once("://").unwrap_or(("nats", written));
    let scheme = scheme.to_lowercase();
    ensure!(
        scheme == "nats" || scheme == "tls",
        "the URL must start with nats:// or tls://"
    );
    let url = format!("{scheme}://{}", address.trim_end_matches('/'));
    let is_valid =
        super::url::has_host_and_sound_port(&url) && !address.trim_end_matches('/').contains('/');
    is_valid
        .then_some(url)
        .with_context(|| format!("{} is not a host with a port", excerpt(address)))
}

pub fn subject(written: &str) -> Result<String> {
    let is_a_word = |word: &str| {
        !matches!(word, "" | "*" | ">")
            && !word.contains(|c: char| c.is_whitespace() || c.is_control())
    };
    ensure!(
        written.split('.').all(is_a_word),
        "{} is not a subject to publish on; write one such as cc.job.event",
        excerpt(written)
    );
    Ok(written.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_addresses_as_people_write_them() {
        let urls =
            ["broker", "NATS://broker:5/", "tls://[::1]"].map(|written| url(written).unwrap());
        let settings = NatsSettings {
            urls: urls.into(),
            ..NatsSettings::default()
        };
        assert_eq!(
            settings.addresses(),
            ["nats://broker:4222", "nats://broker:5", "tls://[::1]:4222"]
        );
    }

    #[test]
    fn refuses_secrets_in_a_url_and_patterns_in_a_subject() {
        for written in [
            "nats://ann:secret@broker",
            "secret@broker",
            "http://broker",
            "broker:x",
            "broker/jobs",
        ] {
            assert!(!url(written).unwrap_err().to_string().contains("secret"));
        }
        for written in ["a b", "a.*", "a..b", "a\r\nPUB"] {
            assert!(subject(written).is_err(), "{written}");
        }
    }
}
