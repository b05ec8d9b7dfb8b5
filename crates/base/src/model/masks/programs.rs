//! Secrets that only the program's name gives away, such as the one in `sshpass -p x`.

use super::{
    arguments::Arguments,
    literals::is_ordinary_word,
    names::Hint,
    script::{Script, Span, byte_at, byte_before, is_blank, is_quote, skip, skip_gap},
    values::{secret_in, value_at, without_quotes},
};

/// How a program takes its secret.
#[derive(Clone, Copy)]
enum Syntax {
    /// `-p secret` or `-psecret`
    Option(&'static str),
    /// `-psecret` only, since `-p` alone prompts
    Attached(&'static str),
    /// `-u user:secret`, with one of these options and this separator
    UserAndSecret(&'static [&'static str], u8),
    /// `pass:secret` or `-k secret`
    OpenSsl,
    /// `user/secret@database`
    Oracle,
    /// `-p secret`, before the command that is wrapped and has options of its own
    SshPass,
    /// The last argument, if this other one comes before it
    LastAfter(&'static str),
    /// The first argument that is not an option
    Positional,
}

pub fn find(script: &Script) -> Vec<Span> {
    let text = script.text;
    let mut secrets = Vec::new();
    let mut read_until = 0;
    let mut previous = "";
    for word in &script.words {
        let name = &text[word.clone()];
        if word.start >= read_until
            && is_blank(byte_at(text, word.end))
            && let Some(syntax) = syntax_of(previous, name)
        {
            let mut arguments = Arguments { text, at: word.end };
            while let Some(secret) = next_secret(&mut arguments, syntax) {
                let is_prose = matches!(
                    syntax,
                    Syntax::Option(_) | Syntax::SshPass | Syntax::Positional
                ) && is_ordinary_word(&text[secret.clone()])
                    && script.is_prose_at(secret.start);
                if !is_prose {
                    secrets.push(secret);
                }
                if !matches!(syntax, Syntax::OpenSsl | Syntax::UserAndSecret(..)) {
                    break;
                }
            }
            read_until = arguments.at;
        }
        previous = name;
    }
    secrets
}

fn syntax_of(previous: &str, word: &str) -> Option<Syntax> {
    let syntax = match word {
        "sshpass" => Syntax::SshPass,
        "mysql" | "mysqldump" | "mysqladmin" | "mysqlimport" | "mariadb" | "mariadb-dump"
        | "7z" | "7za" | "unrar" => Syntax::Attached("-p"),
        "mongo" | "mongosh" | "mongodump" | "mongorestore" | "mongoimport" | "mongoexport"
        | "cypher-shell" | "ncftpget" | "ncftpput" => Syntax::Option("-p"),
        "sqlcmd" | "zip" | "unzip" | "ipmitool" | "mosquitto_pub" => Syntax::Option("-P"),
        "redis-cli" => Syntax::Option("-a"),
        "ldapsearch" | "ldapmodify" | "ldapadd" => Syntax::Option("-w"),
        "curl" => Syntax::UserAndSecret(
            &[
                "-u",
                "--user",
                "-U",
                "--proxy-user",
                "-su",
                "-sSu",
                "-Lu",
                "-ku",
                "-fsSLu",
            ],
            b':',
        ),
        "lftp" => Syntax::UserAndSecret(&["-u"], b','),
        "smbclient" | "smbget" => Syntax::UserAndSecret(&["-U", "--user"], b'%'),
        "htpasswd" => Syntax::LastAfter("-b"),
        "alias" if previous == "mc" => Syntax::LastAfter("set"),
        "openssl" => Syntax::OpenSsl,
        "sqlplus" | "sqlldr" | "expdp" | "impdp" => Syntax::Oracle,
        "login" => match previous {
            "wandb" | "swanlab" | "huggingface-cli" | "hf" | "auth" | "vault" => Syntax::Positional,
            "docker" | "podman" | "buildah" | "skopeo" | "registry" | "remote" | "oras" | "az"
            | "oc" => Syntax::Option("-p"),
            _ => return None,
        },
        "authtoken" | "add-authtoken" => Syntax::Positional,
        _ => return None,
    };
    Some(syntax)
}

fn next_secret(arguments: &mut Arguments, syntax: Syntax) -> Option<Span> {
    let text = arguments.text;
    while let Some(span) = arguments.next() {
        let argument = &text[span.clone()];
        let secret = match syntax {
            Syntax::Option(option) => {
                option_value(arguments, span, option).and_then(|value| password(text, value))
            }
            Syntax::SshPass => return password(text, option_value(arguments, span, "-p")?),
            Syntax::Attached(option)
                if argument.starts_with(option) && !is_other_option(argument) =>
            {
                password(text, span.start + option.len()..span.end)
            }
            Syntax::UserAndSecret(options, separator) => options
                .iter()
                .find_map(|option| option_value(arguments, span.clone(), option))
                .and_then(|pair| after_user(text, pair, separator)),
            Syntax::OpenSsl if argument == "-k" => password(text, arguments.next()?),
            Syntax::OpenSsl
                if argument
                    .trim_start_matches(['"', '\''])
                    .starts_with("pass:") =>
            {
                after_user(text, span, b':')
            }
            Syntax::LastAfter(mark) if argument.starts_with(mark) => {
                return password(text, arguments.last()?);
            }
            Syntax::Oracle if !argument.starts_with('-') => {
                let pair = without_quotes(text, span);
                let end = skip(&text[..pair.end], pair.start, |byte| byte != b'@');
                return after_user(text, pair.start..end, b'/');
            }
            Syntax::Positional if matches!(argument, "--host" | "--hostname" | "--entity") => {
                arguments.next();
                None
            }
            Syntax::Positional if !argument.starts_with('-') => {
                let token = unquoted(text, span);
                if is_ordinary_word(&text[token.clone()]) && token.len() < 9 {
                    return None;
                }
                return secret_in(text, token, Hint::Token);
            }
            _ => None,
        };
        if secret.is_some() {
            return secret;
        }
    }
    None
}

/// A container's `-p3306:3306` and a long option with one dash are no passwords.
fn is_other_option(argument: &str) -> bool {
    let is_port_mapping = argument.contains(':')
        && argument[2..]
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b':');
    is_port_mapping || matches!(argument, "-print" | "-prune" | "-path" | "-perm")
}

/// The value of the option, if the argument is that option.
fn option_value(arguments: &mut Arguments, argument: Span, option: &str) -> Option<Span> {
    let text = arguments.text;
    if byte_at(text, argument.start) != b'-' {
        return None;
    }
    let rest = text[argument.clone()].strip_prefix(option)?;
    if rest.is_empty() {
        let is_option_next = byte_at(text, skip_gap(text, arguments.at)) == b'-';
        return if is_option_next {
            None
        } else {
            arguments.next()
        };
    }
    let rest = match rest.strip_prefix('=') {
        Some(value) => value,
        None if option.starts_with("--") => return None,
        None => rest,
    };
    Some(argument.end - rest.len()..argument.end)
}

fn after_user(text: &str, pair: Span, separator: u8) -> Option<Span> {
    let pair = unquoted(text, pair);
    let at = memchr::memchr(separator, &text.as_bytes()[pair.clone()])?;
    let start = pair.start + at + 1;
    // The colon of `${USER:-ann}` separates nothing.
    if byte_at(text, start) == b'-' && byte_at(text, pair.start) == b'$' {
        return None;
    }
    if start == pair.end && byte_before(text, start) == b':' {
        // Some services take a token as the user, with an empty password.
        return secret_in(text, pair.start..start - 1, Hint::Faint);
    }
    password(text, start..pair.end)
}

fn password(text: &str, argument: Span) -> Option<Span> {
    secret_in(text, unquoted(text, argument), Hint::Password)
}

fn unquoted(text: &str, argument: Span) -> Span {
    let first = byte_at(text, argument.start);
    if is_quote(first) || first == b'\\' {
        return value_at(&text[..argument.end], argument.start).span;
    }
    argument
}
