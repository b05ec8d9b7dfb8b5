//! Literals that are fed to a program which reads a secret from its standard input, or to a
//! file that keeps one.

use memchr::memmem;

use super::{
    arguments::Arguments,
    names::{Hint, hint_of},
    script::{Script, Span, byte_at, is_blank, skip, skip_gap},
    values::{secret_in, value_at, without_quotes},
};

pub fn find(script: &Script) -> Vec<Span> {
    let mut secrets = in_pipes(script);
    secrets.extend(in_here_strings(script.text));
    secrets
}

/// `echo secret | kinit` and `echo secret > ~/.token`
fn in_pipes(script: &Script) -> Vec<Span> {
    let text = script.text;
    let mut secrets = Vec::new();
    let mut read_until = 0;
    for word in &script.words {
        if word.start < read_until || !matches!(&text[word.clone()], "echo" | "printf") {
            continue;
        }
        let mut arguments = Arguments { text, at: word.end };
        let printed = arguments.by_ref().last();
        read_until = arguments.at;
        if byte_at(text, arguments.at) == b'>' {
            arguments.at = skip(text, arguments.at, |byte| byte == b'>');
            if let (Some(printed), Some(file)) = (printed, arguments.next()) {
                secrets.extend(written_to_file(text, printed, file));
            }
            read_until = arguments.at;
            continue;
        }
        if byte_at(text, arguments.at) != b'|' {
            continue;
        }
        let reader = command_at(text, arguments.at + 1);
        read_until = reader.end;
        if let Some(printed) = printed
            && reads_secret(&text[reader])
        {
            let line = without_quotes(text, printed);
            let length = text[line.clone()].trim_end_matches("\\n").len();
            secrets.extend(secret_in(
                text,
                line.start..line.start + length,
                Hint::Password,
            ));
        }
    }
    secrets
}

fn written_to_file(text: &str, printed: Span, file: Span) -> Option<Span> {
    let line = without_quotes(text, printed);
    let file_name = text[without_quotes(text, file)].rsplit('/').next()?;
    if file_name == ".pgpass" {
        let password = text[line.clone()].splitn(5, ':').nth(4)?;
        return secret_in(text, line.end - password.len()..line.end, Hint::Password);
    }
    // Settings and URLs are left to the rules that mask only a part of them.
    let is_bare_value = !text[line.clone()]
        .trim_end_matches('=')
        .contains(['=', ':']);
    let is_secret_file = matches!(
        hint_of(file_name.trim_end_matches(".txt")),
        Some(Hint::Password | Hint::Token)
    );
    if is_bare_value && is_secret_file {
        secret_in(text, line, Hint::Weak)
    } else {
        None
    }
}

fn command_at(text: &str, from: usize) -> Span {
    let start = skip(text, from, |byte| byte.is_ascii_whitespace());
    let mut arguments = Arguments { text, at: start };
    let end = arguments.by_ref().last().map_or(start, |last| last.end);
    start..end
}

/// `kinit <<< secret`
fn in_here_strings(text: &str) -> Vec<Span> {
    let mut secrets = Vec::new();
    let mut read_until = 0;
    for at in memmem::find_iter(text.as_bytes(), "<<<") {
        if at < read_until {
            continue;
        }
        let command = last_command(&text[read_until..at]);
        read_until = at + "<<<".len();
        if reads_secret(command) {
            let value = value_at(text, skip_gap(text, read_until));
            secrets.extend(value.secret(text, Hint::Password));
            read_until = value.read_until;
        }
    }
    secrets
}

fn last_command(text: &str) -> &str {
    for (at, byte) in text.bytes().enumerate().rev() {
        let ends_line = byte == b'\n' && !text[..at].trim_end_matches('\r').ends_with('\\');
        if ends_line || matches!(byte, b';' | b'|' | b'&') {
            return &text[at + 1..];
        }
    }
    text
}

fn reads_secret(command: &str) -> bool {
    let mut previous: &[u8] = b"";
    for word in command
        .as_bytes()
        .split(|&byte| is_blank(byte) || byte == b'/')
    {
        let reads = match word {
            b"kinit" | b"klog" | b"iinit" | b"chpasswd" | b"voms-proxy-init"
            | b"grid-proxy-init" => true,
            b"--password-stdin" | b"--passphrase-fd" | b"--with-token" | b"--stdin_pass" => true,
            b"-S" | b"-kS" | b"-Sv" => previous == b"sudo",
            b"login" => matches!(previous, b"wandb" | b"huggingface-cli" | b"auth"),
            _ => false,
        };
        if reads {
            return true;
        }
        previous = word;
    }
    false
}
