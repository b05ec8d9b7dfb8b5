//! The plain values of Slurm's JSON, each of which has several forms.

use std::fmt;

use base::model::Exit;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, Visitor},
};

use crate::job;

/// Slurm copies a user's bytes into its JSON, valid UTF-8 or not.
#[derive(Default)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_option(Self::default())
    }
}

impl<'de> Visitor<'de> for Text {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a string")
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_some<D: Deserializer<'de>>(self, source: D) -> Result<Self, D::Error> {
        source.deserialize_bytes(self)
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(String::from_utf8_lossy(bytes).into_owned()))
    }
}

#[derive(Default, Deserialize)]
#[serde(untagged)]
pub enum Number {
    Plain(u32),
    Wrapped {
        set: bool,
        infinite: bool,
        number: u32,
    },
    #[default]
    #[serde(skip)]
    Missing,
    Other(IgnoredAny),
}

impl Number {
    pub fn get(&self) -> Option<u32> {
        // The two highest values stand for "not set" and "infinite".
        match *self {
            Self::Plain(number)
            | Self::Wrapped {
                set: true,
                infinite: false,
                number,
            } if number < u32::MAX - 1 => Some(number),
            _ => None,
        }
    }

    pub fn or_zero<T: From<u32>>(&self) -> T {
        self.get().unwrap_or(0).into()
    }
}

/// One word in older releases, a list in newer ones.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Words {
    Many(Vec<String>),
    One(String),
}

impl Words {
    pub fn list(words: &Option<Self>) -> &[String] {
        match words {
            Some(Self::Many(words)) => words,
            Some(Self::One(word)) => std::slice::from_ref(word),
            None => &[],
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Signal {
    id: Number,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum ExitCode {
    /// From 23.11.
    Split {
        return_code: Number,
        #[serde(default)]
        signal: Signal,
    },
    Status(Number),
}

impl ExitCode {
    pub fn get(&self) -> Option<Exit> {
        match self {
            Self::Status(status) => status.get().map(job::exit_of_status),
            Self::Split {
                return_code,
                signal,
            } => match signal.id.get() {
                Some(signal @ 1..) => Some(Exit::Signal(signal)),
                _ => return_code.get().map(Exit::Code),
            },
        }
    }
}
