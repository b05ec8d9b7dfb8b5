//! Text that people wrote: reading it from their files, and showing it without harm.

use std::{borrow::Cow, fs::OpenOptions, io::Read, os::unix::fs::OpenOptionsExt, path::Path};

use anyhow::{Context, Result, ensure};

/// Reads a regular file of at most `limit` bytes, in any encoding that `decode` knows.
pub fn read_file(path: &Path, limit: u64) -> Result<String> {
    let read = || {
        // A named pipe must not make the schedd wait.
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        let about = file.metadata()?;
        ensure!(about.is_file(), "it is not a regular file");
        ensure!(
            about.len() <= limit,
            "it is larger than the limit of {limit} bytes"
        );
        let mut bytes = Vec::new();
        file.take(limit).read_to_end(&mut bytes)?;
        Ok(decode(bytes))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// UTF-8, or UTF-16 with a byte order mark. Line ends become LF, and invalid bytes U+FFFD.
pub fn decode(bytes: Vec<u8>) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &rest
                .chunks_exact(2)
                .map(|pair| unit([pair[0], pair[1]]))
                .collect::<Vec<_>>(),
        )
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] => String::from_utf8_lossy(rest).into_owned(),
        _ => lossy(bytes),
    };
    // The first line decides, because a later CR may be part of a user's text.
    match text.find(['\r', '\n']).map(|end| &text[end..]) {
        Some(rest) if rest.starts_with("\r\n") => text.replace("\r\n", "\n"),
        Some(rest) if rest.starts_with('\r') && !rest.contains('\n') => text.replace('\r', "\n"),
        _ => text,
    }
}

/// Copies only if the bytes are not valid UTF-8.
pub fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_files_as_editors_save_them() {
        let utf16: Vec<u8> = "\u{feff}é\r\nb"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for bytes in ["é\nb".into(), "\u{feff}é\r\nb".into(), "é\rb".into(), utf16] {
            assert_eq!(decode(bytes), "é\nb");
        }
        assert_eq!(decode(b"a\nname\r\n".into()), "a\nname\r\n");
    }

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

    #[test]
    fn refuses_what_is_no_small_file() {
        let error = format!("{:#}", read_file(Path::new("/dev/zero"), 10).unwrap_err());
        assert_eq!(error, "cannot read /dev/zero: it is not a regular file");
        assert!(
            format!("{:#}", read_file(Path::new("Cargo.toml"), 10).unwrap_err())
                .contains("limit of 10")
        );
    }
}
