//! Secrets behind `=`, `:` or `<-`: variables, options, fields, headers and query parameters.

use super::{
    literals::{is_identifier, is_upper_case_word, looks_invented, looks_random},
    names::{Hint, hint_of},
    script::{
        Script, Span, byte_at, byte_before, is_blank, is_line_break, is_quote, is_word_byte, skip,
        skip_back, skip_gap,
    },
    values::{
        Value, closing_quote, scheme_length, secret_in, sign_after, sign_before, value_at,
        without_quotes,
    },
};

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    /// `name=value`
    Equals,
    /// `name = value`, `name <- value` or `name => value`
    SpacedEquals,
    /// `name: value`
    Colon,
    /// `${name:-value}`
    Default,
}

struct Assignment {
    name: Span,
    is_name_quoted: bool,
    operator: Operator,
    value_start: usize,
}

pub fn find(script: &Script) -> Vec<Span> {
    let text = script.text;
    let mut secrets = Vec::new();
    let mut read_until = 0;
    for word in &script.words {
        if word.start < read_until {
            continue;
        }
        let Some(assignment) = assignment_to(text, word.clone()) else {
            continue;
        };
        let Some(hint) = hint_for(text, word.clone()) else {
            continue;
        };
        let value = value_of(text, &assignment);
        if !value.span.is_empty() && is_literal(script, &assignment, &value) {
            secrets.extend(secret_in(text, value.span, hint));
        }
        read_until = value.read_until;
    }
    secrets
}

fn assignment_to(text: &str, name: Span) -> Option<Assignment> {
    let bytes = text.as_bytes();
    let name_end = match bytes[name.end..] {
        [b'"' | b'\'', b']', ..] | [b'\\', b'"' | b'\'', ..] => name.end + 2,
        [b'"' | b'\'', ..] => name.end + 1,
        _ => name.end,
    };
    let is_name_quoted = name_end > name.end;
    if is_name_quoted && !is_quote(byte_before(text, name.start)) {
        return None;
    }
    let annotation = if bytes[name_end..].starts_with(b": str =") {
        ": str"
    } else {
        ""
    };
    let at = skip(text, name_end + annotation.len(), is_blank);
    let is_spaced = at > name_end;
    let (operator, value_start) = match bytes[at..] {
        [b':', b'-' | b'=', ..] if bytes[..name.start].ends_with(b"${") => {
            (Operator::Default, at + 2)
        }
        [b'=', b'=' | b'~', ..] | [b':', b':' | b'/' | b'?' | b'+', ..] => return None,
        [b'<', b'-', ..] | [b'=', b'>', ..] | [b':', b'=', ..] => {
            (Operator::SpacedEquals, skip_gap(text, at + 2))
        }
        [b'=', ..] if is_spaced || is_name_quoted => {
            (Operator::SpacedEquals, skip_gap(text, at + 1))
        }
        [b'=', b'\\', ..] => (Operator::Equals, skip_gap(text, at + 1)),
        [b'=', ..] => (Operator::Equals, at + 1),
        [b':', ..] => (Operator::Colon, skip_gap(text, at + 1)),
        _ => return None,
    };
    // This reads a variable, as `[ "$TOKEN" = none ]` does.
    let is_read = byte_before(text, name.start) == b'$' && operator == Operator::Colon;
    let is_compared = bytes[..name.start].ends_with(b"[ $");
    (!is_read && !is_compared).then_some(Assignment {
        name,
        is_name_quoted,
        operator,
        value_start,
    })
}

fn hint_for(text: &str, name: Span) -> Option<Hint> {
    let is_query_parameter = matches!(byte_before(text, name.start), b'?' | b'&');
    match &text[name] {
        "sig" | "signature" | "Signature" | "X-Amz-Signature" | "X-Goog-Signature"
            if is_query_parameter =>
        {
            Some(Hint::Token)
        }
        "key" if is_query_parameter => Some(Hint::Weak),
        "Cookie" | "SharedAccessSignature" | "REDISCLI_AUTH" => Some(Hint::Token),
        name => hint_of(name),
    }
}

fn value_of(text: &str, assignment: &Assignment) -> Value {
    let start = assignment.value_start;
    if assignment.operator == Operator::Default {
        let end = skip(text, start, |byte| byte != b'}' && !is_line_break(byte));
        return Value {
            span: without_quotes(text, start..end),
            is_quoted: true,
            read_until: end,
        };
    }
    if assignment.operator != Operator::Colon || assignment.is_name_quoted {
        return value_at(text, start);
    }
    let quote = byte_before(text, assignment.name.start);
    if is_quote(quote) && text[assignment.name.clone()].eq_ignore_ascii_case("cookie") {
        let end = closing_quote(text, start, &[quote]);
        let end = skip_back(text, end, |byte| byte == b'\\').max(start);
        return Value {
            span: start..end,
            is_quoted: true,
            read_until: end,
        };
    }
    value_at(text, start + scheme_length(&text[start..]))
}

/// Tells a literal from code and from prose, by what surrounds it.
fn is_literal(script: &Script, assignment: &Assignment, value: &Value) -> bool {
    let text = script.text;
    let name = &text[assignment.name.clone()];
    let content = value.text(text);
    if repeats_name(name, content) {
        return false;
    }
    if value.is_quoted {
        return true;
    }
    if is_call_or_index(content) {
        return false;
    }
    match assignment.operator {
        Operator::Default => true,
        Operator::Equals => !is_keyword_argument(text, assignment, value),
        Operator::SpacedEquals => is_setting(script, assignment, value),
        Operator::Colon => is_field(script, assignment, value),
    }
}

/// Usage texts write `--token=TOKEN`.
pub fn repeats_name(name: &str, value: &str) -> bool {
    let Some(tail_start) = name.len().checked_sub(value.len()) else {
        return false;
    };
    let tail = name[tail_start..].bytes().map(|byte| match byte {
        b'-' => b'_',
        _ => byte.to_ascii_uppercase(),
    });
    tail.eq(value.bytes())
}

fn is_call_or_index(value: &str) -> bool {
    let name_end = skip(value, 0, |byte| is_word_byte(byte) || byte == b':');
    matches!(byte_at(value, name_end), b'(' | b'[')
}

/// Whether this is `login(token=variable)` rather than a line of shell.
fn is_keyword_argument(text: &str, assignment: &Assignment, value: &Value) -> bool {
    let content = value.text(text);
    if !is_identifier(content) || looks_random(content) {
        return false;
    }
    let name_start = assignment.name.start;
    let end = value.span.end;
    let next_sign = byte_at(text, skip(text, end, |byte| byte.is_ascii_whitespace()));
    let is_upper_case = !text[assignment.name.clone()]
        .bytes()
        .any(|byte| byte.is_ascii_lowercase());
    let starts_argument = match sign_before(text, name_start) {
        b'(' => !is_upper_case || next_sign == b')',
        b',' => byte_before(text, name_start) == b' ' || next_sign == b')',
        b'\n' => !is_upper_case && matches!(next_sign, b',' | b')'),
        _ => false,
    };
    starts_argument || is_attribute(content)
}

fn is_attribute(value: &str) -> bool {
    ["args.", "self.", "config.", "cfg.", "os."]
        .iter()
        .any(|object| value.starts_with(object))
}

/// Whether `name = value` is a line of csh or of an INI file rather than Python or prose.
fn is_setting(script: &Script, assignment: &Assignment, value: &Value) -> bool {
    let text = script.text;
    let content = value.text(text);
    let name_start = assignment.name.start;
    if text[..name_start].ends_with("set ") && !script.is_prose_at(name_start) {
        return true;
    }
    if text[name_start..].starts_with("aws_")
        && (is_upper_case_word(content) || !is_identifier(content))
    {
        return true;
    }
    if assignment.is_name_quoted || !ends_line(text, value) {
        return looks_random(content);
    }
    if script.is_below_heading(name_start) && sign_before(text, name_start) == b'\n' {
        return !names_variable(content);
    }
    let is_variable = is_identifier(content) && content.contains(['_', '.']);
    looks_random(content) || (looks_invented(content) && !is_variable)
}

/// Whether `name: value` is a header or a line of YAML rather than Python or prose.
fn is_field(script: &Script, assignment: &Assignment, value: &Value) -> bool {
    let text = script.text;
    let content = value.text(text);
    let name = &assignment.name;
    if assignment.is_name_quoted {
        return !is_identifier(content) && looks_invented(content);
    }
    let before = text[..name.start].trim_end_matches(['"', '\'', '\\', ' ', '=']);
    let has_scheme = value.span.start > assignment.value_start;
    if before.ends_with("-H")
        || before.ends_with("--header")
        || (has_scheme && !script.is_prose_at(name.start))
    {
        return true;
    }
    // This reports on a test or on a round of a loop.
    if text[name.clone()].eq_ignore_ascii_case("pass") && script.is_prose_at(name.start) {
        return false;
    }
    // Image tags and the like have no blank behind the colon.
    if !is_blank(byte_before(text, value.span.start)) {
        return is_quote(byte_before(text, name.start)) && looks_random(content);
    }
    let starts_line = matches!(sign_before(text, name.start), b'\n' | b'-');
    if starts_line && !script.is_prose_at(name.start) {
        return ends_line(text, value) && !names_variable(content);
    }
    let ends_item = matches!(
        sign_after(text, value.span.end),
        b'"' | b'\'' | b',' | b'}' | b'\\'
    );
    (ends_item || ends_line(text, value))
        && (looks_invented(content) || is_upper_case_word(content))
        && !names_variable(content)
}

fn ends_line(text: &str, value: &Value) -> bool {
    matches!(
        sign_after(text, value.span.end),
        b'\n' | b'\r' | b'#' | b';'
    )
}

/// Whether this reads like `settings.password`.
fn names_variable(value: &str) -> bool {
    let has_digit = value.bytes().any(|byte| byte.is_ascii_digit());
    is_attribute(value) || (is_identifier(value) && !has_digit && value.contains('.'))
}
