//! The bodies of PEM, OpenSSH and PGP private keys. Each line gets a mask of its own, so that
//! line breaks and quotes stay.

use memchr::memmem;

use super::script::{Span, byte_at, byte_before, is_line_break, skip};

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";

/// Without an END line, only a run of this length is taken for a line of the key.
const SHORTEST_FULL_LINE: usize = 16;
/// Amid other commands, only a run of this length is.
const SHORTEST_SCATTERED_LINE: usize = 40;

pub fn find(text: &str) -> Vec<Span> {
    let mut secrets = Vec::new();
    let mut begins = memmem::find_iter(text.as_bytes(), BEGIN).peekable();
    while let Some(begin) = begins.next() {
        let block = &text[..begins.peek().copied().unwrap_or(text.len())];
        if let Some(start) = body_start(block, begin + BEGIN.len()) {
            secrets.extend(body_lines(block, start));
        }
    }
    secrets
}

fn body_start(text: &str, label_start: usize) -> Option<usize> {
    let label_end = skip(text, label_start, |byte| {
        byte.is_ascii_alphanumeric() || byte == b' '
    });
    let label = &text[label_start..label_end];
    let is_private = label.ends_with("PRIVATE KEY") || label.ends_with("PRIVATE KEY BLOCK");
    (is_private && text[label_end..].starts_with("-----")).then_some(label_end + "-----".len())
}

fn body_lines(text: &str, start: usize) -> Vec<Span> {
    let mut lines = Vec::new();
    let mut at = skip_separators(text, start);
    loop {
        let end = skip(text, at, is_base64);
        if end == at {
            break;
        }
        if is_header(&text[at..]) {
            at = skip(text, at, |byte| !is_line_break(byte) && byte != b'\\');
        } else {
            lines.push(at..end);
            at = end;
        }
        at = skip_separators(text, at);
    }
    if text[at..].starts_with(END) {
        return lines;
    }
    if let Some(length) = text[start..].find(END) {
        return scattered_lines(&text[..start + length], start);
    }
    lines_of_unfinished_key(text, lines)
}

/// The script was cut inside the key, or it only mentions a BEGIN line.
fn lines_of_unfinished_key(text: &str, mut lines: Vec<Span>) -> Vec<Span> {
    let full_lines = lines
        .iter()
        .take_while(|line| line.len() >= SHORTEST_FULL_LINE)
        .count();
    let has_short_last_line = lines.get(full_lines).is_some_and(|line| {
        let is_padded = byte_before(text, line.end) == b'=';
        let is_cut =
            line.end == text.len() && (full_lines > 0 || byte_before(text, line.start) == b'\n');
        is_cut || (full_lines > 0 && is_padded)
    });
    lines.truncate(full_lines + usize::from(has_short_last_line));
    lines
}

/// The key is written piece by piece, as with one `echo` a line.
fn scattered_lines(text: &str, start: usize) -> Vec<Span> {
    let mut lines = Vec::new();
    let mut end = start;
    while end < text.len() {
        let run_start = skip(text, end, |byte| !is_base64(byte));
        end = skip(text, run_start, is_base64);
        let is_padded = byte_before(text, end) == b'=' && end - run_start >= 4;
        if end - run_start >= SHORTEST_SCATTERED_LINE || (is_padded && !lines.is_empty()) {
            lines.push(run_start..end);
        }
    }
    lines
}

fn is_header(line: &str) -> bool {
    ["Proc-Type:", "DEK-Info:", "Version:", "Comment:"]
        .iter()
        .any(|header| line.starts_with(header))
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=')
}

/// Skips line breaks, real or escaped, and what quotes a line or comments it out.
fn skip_separators(text: &str, from: usize) -> usize {
    let mut at = from;
    while at < text.len() {
        match byte_at(text, at) {
            b'\\' if matches!(byte_at(text, at + 1), b'n' | b'r') => at += 2,
            b'\\' | b' ' | b'\t' | b'\n' | b'\r' | b'"' | b'\'' | b',' | b'#' => at += 1,
            _ => break,
        }
    }
    at
}
