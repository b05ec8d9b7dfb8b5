//! Tells from the name of a variable, option or field whether its value is a secret.

/// How strongly a name suggests a secret. The weaker it does, the more the value has to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hint {
    /// Any literal is a secret, even a phrase.
    Password,
    /// A literal is a secret unless it is a phrase, a small number or a short word.
    Token,
    /// The value has to mix letters with digits or signs.
    Weak,
    /// The value has to look random, or to mix capitals and digits at some length.
    Key,
    /// The value has to be long and look random.
    Faint,
}

/// What one part of a name, such as `API` in `MY_API_KEY`, stands for.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Password,
    Pass,
    Token,
    Secret,
    Key,
    /// It is sometimes a secret, as `auth` is.
    Ambiguous,
    /// It makes a key a secret one, as `api` does.
    Access,
    /// It makes a token, a key or a pass something else, as `eos` and `first` do.
    OtherSense,
    /// It makes only a key something else, as `cache` does.
    OtherKey,
    /// It is something one logs in to, as `db` is.
    Account,
    /// It makes the name that of a switch, as `no` does.
    Switch,
    /// It makes the name one about a secret, as `file` does.
    About,
    /// It only tells secrets apart, as `prod` does.
    Variant,
    Unknown,
}

const LONGEST_NAME: usize = 100;
const LONGEST_PART: usize = 24;

pub fn hint_of(name: &str) -> Option<Hint> {
    if !(2..=LONGEST_NAME).contains(&name.len()) {
        return None;
    }
    let mut last = Part::Unknown;
    let mut qualifier = Part::Unknown;
    let mut is_switch = false;
    let mut mentions_secret = false;
    let mut rest = name.as_bytes();
    while !rest.is_empty() {
        let (spelling, after) = split_first_part(rest);
        rest = after;
        let part = part_of(spelling);
        if part == Part::Variant {
            continue;
        }
        (qualifier, last) = (last, part);
        is_switch |= part == Part::Switch;
        mentions_secret |= matches!(part, Part::Password | Part::Token | Part::Secret);
        mentions_secret |= (qualifier, part) == (Part::Access, Part::Key);
    }
    match (qualifier, last) {
        (_, Part::About) => None,
        (Part::OtherSense, Part::Token | Part::Key | Part::Pass) => None,
        (_, Part::Password | Part::Pass | Part::Token | Part::Secret) if is_switch => {
            Some(Hint::Weak)
        }
        (Part::OtherKey, Part::Key) => None,
        (_, Part::Password) | (Part::Account | Part::Access, Part::Pass) => Some(Hint::Password),
        // Alone, this is as often a round of a loop.
        (_, Part::Pass) if name.trim_start_matches('-').eq_ignore_ascii_case("pass") => {
            Some(Hint::Weak)
        }
        (_, Part::Pass | Part::Token | Part::Secret) => Some(Hint::Token),
        (Part::Access | Part::Secret | Part::Ambiguous, Part::Key) => Some(Hint::Token),
        (_, Part::Ambiguous) => Some(Hint::Weak),
        (_, Part::Key) if name.ends_with("_KEY") => Some(Hint::Key),
        (_, Part::Key) => Some(Hint::Faint),
        _ if mentions_secret => Some(Hint::Faint),
        _ => None,
    }
}

/// Parts end at anything but a letter, and at the humps of camel case.
fn split_first_part(name: &[u8]) -> (&[u8], &[u8]) {
    for (index, byte) in name.iter().enumerate() {
        if !byte.is_ascii_alphabetic() {
            return (&name[..index], &name[index + 1..]);
        }
        if index > 0 && byte.is_ascii_uppercase() && name[index - 1].is_ascii_lowercase() {
            return name.split_at(index);
        }
    }
    (name, &[])
}

fn part_of(spelling: &[u8]) -> Part {
    if spelling.is_empty() {
        return Part::Variant;
    }
    if !(2..=LONGEST_PART).contains(&spelling.len()) {
        return Part::Unknown;
    }
    let mut buffer = [0; LONGEST_PART];
    for (lower, byte) in buffer.iter_mut().zip(spelling) {
        *lower = byte.to_ascii_lowercase();
    }
    part_in_lower_case(&buffer[..spelling.len()])
}

#[rustfmt::skip]
fn part_in_lower_case(part: &[u8]) -> Part {
    match part {
        b"sshpass" | b"dbpass" | b"pgpass" | b"storepass" | b"keypass" | b"requirepass"
        | b"passcode" | b"passwort" | b"kennwort" | b"dbpwd" | b"dbpw" | b"rootpw"
        | b"bindpw" => Part::Password,
        b"pass" | b"pwd" => Part::Pass,
        b"token" | b"apitoken" | b"authtoken" | b"accesstoken" | b"hftoken" => Part::Token,
        b"accesskey" | b"secretkey" | b"privatekey" | b"authkey" | b"authorization"
        | b"bearer" | b"jwt" => Part::Secret,
        b"key" => Part::Key,
        b"auth" | b"pw" | b"pat" | b"cred" | b"creds" | b"credential" | b"credentials"
        | b"cookie" => Part::Ambiguous,
        b"api" | b"access" | b"private" | b"license" | b"licence" | b"encryption" | b"signing"
        | b"account" | b"subscription" | b"app" | b"master" | b"client" | b"consumer"
        | b"admin" | b"storage" | b"wandb" | b"openai" | b"anthropic" | b"comet"
        | b"kaggle" | b"hf" | b"cdsapi" | b"gemini" | b"openrouter" => Part::Access,
        b"eos" | b"bos" | b"pad" | b"padding" | b"mask" | b"unk" | b"sep" | b"cls" | b"eot"
        | b"eod" | b"eol" | b"sos" | b"start" | b"end" | b"stop" | b"special" | b"image"
        | b"img" | b"video" | b"audio" | b"placeholder" | b"initializer" | b"blank" | b"think"
        | b"sentinel" | b"prefix" | b"suffix" | b"prompt" | b"instance" | b"class" | b"lang"
        | b"max" | b"min" | b"num" | b"per" | b"next" | b"first" | b"second" | b"last"
        | b"one" | b"two" | b"single" | b"multi" | b"forward" | b"backward" | b"low"
        | b"high" | b"band" | b"filter" | b"qc" | b"fastq" | b"current" | b"total"
        | b"modifier" | b"answer" | b"split" | b"trigger" | b"noise" => Part::OtherSense,
        b"db" | b"mysql" | b"pg" | b"sql" | b"smtp" | b"mail" | b"ftp" | b"sftp" | b"ssh"
        | b"user" | b"root" | b"proxy" | b"redis" | b"ldap" => Part::Account,
        b"public" | b"pub" | b"sample" | b"data"
        | b"sort" | b"cache" | b"primary" | b"partition" | b"object" | b"host" | b"gpg"
        | b"recv" | b"idempotency" | b"run" | b"job" | b"exp" | b"input" | b"output"
        | b"label" | b"model" | b"dataset" => Part::OtherKey,
        b"no" | b"use" | b"ask" | b"skip" | b"with" | b"has" | b"is" | b"need" | b"needs"
        | b"require" | b"show" | b"print" | b"enable" | b"disable" | b"add" => Part::Switch,
        b"file" | b"path" | b"dir" | b"url" | b"uri" | b"name" | b"id" | b"ids" | b"arn"
        | b"type" | b"env" | b"var" | b"cmd" | b"command" | b"stdin" | b"hash" | b"sha"
        | b"md" | b"checksum" | b"commit" | b"revision" | b"version" | b"endpoint"
        | b"fingerprint" => Part::About,
        b"prod" | b"dev" | b"old" | b"new" | b"value" | b"read" | b"write" => Part::Variant,
        _ if part.ends_with(b"password") || part.ends_with(b"passwd")
            || part.ends_with(b"passphrase") => Part::Password,
        _ if part.ends_with(b"secret") || part.ends_with(b"apikey") => Part::Secret,
        _ if part.ends_with(b"token") => Part::Ambiguous,
        _ => Part::Unknown,
    }
}
