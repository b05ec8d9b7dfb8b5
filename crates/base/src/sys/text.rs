//! Text that people wrote: decoding it, and showing it without harm.

use std::{borrow::Cow, io::Read};

use anyhow::anyhow;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;

/// Yields valid UTF-8. A byte order mark names the encoding, and invalid bytes become U+FFFD.
pub fn decoder(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .build(bytes)
}

/// Whether a terminal would break the line, move its cursor or reorder what follows.
fn is_harmful(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line with every harmful character escaped.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_harmful) {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if is_harmful(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// JSON may hold some harmful characters unescaped. This is the same JSON without any.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    let must_go = |c: char| c != '\n' && is_harmful(c);
    if !json.contains(must_go) {
        return json.into();
    }
    json.chars()
        .map(|c| {
            if must_go(c) {
                format!("\\u{:04x}", u32::from(c))
            } else {
                c.into()
            }
        })
        .collect()
}

/// The longest start of `text` that has at most `limit` bytes.
pub fn cut(text: &str, limit: usize) -> &str {
    let end = (0..=limit.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

/// The start of `text` in quotes, for a message.
pub fn excerpt(text: &str) -> String {
    let start = cut(text, 60);
    format!(
        "{start:?}{}",
        if start.len() < text.len() { "..." } else { "" }
    )
}

/// `1 run`, `2 runs`
pub fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn percent(share: Option<f64>) -> String {
    share.map_or("unknown".into(), |share| format!("{:.0}%", 100.0 * share))
}

/// The items of a list that is separated by commas or white space.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_whitespace())
        .filter(|item| !item.is_empty())
}

/// The candidate that `word` most likely is a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = candidates.into_iter().map(|other| {
        (
            strsim::normalized_damerau_levenshtein(&word, &other.to_lowercase()),
            other,
        )
    });
    scored
        .filter(|(score, _)| *score >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, other)| other)
}

/// The first few names, and how many more there are.
pub fn some_of(names: &[impl AsRef<str>], shown: usize) -> String {
    let first: Vec<&str> = names.iter().take(shown).map(AsRef::as_ref).collect();
    match names.len() - first.len() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// What a web page or a word processor puts into copied text, and an editor does not show.
fn name_of_lookalike(c: char) -> Option<&'static str> {
    match c {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => Some("an invisible no-break space"),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
            Some("an invisible character")
        }
        '\u{2018}'..='\u{201f}' => Some("a typographic quote"),
        _ if c.is_whitespace() && !c.is_ascii() => Some("an invisible special space"),
        _ => None,
    }
}

/// For the end of a syntax error's message. It is empty if the line has nothing odd, and never quotes it.
pub fn hint_for_line(text: &str, number: usize) -> String {
    let line = text
        .lines()
        .nth(number.saturating_sub(1))
        .unwrap_or_default();
    if line.starts_with("```") {
        return "; that line is a fence of Markdown, so remove it".into();
    }
    let odd = line
        .chars()
        .zip(1..)
        .find_map(|(c, column)| Some((name_of_lookalike(c)?, u32::from(c), column)));
    odd.map(|(name, code, column)| {
        format!("; column {column} has {name} (U+{code:04X}), so type that again")
    })
    .unwrap_or_default()
}

/// For a file that people edit.
pub fn parse_json<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    serde_json::from_str(text).map_err(|cause| {
        let line = text
            .lines()
            .nth(cause.line().saturating_sub(1))
            .unwrap_or_default();
        match line.as_bytes().get(cause.column().saturating_sub(1)) {
            Some(b'/' | b'#') if cause.is_syntax() => anyhow!(
                "line {} has a comment, which JSON does not allow",
                cause.line()
            ),
            _ => anyhow!("{cause}{}", hint_for_line(text, cause.line())),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_obey() {
        assert_eq!(
            printable("a\n\x1b[0m\u{202e}温"),
            "a\\n\\u{1b}[0m\\u{202e}温"
        );
    }

    #[test]
    fn cuts_between_characters() {
        assert_eq!(cut("aé", 2), "a");
        assert_eq!(cut("aé", 9), "aé");
    }
}
