//! The server's secret keys. cc-backend 1.5 has them in `.env`, and later versions in `config.json`.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use regex_lite::{Captures, Regex};
use ring::{
    rand::{self, SystemRandom},
    signature::{Ed25519KeyPair, KeyPair},
};

use super::directory;

const FILES: [&str; 2] = [".env", "config.json"];
/// 64 bytes in base64: a seed of 32 bytes, and then the public key.
const PRIVATE_KEY: &str = "[A-Za-z0-9+/]{86}==";
const SEED_LENGTH: usize = 32;
const SESSION_KEY: &str = r#"(?i)(session[-_]?key"?\s*[:=]\s*["']?)[A-Za-z0-9+/=]+"#;

fn random_bytes() -> Result<[u8; SEED_LENGTH]> {
    let random = rand::generate(&SystemRandom::new());
    Ok(random
        .map_err(|_| anyhow!("the system gives no random numbers"))?
        .expose())
}

pub fn random_password() -> Result<String> {
    Ok(BASE64_URL_SAFE_NO_PAD.encode(&random_bytes()?[..18]))
}

/// Both halves are in base64.
struct Pair {
    private: String,
    public: String,
}

impl Pair {
    fn of_seed(seed: &[u8]) -> Option<Self> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).ok()?;
        let public = pair.public_key().as_ref();
        Some(Self {
            private: BASE64_STANDARD.encode([seed, public].concat()),
            public: BASE64_STANDARD.encode(public),
        })
    }

    /// A private key proves itself, so the name under which a version keeps it does not matter.
    fn find_in(text: &str) -> Result<Option<Self>> {
        for candidate in Regex::new(PRIVATE_KEY)?.find_iter(text) {
            let Ok(bytes) = BASE64_STANDARD.decode(candidate.as_str()) else {
                continue;
            };
            let pair = Self::of_seed(&bytes[..SEED_LENGTH]);
            if let Some(pair) = pair.filter(|pair| pair.private == candidate.as_str()) {
                return Ok(Some(pair));
            }
        }
        Ok(None)
    }
}

/// Replaces the keys of tokens and of sessions, keeps every other byte, and returns the new public key.
pub fn replace_in(server: &Path) -> Result<Vec<u8>> {
    let mut texts = Vec::new();
    for name in FILES.into_iter().filter(|name| server.join(name).exists()) {
        texts.push((name, directory::read(server, name)?));
    }
    let all = String::from_iter(texts.iter().map(|(_, text)| text.as_str()));
    let old = Pair::find_in(&all)?
        .context("neither .env nor config.json has the server's private key")?;
    let new = Pair::of_seed(&random_bytes()?).context("cannot make a key")?;
    let session_key = BASE64_STANDARD.encode(random_bytes()?);
    let with_session_key = |found: &Captures| format!("{}{session_key}", &found[1]);
    for (name, text) in texts {
        let text = text
            .replace(&old.private, &new.private)
            .replace(&old.public, &new.public);
        let text = Regex::new(SESSION_KEY)?.replace_all(&text, with_session_key);
        directory::write(server, name, &text)?;
    }
    Ok(BASE64_STANDARD.decode(new.public)?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn keys_in_config_json_are_replaced_under_any_name() {
        let old = Pair::of_seed(&[1; 32]).unwrap();
        let server = tempfile::tempdir().unwrap();
        let path = server.path().join("config.json");
        let config = json!({"auth": {"session-key": "67d829bf", "jwts": {"a": old.public, "b": old.private, "max-age": "1h"}}});
        fs::write(&path, config.to_string()).unwrap();

        let public = replace_in(server.path()).unwrap();

        let auth =
            serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap()["auth"].take();
        let bytes = |value: &Value| BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
        assert_ne!(auth["jwts"]["a"], old.public);
        assert_eq!(bytes(&auth["jwts"]["a"]), public);
        assert_eq!(bytes(&auth["jwts"]["b"])[32..], public);
        assert_eq!(bytes(&auth["session-key"]).len(), 32);
        assert_eq!(auth["jwts"]["max-age"], "1h");
    }
}
