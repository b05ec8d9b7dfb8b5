//! Reads the arguments of one shell command.

use super::{
    script::{Span, byte_at, byte_before, is_line_break, is_quote, skip, skip_gap},
    values::closing_quote,
};

/// Yields each argument with its quotes, up to the end of the command.
pub struct Arguments<'a> {
    pub text: &'a str,
    /// How far the command has been read.
    pub at: usize,
}

impl Iterator for Arguments<'_> {
    type Item = Span;

    fn next(&mut self) -> Option<Span> {
        let start = skip_gap(self.text, self.at);
        self.at = start;
        if byte_at(self.text, start) == b'#' {
            return None;
        }
        self.at = argument_end(self.text, start);
        (self.at > start).then_some(start..self.at)
    }
}

fn argument_end(text: &str, start: usize) -> usize {
    let mut at = start;
    loop {
        match byte_at(text, at) {
            b' ' | b'\t' | b'\n' | b'\r' | b';' | b'|' | b'&' | b')' | b'<' | b'>' => return at,
            b'\\' if matches!(byte_at(text, at + 1), b'\n' | b'\r') => return at,
            b'\\' => at += 2,
            b'$' if byte_at(text, at + 1) == b'(' => {
                at = skip(text, at, |byte| byte != b')' && !is_line_break(byte));
                if byte_at(text, at) == b')' {
                    at += 1;
                }
            }
            quote if is_quote(quote) => {
                if !opens_quote(text, start, at) {
                    return at;
                }
                at = closing_quote(text, at + 1, &[quote]);
                if byte_at(text, at) == quote {
                    at += 1;
                }
            }
            _ => at += 1,
        }
    }
}

/// A quote at the end of a word more likely closes the string that holds the whole command.
fn opens_quote(text: &str, argument_start: usize, quote: usize) -> bool {
    let follows_short_option = quote == argument_start + 2 && byte_at(text, argument_start) == b'-';
    if quote == argument_start {
        return byte_before(text, quote).is_ascii_whitespace();
    }
    follows_short_option
        || matches!(
            byte_before(text, quote),
            b'=' | b':' | b'%' | b',' | b'/' | b'$'
        )
}
