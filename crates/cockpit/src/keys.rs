//! What our token tells of the server's keys, and what is withheld from a server that anybody can read.

use anyhow::Result;
use base::{
    config::{Settings, Token},
    model::{Redaction, Scripts},
};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{ED25519, UnparsedPublicKey};

/// `cc-backend -init` writes the same pair of keys on every machine. This is its public half.
const STOCK_PUBLIC_KEY: &str = "kzfYrYy+TzpanWZHJ5qSdMj5uKUWgq74BWhQG6copP0=";

pub const STOCK_KEYS: &str = "the server has the keys that every cc-backend -init writes, so anybody can make a token for it; records go out without scripts and arguments";

/// `ccsync` is the command with the flags that lead to the settings.
pub fn steps_to_new_keys(ccsync: &str) -> String {
    format!(
        "on the server's machine, run ccsync cockpit-init --new-keys DIR and restart cc-backend; copy the tokens from DIR/for-ccsync to this machine; run {ccsync} cockpit-config for the nodes; then {ccsync} resend --yes adds the scripts"
    )
}

pub fn has_signed(public_key: &[u8], token: &Token) -> Result<bool> {
    let token = token.read()?;
    let Some((signed, signature)) = token.rsplit_once('.') else {
        return Ok(false);
    };
    let Ok(signature) = BASE64_URL_SAFE_NO_PAD.decode(signature) else {
        return Ok(false);
    };
    let key = UnparsedPublicKey::new(&ED25519, public_key);
    Ok(key.verify(signed.as_bytes(), &signature).is_ok())
}

/// Anybody can make a token for a server that accepts such a one.
pub fn has_stock_signature(token: &Token) -> Result<bool> {
    has_signed(&BASE64_STANDARD.decode(STOCK_PUBLIC_KEY)?, token)
}

/// What is taken out of a run that is sent now. It reads the token, which can change at any time.
pub(crate) fn redaction_for_sending(settings: &Settings) -> Redaction {
    // A token that cannot be read does not prove that the server has keys of its own.
    let server_is_private = settings
        .token()
        .is_none_or(|token| matches!(has_stock_signature(&token), Ok(false)));
    if settings.sends_scripts && server_is_private {
        Redaction::new(&settings.masks, Scripts::Kept)
    } else {
        Redaction::new(&settings.masks, Scripts::Dropped)
    }
}
