//! Secrets that follow their name with no operator: `--token x`, `setenv TOKEN x`, netrc lines,
//! SQL, and calls such as `putenv("TOKEN", "x")`.

use super::{
    assignments::repeats_name,
    literals::is_ordinary_word,
    names::{Hint, hint_of},
    script::{Script, Span, byte_at, byte_before, is_blank, is_quote, skip, skip_gap},
    values::{Value, sign_after, sign_before, value_at},
};

/// A value, and how strongly its place suggests a secret.
struct Candidate {
    value: Value,
    hint: Hint,
}

/// How many words back the start of a netrc entry or of a database command is looked for.
const LOOK_BACK: usize = 8;

pub fn find(script: &Script) -> Vec<Span> {
    let mut secrets = Vec::new();
    let mut read_until = 0;
    for (index, word) in script.words.iter().enumerate() {
        if word.start < read_until {
            continue;
        }
        let earlier = &script.words[index.saturating_sub(LOOK_BACK)..index];
        let Some(Candidate { value, hint }) = candidate_after(script, word, earlier) else {
            continue;
        };
        read_until = value.read_until;
        let content = value.text(script.text);
        let is_prose = !value.is_quoted
            && is_ordinary_word(content)
            && script.is_prose_at(word.start)
            && !is_netrc_entry(script.text, earlier);
        if !is_prose && !repeats_name(&script.text[word.clone()], content) {
            secrets.extend(value.secret(script.text, hint));
        }
    }
    secrets
}

fn candidate_after(script: &Script, word: &Span, earlier: &[Span]) -> Option<Candidate> {
    let text = script.text;
    match byte_at(text, word.end) {
        b'"' | b'\'' => return next_in_list(text, word),
        b'(' => return first_argument(text, word),
        b'=' if text[word.start..].starts_with("auth=(") => {
            return second_string(text, word.start + "auth=(".len());
        }
        b' ' | b'\t' | b'\\' => {}
        _ => return None,
    }
    let start = skip_gap(text, word.end);
    if matches!(byte_at(text, start), b'-' | b'=' | b'#' | b':') {
        return None;
    }
    let previous = earlier.last().map_or("", |span| &text[span.clone()]);
    let hint = match &text[word.clone()] {
        "--password" if follows(text, earlier, prompts_for_password) => return None,
        option if option.starts_with('-') => hint_of(option)?,
        "password" | "npassword" if is_netrc_entry(text, earlier) => Hint::Password,
        "PASSWORD" | "password"
            if is_quote(byte_at(text, start)) && follows(text, earlier, is_sql_user) =>
        {
            Hint::Password
        }
        "BY" | "by"
            if previous.eq_ignore_ascii_case("identified") && is_quote(byte_at(text, start)) =>
        {
            Hint::Password
        }
        "Bearer" => Hint::Weak,
        name if is_being_set(text, word, earlier) => hint_of(name)?,
        _ => return None,
    };
    Some(Candidate {
        value: value_at(text, start),
        hint,
    })
}

fn follows(text: &str, earlier: &[Span], is_wanted: impl Fn(&str) -> bool) -> bool {
    earlier.iter().any(|span| is_wanted(&text[span.clone()]))
}

/// For these programs, the word behind `--password` names a database.
fn prompts_for_password(program: &str) -> bool {
    matches!(
        program,
        "mysql" | "mysqldump" | "mariadb" | "psql" | "pg_dump"
    )
}

fn is_sql_user(word: &str) -> bool {
    matches!(word, "USER" | "ROLE")
}

fn is_netrc_entry(text: &str, earlier: &[Span]) -> bool {
    let is_login_near = follows(text, &earlier[earlier.len().saturating_sub(4)..], |word| {
        matches!(word, "login" | "nlogin")
    });
    // In the format of `printf`, `\nmachine` reads as the word `nmachine`.
    let is_machine_near = follows(text, earlier, |word| {
        matches!(word, "machine" | "nmachine" | "default")
    });
    is_machine_near && is_login_near
}

/// Whether the name is the subject of `setenv`, of fish's `set -x`, or of `aws configure set`.
fn is_being_set(text: &str, name: &Span, earlier: &[Span]) -> bool {
    let mut has_option = false;
    let mut next_start = name.start;
    for span in earlier.iter().rev().take(3) {
        if skip_gap(text, span.end) != next_start {
            return false;
        }
        match &text[span.clone()] {
            "setenv" | "setx" => return true,
            "set" => {
                let before = &text[..span.start];
                return has_option
                    || matches!(sign_before(text, span.start), b'\n' | b';')
                    || before.ends_with("configure ")
                    || before.ends_with("config ");
            }
            option if option.starts_with('-') => has_option = true,
            _ => return false,
        }
        next_start = span.start;
    }
    false
}

/// The second string of `["--token", "x"]`, `'--token' 'x'` or `getenv("TOKEN", "x")`.
fn next_in_list(text: &str, word: &Span) -> Option<Candidate> {
    if !is_quote(byte_before(text, word.start)) {
        return None;
    }
    let name = &text[word.clone()];
    let gap_end = skip(text, word.end + 1, |byte| byte == b',' || is_blank(byte));
    if !is_quote(byte_at(text, gap_end)) || byte_at(text, gap_end + 1) == b'-' {
        return None;
    }
    let before = &text[..word.start - 1];
    let is_environment_call = ["env(", "environ.get(", "setdefault(", "Variable("]
        .iter()
        .any(|call| before.ends_with(call));
    let is_option = name.starts_with("--") && !before.ends_with('(');
    if !is_environment_call && !is_option {
        return None;
    }
    let hint = hint_of(name)?;
    Some(Candidate {
        value: value_at(text, gap_end),
        hint,
    })
}

/// The string in `login("x")`, or the key in `wandb.login(key="x")`.
fn first_argument(text: &str, function: &Span) -> Option<Candidate> {
    let name = &text[function.clone()];
    if !(name.ends_with("login") || name.ends_with("save_token") || name.ends_with("BasicAuth")) {
        return None;
    }
    let mut start = function.end + 1;
    if text[start..].starts_with("key=") {
        start += "key=".len();
    }
    if !is_quote(byte_at(text, start)) {
        return None;
    }
    if let Some(password) = second_string(text, start) {
        return Some(password);
    }
    let value = value_at(text, start);
    let is_alone = sign_after(text, value.read_until + 1) == b')' || name.starts_with("wandb");
    let hint = if is_alone { Hint::Token } else { Hint::Faint };
    Some(Candidate { value, hint })
}

/// The password in `"user", "password"`.
fn second_string(text: &str, first_start: usize) -> Option<Candidate> {
    if !is_quote(byte_at(text, first_start)) {
        return None;
    }
    let after_quote = value_at(text, first_start).read_until + 1;
    let start = skip(text, after_quote, |byte| byte == b',' || is_blank(byte));
    if byte_at(text, after_quote) != b',' || !is_quote(byte_at(text, start)) {
        return None;
    }
    Some(Candidate {
        value: value_at(text, start),
        hint: Hint::Password,
    })
}
