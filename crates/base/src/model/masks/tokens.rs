//! Tokens whose shape gives them away, wherever they stand.

use super::script::{Script, Span, byte_at, is_identifier_byte, skip};

/// No service issues anything shorter.
const SHORTEST_TOKEN: usize = 16;

/// Prefixes that ordinary names do not have.
#[rustfmt::skip]
const DISTINCT_PREFIXES: [&str; 27] = [
    "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "gldt-", "glrt-", "glptt-",
    "xoxb-", "xoxp-", "xoxa-", "xoxs-", "xapp-", "sk-ant-", "sk-proj-", "sk_live_", "sk_test_",
    "rk_live_", "nvapi-", "pypi-Ag", "dckr_pat_", "wandb_v1_", "ya29.", "GOCSPX-", "AGE-SECRET-KEY-",
];

/// Prefixes that also start ordinary names, such as `hf_cache` and `sk-learn`.
const COMMON_PREFIXES: [&str; 9] = [
    "hf_", "sk-", "npm_", "gsk_", "r8_", "hvs.", "SG.", "xai-", "api_org_",
];

pub fn find(script: &Script) -> Vec<Span> {
    let text = script.text;
    let mut secrets = Vec::new();
    for word in &script.words {
        if let Some(secret) = telegram_secret(text, word) {
            secrets.push(secret);
        }
        if word.len() < SHORTEST_TOKEN {
            continue;
        }
        // The dash is that of `${NAME:-token}`, and the dot ends a sentence.
        let start = skip(text, word.start, |byte| byte == b'-');
        let candidate = text[start..word.end].trim_end_matches('.');
        if is_token(candidate) {
            secrets.push(start..start + candidate.len());
        }
    }
    secrets
}

fn is_token(word: &str) -> bool {
    if let Some(body) = after_prefix(word, &DISTINCT_PREFIXES) {
        return runs(body).any(|run| run.len() >= 6 && is_mixed(run));
    }
    if let Some(body) = after_prefix(word, &COMMON_PREFIXES) {
        // A directory may well be named after a commit, as in `hf_89e6c98d92887913`.
        let needs_capital = word.starts_with("hf_");
        return runs(body).any(|run| {
            run.len() >= 16
                && is_mixed(run)
                && (!needs_capital || run.bytes().any(|byte| byte.is_ascii_uppercase()))
        });
    }
    is_aws_key_id(word) || is_google_key(word) || is_jwt(word)
}

fn after_prefix<'a>(word: &'a str, prefixes: &[&str]) -> Option<&'a str> {
    let first = byte_at(word, 0);
    prefixes
        .iter()
        .filter(|prefix| byte_at(prefix, 0) == first)
        .find_map(|prefix| word.strip_prefix(prefix))
}

fn runs(body: &str) -> impl Iterator<Item = &str> {
    body.split(['-', '_', '.'])
}

/// Neither a word nor a row of the letter x.
fn is_mixed(run: &str) -> bool {
    run.bytes()
        .any(|byte| !byte.is_ascii_lowercase() && byte != b'X')
}

/// The digits keep protein sequences out.
fn is_aws_key_id(word: &str) -> bool {
    (word.starts_with("AKIA") || word.starts_with("ASIA"))
        && (16..=24).contains(&word.len())
        && word
            .bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
        && (word.len() == 20 || word.bytes().any(|byte| byte.is_ascii_digit()))
}

fn is_google_key(word: &str) -> bool {
    word.starts_with("AIza") && (30..=45).contains(&word.len())
}

fn is_jwt(word: &str) -> bool {
    word.starts_with("eyJ") && word.contains('.')
}

/// A bot's token is its number, a colon and the secret.
fn telegram_secret(text: &str, bot: &Span) -> Option<Span> {
    if bot.len() < 6 || byte_at(text, bot.end) != b':' {
        return None;
    }
    let name = &text[bot.clone()];
    let number = name.strip_prefix("bot").unwrap_or(name);
    let start = bot.end + 1;
    let is_announced = number.len() < name.len() || text[start..].starts_with("AA");
    if !is_announced || !number.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let end = skip(text, start, |byte| is_identifier_byte(byte) || byte == b'-');
    (end - start >= SHORTEST_TOKEN).then_some(start..end)
}
