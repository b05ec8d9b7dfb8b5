//! Tokens that the stand-in and a real cc-backend under test both accept.

use base64::prelude::*;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde_json::{Value, json};

use super::{
    model::{Reply, Version, error},
    now,
};

/// No secret: the servers that trust it live for one test.
const SEED: [u8; 32] = [7; 32];

fn key() -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&SEED).unwrap()
}

pub const STOCK_ENVIRONMENT: &str = include_str!("../samples/stock-keys.env");

fn stock_key() -> Ed25519KeyPair {
    let private = STOCK_ENVIRONMENT.split('"').nth(3).unwrap();
    Ed25519KeyPair::from_seed_unchecked(&BASE64_STANDARD.decode(private).unwrap()[..32]).unwrap()
}

/// As a server with the keys of `cc-backend -init` makes it. Only the stand-in accepts it.
pub fn stock() -> String {
    signed_with(&stock_key(), &["api"], 90 * 86_400)
}

pub fn with(roles: &[&str], lifetime: i64) -> String {
    signed_with(&key(), roles, lifetime)
}

fn signed_with(key: &Ed25519KeyPair, roles: &[&str], lifetime: i64) -> String {
    let claims =
        json!({"sub": "bridge", "roles": roles, "iat": now() - 100_000, "exp": now() + lifetime});
    let signed = [json!({"alg": "EdDSA", "typ": "JWT"}), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    format!(
        "{signed}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(key.sign(signed.as_bytes()))
    )
}

pub fn good() -> String {
    with(&["api"], 90 * 86_400)
}

pub fn watch() -> String {
    with(&["api", "support"], 90 * 86_400)
}

pub fn may_read_series(token: &str) -> bool {
    genuine_claims(token).is_some_and(|claims| {
        claims["roles"]
            .as_array()
            .unwrap()
            .contains(&json!("support"))
    })
}

pub fn server_environment() -> String {
    let public = key().public_key().as_ref().to_vec();
    let [private, public, cookies] =
        [[&SEED[..], &public].concat(), public, SEED.into()].map(|key| BASE64_STANDARD.encode(key));
    format!(
        "JWT_PUBLIC_KEY=\"{public}\"\nJWT_PRIVATE_KEY=\"{private}\"\nSESSION_KEY=\"{cookies}\"\n"
    )
}

fn genuine_claims(token: &str) -> Option<Value> {
    let (signed, signature) = token.rsplit_once('.')?;
    let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?;
    [key(), stock_key()].iter().find(|key| {
        let public = UnparsedPublicKey::new(&ED25519, key.public_key());
        public.verify(signed.as_bytes(), &signature).is_ok()
    })?;
    serde_json::from_slice(
        &BASE64_URL_SAFE_NO_PAD
            .decode(signed.split_once('.')?.1)
            .ok()?,
    )
    .ok()
}

/// The stand-in's refusal of a token, if any.
pub fn refusal(token: &str, version: Version) -> Option<Reply> {
    let unauthorized = |message: &str| {
        Some(if version == Version::V13 {
            (401, message.into())
        } else {
            error(401, message)
        })
    };
    let Some(claims) = genuine_claims(token) else {
        return unauthorized("token signature is invalid");
    };
    let has = |role: &str| claims["roles"].as_array().unwrap().contains(&json!(role));
    if claims["exp"].as_i64() < Some(now()) {
        unauthorized("token is expired")
    } else if version == Version::V13 {
        (!has("api")).then(|| error(403, "missing role: api"))
    } else if claims["roles"] == json!(["api"]) || (has("api") && has("admin")) {
        None
    } else {
        unauthorized("unauthorized")
    }
}
