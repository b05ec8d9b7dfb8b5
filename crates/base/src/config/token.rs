//! The API token. No message here ever quotes it.

use std::{fmt, path::PathBuf};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Deserialize;

use crate::sys::files;

/// The length of an Ed25519 signature in base64.
const SIGNATURE: usize = 86;
const MAX_FILE: u64 = 64 << 10;

#[derive(Clone)]
pub enum Token {
    Inline(String),
    /// Read again and again, so that it can be replaced.
    File(PathBuf),
}

impl fmt::Debug for Token {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Token")
    }
}

/// What a token says about itself. Only the server can tell whether it is genuine.
#[derive(Debug, Deserialize)]
pub struct Claims {
    #[serde(default)]
    pub roles: Vec<String>,
    pub exp: Option<f64>,
}

/// Each holder has an account of its own on the server, so that its token can be revoked alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Bridge,
    Watch,
    Collectors,
}

impl Holder {
    pub const ALL: [Self; 3] = [Self::Bridge, Self::Watch, Self::Collectors];

    pub fn account(self) -> &'static str {
        match self {
            Self::Bridge => "ccsync-bridge",
            Self::Watch => "ccsync-watch",
            Self::Collectors => "ccsync-collectors",
        }
    }

    /// The server's job routes refuse `api` with `support` or `user` beside it.
    pub fn roles(self) -> &'static str {
        match self {
            Self::Bridge => "api",
            Self::Watch => "api,support",
            Self::Collectors => "api,user",
        }
    }

    /// The usual name of its file.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Bridge => "token",
            Self::Watch => "watch-token",
            Self::Collectors => "collector-token",
        }
    }

    pub fn how_to_make_a_token(self) -> String {
        let (account, roles) = (self.account(), self.roles());
        format!(
            "as the server's user in its directory, run: cc-backend -add-user {account}:{roles}: (unless that account exists); cc-backend -jwt {account}"
        )
    }
}

impl Claims {
    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|other| other == role)
    }

    /// `api` alone reads and deletes every job. With `user` beside it, the server shows only that user's.
    pub fn can_read_all_jobs(&self) -> bool {
        self.roles == ["api"] || self.has_role("admin") || self.has_role("support")
    }
}

/// Finds the token in what people paste: alone, in quotes, after `Bearer`, or in the output of
/// `cc-backend -jwt`.
fn extract(text: &str) -> Result<String> {
    let uncommented = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let words: Vec<&str> = uncommented
        .flat_map(str::split_whitespace)
        .map(|word| word.trim_matches(['"', '\'']))
        .collect();
    let plain = |word: &&str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_graphic());
    let is_jwt = |word: &&str| word.starts_with("eyJ") && word.split('.').count() == 3;
    let jwts: Vec<&str> = words
        .iter()
        .flat_map(|word| word.split(['=', '"', '\'']))
        .filter(is_jwt)
        .collect();
    let token = match (&words[..], &jwts[..]) {
        ([], _) => anyhow::bail!("it is empty"),
        // Words may follow, unless they could be the rest of a token that was wrapped.
        (_, [jwt])
            if words.last().is_some_and(|last| last.ends_with(jwt))
                || jwt
                    .rsplit('.')
                    .next()
                    .is_some_and(|signature| signature.len() == SIGNATURE) =>
        {
            Some(*jwt)
        }
        (_, [_, _, ..]) => anyhow::bail!("it holds more than one token"),
        ([word] | ["Bearer", word], _) => Some(*word),
        _ => None,
    };
    token
        .filter(plain)
        .map(str::to_owned)
        .context("it holds no token, which is one word on one line")
}

impl Token {
    pub fn inline(text: &str) -> Result<Self> {
        extract(text).map(Self::Inline)
    }

    pub fn read(&self) -> Result<String> {
        match self {
            Self::Inline(token) => Ok(token.clone()),
            Self::File(path) => extract(&files::read_text(path, MAX_FILE)?)
                .with_context(|| format!("cannot use {}", path.display())),
        }
    }

    pub fn claims(&self) -> Result<Claims> {
        let token = self.read()?;
        let payload = token
            .split('.')
            .nth(1)
            .and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
        payload
            .and_then(|json| serde_json::from_slice(&json).ok())
            .context("the token is not a JWT")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JWT: &str = "eyJhIjoxfQ.eyJyb2xlcyI6WyJhcGkiXSwiZXhwIjo1fQ.c2ln";

    #[test]
    fn finds_the_token_in_what_people_paste() {
        for form in [
            "@",
            " @ \n\n",
            "\"@\"",
            "Bearer @",
            "# ours\n@",
            "JWT=@",
            "JWT: Successfully generated JWT for user 'a': @\n",
        ] {
            assert_eq!(extract(&form.replace('@', JWT)).unwrap(), JWT, "{form}");
        }
    }

    #[test]
    fn takes_the_whole_output_of_the_server() {
        let token = format!("{JWT}{}", "A".repeat(82));
        assert_eq!(
            extract(&format!(
                "JWT: for user 'a': {token}\nNo errors, server flag not set.\n"
            ))
            .unwrap(),
            token
        );
    }

    #[test]
    fn refuses_without_quoting() {
        let wrapped = format!("{}\n{}", &JWT[..48], &JWT[48..]);
        for (text, cause) in [
            ("\n", "empty"),
            (&wrapped, "one word"),
            (&format!("{JWT}\n{JWT}"), "more than one"),
        ] {
            let error = extract(text).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("eyJ"), "{error}");
        }
    }

    #[test]
    fn reads_the_claims() {
        let claims = Token::inline(JWT).unwrap().claims().unwrap();
        assert_eq!(
            (claims.roles, claims.exp),
            (vec!["api".to_owned()], Some(5.0))
        );
    }
}
