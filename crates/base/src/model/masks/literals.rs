//! Tells from its looks whether a value is a literal secret.

use super::{
    names::Hint,
    script::{MASK, byte_at, byte_before, is_identifier_byte, skip},
};

/// Whether a value that was given under a name with this hint is a secret.
pub fn is_secret(value: &str, hint: Hint) -> bool {
    is_secret_if_literal(value, hint) && !is_reference(value)
}

/// The same for a value in which dollar signs and braces stand for themselves.
pub fn is_secret_if_literal(value: &str, hint: Hint) -> bool {
    let fits_hint = match hint {
        Hint::Password => !is_number(value) || value.len() >= 4,
        Hint::Token => could_be_token(value),
        Hint::Weak => looks_invented(value) || is_upper_case_word(value),
        Hint::Key => looks_random(value) || looks_like_serial(value),
        Hint::Faint => looks_random(value),
    };
    fits_hint
        && !value.starts_with(MASK)
        && !value.starts_with("-----BEGIN")
        && !is_header_name(value)
        && !is_keyword(value)
        && !is_placeholder(value)
        && !is_name_of_secret(value)
        && !is_location(value)
}

fn could_be_token(value: &str) -> bool {
    if is_number(value) {
        return value.len() >= 6 && !value.ends_with("000");
    }
    if is_number(value.trim_end_matches(['k', 'K', 'M', 'B', 'T'])) {
        return false;
    }
    let is_short_word = value.len() < 6 && value.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_phrase = value.bytes().any(|byte| byte == b' ');
    value.len() >= 3 && !is_short_word && (!is_phrase || value.split(' ').any(looks_invented))
}

/// Whether this is more likely a password than a word or the name of a variable.
pub fn looks_invented(value: &str) -> bool {
    value.len() >= 6
        && value.bytes().any(|byte| byte.is_ascii_alphabetic())
        && value
            .bytes()
            .any(|byte| matches!(byte, b'0'..=b'9' | b'!' | b'@' | b'#' | b'%' | b'^'))
        && !value.bytes().any(|byte| byte == b' ')
}

/// Whether this has a long run of mixed letters and digits, or is shaped like a UUID.
pub fn looks_random(value: &str) -> bool {
    if value.len() < 16 || value.contains(' ') {
        return false;
    }
    let is_uuid = value.len() == 36
        && value
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    is_uuid
        || value
            .split(['-', '_', '.', '/', ','])
            .any(|run| run.len() >= 16 && looks_invented(run))
}

fn looks_like_serial(value: &str) -> bool {
    value.len() >= 12
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && value.bytes().filter(u8::is_ascii_uppercase).count() >= 3
        && looks_invented(value)
}

/// Whether this names a stored secret, as in `--secret id=hub` or `--secret HUB_TOKEN=mine`.
fn is_name_of_secret(value: &str) -> bool {
    let name = &value[..skip(value, 0, is_identifier_byte)];
    let is_mapping = byte_at(value, name.len()) == b'=' && byte_at(value, name.len() + 1) != b'=';
    if is_mapping {
        return name == "id" || name.ends_with("_KEY") || name.ends_with("_TOKEN");
    }
    value.ends_with("_API_KEY") || value == "HF_TOKEN"
}

pub fn is_upper_case_word(value: &str) -> bool {
    value.len() >= 6 && value.bytes().all(|byte| byte.is_ascii_uppercase())
}

/// Whether this could be a word of a sentence.
pub fn is_ordinary_word(value: &str) -> bool {
    let word = value.trim_end_matches(['.', ',', ':', '!', '?']);
    word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
}

/// Whether this could name a variable or an attribute.
pub fn is_identifier(value: &str) -> bool {
    !byte_at(value, 0).is_ascii_digit()
        && value
            .bytes()
            .all(|byte| is_identifier_byte(byte) || byte == b'.')
}

fn is_header_name(value: &str) -> bool {
    value.starts_with("X-") && !looks_random(value)
}

fn is_number(value: &str) -> bool {
    value
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.' || byte == b'-')
}

#[rustfmt::skip]
fn is_keyword(value: &str) -> bool {
    const LONGEST_KEYWORD: usize = 12;
    if value.len() > LONGEST_KEYWORD {
        return false;
    }
    let mut buffer = [0; LONGEST_KEYWORD];
    for (lower, byte) in buffer.iter_mut().zip(value.bytes()) {
        *lower = byte.to_ascii_lowercase();
    }
    matches!(
        &buffer[..value.len()],
        b"true" | b"false" | b"yes" | b"no" | b"on" | b"off" | b"none" | b"null" | b"nil"
        | b"auto" | b"empty" | b"dummy" | b"unused" | b"set" | b"unset" | b"not set" | b"not_set"
        | b"not-needed" | b"missing" | b"present" | b"required" | b"optional" | b"enabled"
        | b"disabled" | b"default" | b"prompt" | b"stdin" | b"str" | b"string" | b"hidden"
        | b"redacted" | b"todo" | b"bearer" | b"basic" | b"passed" | b"failed" | b"unknown"
        | b"oauth2" | b"\\n"
    )
}

/// Whether this only shows where a secret would go, or is a marker such as `[CLS]`.
fn is_placeholder(value: &str) -> bool {
    let is_bracketed = matches!(
        value.as_bytes(),
        [b'<', .., b'>']
            | [b'[', .., b']']
            | [b'{', .., b'}']
            | [b'(', .., b')']
            | [b'%', .., b'%']
            | [b'@', .., b'@']
            | [b'_', b'_', .., b'_', b'_']
    );
    let is_blanked = value.bytes().all(|byte| {
        !byte.is_ascii_alphanumeric() && byte.is_ascii() || matches!(byte, b'x' | b'X')
    });
    let without_prefix = value.trim_start_matches("hf_").trim_start_matches("sk-");
    let asks_reader = ["your_", "your-", "your ", "yourtoken", "yourpass", "xxx"]
        .iter()
        .any(|start| starts_in_any_case(without_prefix, start));
    is_bracketed
        || is_blanked
        || asks_reader
        || value.starts_with("...")
        || value.ends_with("...")
        || value.ends_with("_xxx")
}

pub fn starts_in_any_case(value: &str, start: &str) -> bool {
    value
        .get(..start.len())
        .is_some_and(|found| found.eq_ignore_ascii_case(start))
}

/// Whether some shell or template fills in the value, or a part of it.
fn is_reference(value: &str) -> bool {
    if matches!(
        value.as_bytes(),
        [b'`', ..] | [b'\\', b'$' | b'`', ..] | [b'%', b's' | b'('] | [b'%', b'(', ..]
    ) {
        return true;
    }
    value.bytes().enumerate().any(|(at, byte)| match byte {
        b'$' => starts_expansion(value, at),
        b'{' => at == 0 || byte_at(value, at + 1) == b'{',
        _ => false,
    })
}

/// Passwords hold dollar signs too, as `pa$$word` and `Pa$sw0rd` do.
fn starts_expansion(value: &str, dollar: usize) -> bool {
    let before = byte_before(value, dollar);
    let name = &value[dollar + 1..skip(value, dollar + 1, is_identifier_byte)];
    match byte_at(value, dollar + 1) {
        b'{' | b'(' => true,
        _ if before == b'\\' || before == b'$' => false,
        b'0'..=b'9' => dollar == 0 && name.len() == 1 && byte_at(value, 2) != b'$',
        _ if name.is_empty() => false,
        _ if !before.is_ascii_alphanumeric() => true,
        _ => name.len() > 2 && !name.bytes().any(|byte| byte.is_ascii_lowercase()),
    }
}

/// Whether this says where a secret is kept or how it is passed.
fn is_location(value: &str) -> bool {
    const STARTS: [&str; 14] = [
        "secret:",
        "pass:",
        "id_rsa",
        "id_ed25519",
        "scram-sha",
        "~/",
        "./",
        "../",
        "file:",
        "env:",
        "arn:",
        "http://",
        "https://",
        "s3://",
    ];
    if value.ends_with("/id_ed25519")
        || STARTS.iter().any(|start| value.starts_with(start))
        || has_file_extension(value)
    {
        return true;
    }
    // A key in Base64 may hold slashes, and may even start with one.
    if let Some(path) = value.strip_prefix('/') {
        let top_length = skip(path, 0, |byte| byte != b'/');
        return !looks_random(&path[..top_length]);
    }
    value.bytes().any(|byte| byte == b'/')
        && !value
            .bytes()
            .any(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
}

#[rustfmt::skip]
fn has_file_extension(value: &str) -> bool {
    let Some(dot) = value.bytes().rposition(|byte| byte == b'.') else {
        return false;
    };
    matches!(
        &value[dot + 1..],
        "txt" | "json" | "yaml" | "yml" | "toml" | "ini" | "cfg" | "conf" | "env" | "pem" | "key"
        | "pub" | "crt" | "p12" | "gpg" | "lic" | "dat" | "csv" | "tsv" | "log" | "out" | "in"
        | "gz" | "vcf" | "bam" | "bed" | "fastq" | "sh" | "py" | "x" | "keytab" | "token"
    )
}
