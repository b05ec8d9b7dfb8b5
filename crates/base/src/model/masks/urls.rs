//! Secrets in the user part of a URL and in the path of a webhook.

use memchr::memmem;

use super::{
    literals::is_upper_case_word,
    names::Hint,
    script::{Span, is_word_byte, skip},
    values::secret_in,
};

const WEBHOOKS: [&str; 5] = [
    "hooks.slack.com/services/",
    "hooks.slack.com/workflows/",
    "discord.com/api/webhooks/",
    "discordapp.com/api/webhooks/",
    "hc-ping.com/",
];

pub fn find(text: &str) -> Vec<Span> {
    let mut secrets = Vec::new();
    for at in memmem::find_iter(text.as_bytes(), "://") {
        let start = at + "://".len();
        secrets.extend(in_user_part(text, start));
        secrets.extend(in_webhook(text, start));
    }
    secrets
}

fn in_user_part(text: &str, start: usize) -> Option<Span> {
    let end = skip(text, start, |byte| {
        !byte.is_ascii_whitespace() && !matches!(byte, b'/' | b'"' | b'\'')
    });
    let authority = &text.as_bytes()[start..end];
    let user_end = start + authority.iter().rposition(|&byte| byte == b'@')?;
    // This is an image and its digest, as in `docker://ubuntu:24.04@sha256:...`.
    if text[user_end..].starts_with("@sha256:") {
        return None;
    }
    let Some(colon) = separating_colon(&text[start..user_end]) else {
        // GitHub takes a token in the place of the user.
        let is_capitals = is_upper_case_word(&text[start..user_end]) && user_end - start >= 10;
        let hint = if is_capitals { Hint::Weak } else { Hint::Key };
        return secret_in(text, start..user_end, hint);
    };
    let password = start + colon + 1..user_end;
    let content = &text[password.clone()];
    if matches!(content, "" | "x-oauth-basic") {
        return secret_in(text, start..start + colon, Hint::Faint);
    }
    // This is a port and a query, as in `http://host:80?mail=ann@example.org`.
    let after_digits = content.trim_start_matches(|sign: char| sign.is_ascii_digit());
    if after_digits.len() < content.len() && after_digits.starts_with(['?', ',', ';']) {
        return None;
    }
    secret_in(text, password, Hint::Password)
}

/// The colon of `${USER:-ann}` separates nothing.
fn separating_colon(user_part: &str) -> Option<usize> {
    let from = if user_part.starts_with("${") {
        user_part.find('}')?
    } else {
        0
    };
    Some(from + user_part[from..].find(':')?)
}

fn in_webhook(text: &str, host: usize) -> Option<Span> {
    let webhook = WEBHOOKS
        .iter()
        .find(|webhook| text[host..].starts_with(*webhook))?;
    let start = host + webhook.len();
    let end = skip(text, start, |byte| is_word_byte(byte) || byte == b'/');
    secret_in(text, start..end, Hint::Weak)
}
