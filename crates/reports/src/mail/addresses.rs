//! Whose mail goes where.

use std::{collections::HashMap, fmt, path::Path};

use anyhow::{Context, Result, anyhow};
use base::sys::{
    files,
    text::{excerpt, items, printable},
};
use lettre::Address;

const LARGEST_FILE: u64 = 16 << 20;
const PROJECT: &str = "project:";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Recipient {
    User(String),
    Project(String),
}

impl fmt::Display for Recipient {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::User(name) => write!(out, "{}", printable(name)),
            Self::Project(name) => write!(out, "project {}", printable(name)),
        }
    }
}

pub struct Addresses {
    listed: HashMap<Recipient, Vec<Address>>,
    domain: Option<String>,
}

/// A name, and then its addresses. The name may end in a colon, as in `/etc/aliases`.
fn parse_line(line: &str) -> Result<Option<(Recipient, Vec<Address>)>> {
    let mut words = items(line.split('#').next().unwrap_or_default());
    let Some(name) = words.next().map(|name| name.trim_end_matches(':')) else {
        return Ok(None);
    };
    let recipient = match name.split_at_checked(PROJECT.len()) {
        Some((start, project)) if start.eq_ignore_ascii_case(PROJECT) => {
            Recipient::Project(project.into())
        }
        _ => Recipient::User(name.into()),
    };
    let address = |word: &str| {
        word.parse()
            .with_context(|| format!("{} is not a mail address", excerpt(word)))
    };
    let addresses = words.map(address).collect::<Result<Vec<Address>>>()?;
    if addresses.is_empty() {
        return Err(anyhow!("{} has no address after it", excerpt(name)));
    }
    Ok(Some((recipient, addresses)))
}

impl Addresses {
    pub fn read(file: Option<&Path>, domain: Option<String>) -> Result<Self> {
        let mut listed: HashMap<Recipient, Vec<Address>> = HashMap::new();
        if let Some(path) = file {
            for (line, number) in files::read_text(path, LARGEST_FILE)?.lines().zip(1..) {
                let parsed = parse_line(line)
                    .with_context(|| format!("{}, line {number}", path.display()))?;
                if let Some((recipient, addresses)) = parsed {
                    listed.entry(recipient).or_default().extend(addresses);
                }
            }
        }
        Ok(Self { listed, domain })
    }

    pub fn of(&self, recipient: &Recipient) -> Result<Vec<Address>> {
        if let Some(addresses) = self.listed.get(recipient) {
            return Ok(addresses.clone());
        }
        let (Recipient::User(user), Some(domain)) = (recipient, &self.domain) else {
            return Err(anyhow!(
                "{recipient} has no address; set mail_domain, or add a line to mail_address_file"
            ));
        };
        let address = Address::new(user, domain.trim_start_matches('@'));
        Ok(vec![address.with_context(|| {
            format!(
                "{recipient} at {domain} is not a mail address; add a line to mail_address_file"
            )
        })?])
    }

    /// Those that have an address.
    pub fn projects(&self) -> Vec<String> {
        let project = |recipient: &Recipient| match recipient {
            Recipient::Project(name) => Some(name.clone()),
            Recipient::User(_) => None,
        };
        self.listed.keys().filter_map(project).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Addresses> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Addresses::read(Some(file.path()), Some("example.org".into()))
    }

    #[test]
    fn a_listed_address_wins_over_the_domain() {
        let addresses = read(
            "\u{feff}# exceptions\r\n ann: a@x.org \r\n\r\nProject:bio\tp@x.org, q@x.org # two\r\n",
        )
        .unwrap();
        let of = |recipient| {
            Vec::from_iter(
                addresses
                    .of(&recipient)
                    .unwrap()
                    .iter()
                    .map(Address::to_string),
            )
        };
        assert_eq!(of(Recipient::User("ann".into())), ["a@x.org"]);
        assert_eq!(of(Recipient::User("bob".into())), ["bob@example.org"]);
        assert_eq!(of(Recipient::Project("bio".into())), ["p@x.org", "q@x.org"]);
        assert!(
            addresses
                .of(&Recipient::User("eve\r\nBcc: x".into()))
                .is_err()
        );
    }

    #[test]
    fn a_bad_line_is_named() {
        let error = format!("{:#}", read("ann a@x.org\nbob nowhere\n").err().unwrap());
        assert!(
            error.contains("line 2: \"nowhere\" is not a mail address"),
            "{error}"
        );
    }
}
