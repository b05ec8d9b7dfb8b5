//! Finds where a value starts and ends.

use super::{
    literals::{is_secret, is_secret_if_literal, looks_invented, starts_in_any_case},
    names::Hint,
    script::{
        Span, byte_at, byte_before, is_blank, is_identifier_byte, is_line_break, is_quote, skip,
        skip_back,
    },
};

pub struct Value {
    /// The value without its quotes. It is empty if there is no value.
    pub span: Span,
    pub is_quoted: bool,
    /// Where the next search has to start for time to stay linear.
    pub read_until: usize,
}

impl Value {
    pub fn text<'a>(&self, text: &'a str) -> &'a str {
        &text[self.span.clone()]
    }

    pub fn secret(&self, text: &str, hint: Hint) -> Option<Span> {
        secret_in(text, self.span.clone(), hint)
    }
}

/// The part of a value that is a secret, if any is.
pub fn secret_in(text: &str, value: Span, hint: Hint) -> Option<Span> {
    let start = value.start + scheme_length(&text[value.clone()]);
    let hint = if start > value.start {
        Hint::Token
    } else {
        hint
    };
    let span = default_of_expansion(text, start..value.end).unwrap_or(start..value.end);
    let content = &text[span.clone()];
    let is_found = if is_verbatim(text, &span) {
        is_secret_if_literal(content, hint)
    } else {
        is_secret(content, hint)
    };
    is_found.then_some(span)
}

/// Single quotes keep `'$ecr3t!'` as it is. But they may stand inside double quotes, so whatever
/// reads like a reference still counts as one.
fn is_verbatim(text: &str, value: &Span) -> bool {
    if byte_before(text, value.start) != b'\'' {
        return false;
    }
    let content = &text[value.clone()];
    let is_one_variable = content
        .trim_start_matches(['\\', '$'])
        .bytes()
        .all(is_identifier_byte);
    looks_invented(content)
        && !is_one_variable
        && !content.contains(['}', '(', '"', '/', '`', '_', ':'])
}

/// The length of a leading `Bearer ` or the like.
pub fn scheme_length(value: &str) -> usize {
    for scheme in ["bearer ", "basic ", "token ", "apikey ", "oauth ", "bot "] {
        if starts_in_any_case(value, scheme) {
            return scheme.len();
        }
    }
    0
}

/// The `literal` of `${NAME:-literal}`.
fn default_of_expansion(text: &str, value: Span) -> Option<Span> {
    let inner = text[value.clone()].strip_prefix("${")?.strip_suffix('}')?;
    let after_name = &inner[skip(inner, 0, is_identifier_byte)..];
    let default = after_name
        .strip_prefix(":-")
        .or_else(|| after_name.strip_prefix(":="))?;
    let end = value.end - 1;
    Some(without_quotes(text, end - default.len()..end))
}

pub fn without_quotes(text: &str, span: Span) -> Span {
    match text.as_bytes()[span.clone()] {
        [first, .., last] if is_quote(first) && first == last => span.start + 1..span.end - 1,
        _ => span,
    }
}

pub fn value_at(text: &str, start: usize) -> Value {
    match opening_quote(text, start) {
        Some(quote) => quoted_value(text, quote),
        None => {
            let end = bare_end(text, start);
            Value {
                span: start..end,
                is_quoted: false,
                read_until: end,
            }
        }
    }
}

fn opening_quote(text: &str, start: usize) -> Option<Span> {
    match text.as_bytes()[start..] {
        // HTCondor doubles its quotes, and Python triples them.
        [b'"', b'"', b'"', ..] | [b'\'', b'\'', b'\'', ..]
            if byte_at(text, start + 3).is_ascii_alphanumeric() =>
        {
            Some(start..start + 3)
        }
        [b'"', b'"', next, ..] | [b'\'', b'\'', next, ..] if next.is_ascii_alphanumeric() => {
            Some(start..start + 2)
        }
        [b'"' | b'\'', ..] => Some(start..start + 1),
        [b'\\', b'"' | b'\'', ..] => Some(start..start + 2),
        [b'$', b'\'', ..] => Some(start + 1..start + 2),
        [b'r' | b'b' | b'f', b'"' | b'\'', next, ..]
            if next.is_ascii_alphanumeric() || next == b'{' =>
        {
            Some(start + 1..start + 2)
        }
        _ => None,
    }
}

fn quoted_value(text: &str, opening: Span) -> Value {
    let start = opening.end;
    let no_value = |read_until| Value {
        span: start..start,
        is_quoted: true,
        read_until,
    };
    // In `read -p "Password: " reply`, the quote closes a string instead of opening one.
    if matches!(
        byte_at(text, start),
        b' ' | b'\t' | b',' | b';' | b')' | b']' | b'}' | b'|' | b'>'
    ) {
        return no_value(start);
    }
    let end = closing_quote(text, start, &text.as_bytes()[opening]);
    let is_cut_off = end == text.len();
    let is_closed = !is_line_break(byte_at(text, end));
    let is_concatenation =
        byte_at(text, start) == b'+' && (is_cut_off || byte_before(text, end) == b'+');
    if (is_closed || is_cut_off) && !is_concatenation {
        Value {
            span: start..end,
            is_quoted: true,
            read_until: end,
        }
    } else {
        no_value(end)
    }
}

/// Where the quote closes, or else where the line ends.
pub fn closing_quote(text: &str, from: usize, quote: &[u8]) -> usize {
    let bytes = text.as_bytes();
    let mut at = from;
    while at < bytes.len() && !is_line_break(bytes[at]) {
        if bytes[at] == quote[0] && bytes[at..].starts_with(quote) {
            break;
        }
        let is_escape =
            bytes[at] == b'\\' && quote != b"'" && matches!(byte_at(text, at + 1), b'"' | b'\\');
        at += if is_escape { 2 } else { 1 };
    }
    at
}

fn bare_end(text: &str, start: usize) -> usize {
    let mut at = start;
    let mut open_brackets = 0_usize;
    loop {
        match byte_at(text, at) {
            b'\n' | b'\r' | b' ' | b'\t' | b';' | b'&' | b'|' | b'<' | b'>' | b'`' | b')' | 0 => {
                return at;
            }
            b'"' | b'\'' if open_brackets == 0 => return at,
            b'(' if at == start => return at,
            b'{' | b'[' => open_brackets += 1,
            b'}' | b']' if open_brackets == 0 => return at,
            b'}' | b']' => open_brackets -= 1,
            b',' if ends_list_item(text, at) => return at,
            b'\\' => match byte_at(text, at + 1) {
                b'\n' | b'\r' | b'"' | b'\'' | b'n' => return at,
                b' ' | b';' | b'&' | b'|' | b'\\' | b')' => at += 1,
                _ => {}
            },
            _ => {}
        }
        at += 1;
    }
}

/// A comma may be part of a password, or separate variables as in `--export=TOKEN=x,HOME,N=1`.
fn ends_list_item(text: &str, comma: usize) -> bool {
    let end = skip(text, comma + 1, is_identifier_byte);
    byte_at(text, end) == b'='
        || !text[comma + 1..end]
            .bytes()
            .any(|byte| byte.is_ascii_lowercase())
}

/// The last byte before `at` that is not a blank.
pub fn sign_before(text: &str, at: usize) -> u8 {
    byte_before(text, skip_back(text, at, is_blank))
}

/// The first byte from `at` on that is not a blank.
pub fn sign_after(text: &str, at: usize) -> u8 {
    byte_at(text, skip(text, at, is_blank))
}
