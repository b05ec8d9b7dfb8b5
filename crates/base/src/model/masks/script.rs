//! The text under examination, with what several rules need to know about it.

use std::ops::Range;

/// What stands in the place of a secret.
pub const MASK: &str = "***MASKED***";

/// Byte offsets into the text, always on character boundaries.
pub type Span = Range<usize>;

pub struct Script<'a> {
    pub text: &'a str,
    /// The runs of word bytes that are longer than one byte. Quotes do not hide them, so
    /// commands inside `bash -c "..."` are seen too.
    pub words: Vec<Span>,
    /// The comments and the lines that print messages.
    prose_lines: Vec<Span>,
    /// Where the first INI heading such as `[client]` is.
    first_heading: Option<usize>,
}

impl<'a> Script<'a> {
    pub fn new(text: &'a str) -> Script<'a> {
        let mut prose_lines = Vec::new();
        let mut first_heading = None;
        let mut start = 0;
        while start < text.len() {
            let end = skip(text, start, |byte| byte != b'\n');
            let line = text[start..end].trim_ascii();
            if is_prose(line) {
                prose_lines.push(start..end);
            } else if first_heading.is_none() && is_heading(line) {
                first_heading = Some(start);
            }
            start = end + 1;
        }
        Script {
            text,
            words: words_of(text),
            prose_lines,
            first_heading,
        }
    }

    pub fn is_prose_at(&self, at: usize) -> bool {
        let index = self.prose_lines.partition_point(|line| line.end <= at);
        self.prose_lines
            .get(index)
            .is_some_and(|line| line.contains(&at))
    }

    pub fn is_below_heading(&self, at: usize) -> bool {
        self.first_heading.is_some_and(|heading| heading < at)
    }
}

fn is_prose(line: &str) -> bool {
    if let Some(comment) = line.strip_prefix('#') {
        return !comment.starts_with("SBATCH");
    }
    line.starts_with("echo ") || line.starts_with("printf ") || line.starts_with("print(")
}

fn is_heading(line: &str) -> bool {
    line.starts_with('[')
        && line.ends_with(']')
        && byte_at(line, 1).is_ascii_alphabetic()
        && !line.contains([',', '('])
}

fn words_of(text: &str) -> Vec<Span> {
    let mut words = Vec::new();
    let mut end = 0;
    while end < text.len() {
        let start = skip(text, end, |byte| !is_word_byte(byte));
        end = skip(text, start, is_word_byte);
        if end - start > 1 {
            words.push(start..end);
        }
    }
    words
}

/// A table, because this question is asked about every byte.
const WORD_BYTES: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte: u8 = 0;
    while byte.is_ascii() {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
        byte += 1;
    }
    table
};

pub fn is_word_byte(byte: u8) -> bool {
    WORD_BYTES[usize::from(byte)]
}

pub fn is_identifier_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

pub fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

pub fn is_quote(byte: u8) -> bool {
    byte == b'"' || byte == b'\''
}

pub fn is_line_break(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

/// Beyond its end, the text reads as line breaks.
pub fn byte_at(text: &str, at: usize) -> u8 {
    text.as_bytes().get(at).copied().unwrap_or(b'\n')
}

/// Before its start, the text reads as a line break.
pub fn byte_before(text: &str, at: usize) -> u8 {
    match at.checked_sub(1) {
        Some(before) => byte_at(text, before),
        None => b'\n',
    }
}

/// The end of the run of accepted bytes that starts at `from`.
pub fn skip(text: &str, from: usize, accept: impl Fn(u8) -> bool) -> usize {
    let bytes = text.as_bytes();
    let mut at = from;
    while at < bytes.len() && accept(bytes[at]) {
        at += 1;
    }
    at
}

/// The start of the run of accepted bytes that ends at `from`.
pub fn skip_back(text: &str, from: usize, accept: impl Fn(u8) -> bool) -> usize {
    let bytes = text.as_bytes();
    let mut at = from;
    while at > 0 && accept(bytes[at - 1]) {
        at -= 1;
    }
    at
}

/// Skips blanks and line continuations.
pub fn skip_gap(text: &str, from: usize) -> usize {
    let mut at = from;
    loop {
        at = skip(text, at, is_blank);
        match text.as_bytes()[at..] {
            [b'\\', b'\n', ..] => at += 2,
            [b'\\', b'\r', b'\n', ..] => at += 3,
            _ => return at,
        }
    }
}
