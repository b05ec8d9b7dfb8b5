//! A setting's value as it was written, and the types that it can be read as.

use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::sys::text::{excerpt, items};

/// A knob is always text. In a file, `5` and `"5"` mean the same, and so do a list and `"a, b"`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Null(()),
    Truth(bool),
    Whole(i64),
    Real(f64),
    Text(String),
    List(Vec<Value>),
    Table(BTreeMap<String, Value>),
}

impl Value {
    /// A blank value leaves the default in use.
    pub fn is_blank(&self) -> bool {
        match self {
            Self::Null(()) => true,
            Self::Text(text) => text.trim().is_empty(),
            Self::List(values) => values.iter().all(Self::is_blank),
            _ => false,
        }
    }

    pub fn text(&self) -> Result<String> {
        match self {
            Self::Null(()) => Ok(String::new()),
            Self::Truth(truth) => Ok(truth.to_string()),
            Self::Whole(number) => Ok(number.to_string()),
            Self::Real(number) => Ok(format!("{number:?}")),
            Self::Text(text) => Ok(text.trim().to_owned()),
            Self::List(values) => Ok(Self::texts(values)?.join(",")),
            Self::Table(_) => bail!("the only sections of this file are [per_cluster.NAME]"),
        }
    }

    pub fn texts(values: &[Self]) -> Result<Vec<String>> {
        values.iter().map(Self::text).collect()
    }

    pub fn names(&self) -> Result<Vec<String>> {
        Ok(items(&self.text()?).map(str::to_owned).collect())
    }

    /// The items of a list, or the lines of a text. Each may have commas and spaces.
    pub fn lines(&self) -> Result<Vec<String>> {
        let mut lines = match self {
            Self::List(values) => Self::texts(values)?,
            other => Vec::from_iter(other.text()?.lines().map(|line| line.trim().to_owned())),
        };
        lines.retain(|line| !line.is_empty());
        Ok(lines)
    }

    pub fn truth(&self) -> Result<bool> {
        if let Self::Truth(truth) = self {
            return Ok(*truth);
        }
        let word = self.text()?;
        match word.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => bail!("{} is neither true nor false", excerpt(&word)),
        }
    }

    pub fn whole(&self, allowed: RangeInclusive<u32>) -> Result<u32> {
        let number = match self {
            Self::Whole(number) => u32::try_from(*number).ok(),
            other => other.text()?.parse().ok(),
        };
        match number {
            Some(number) if allowed.contains(&number) => Ok(number),
            _ => bail!(
                "{} is not a whole number from {} to {}",
                excerpt(&self.text()?),
                allowed.start(),
                allowed.end()
            ),
        }
    }

    pub fn seconds(&self, allowed: RangeInclusive<u32>) -> Result<Duration> {
        Ok(Duration::from_secs(self.whole(allowed)?.into()))
    }

    /// As cc-slurm-adapter does, this takes any whole number.
    pub fn seconds_up_to(&self, most: i64) -> Result<Duration> {
        let Self::Whole(seconds) = *self else {
            bail!("it must be a whole number")
        };
        Ok(Duration::from_secs(seconds.clamp(1, most) as u64))
    }

    pub fn poll_interval(&self) -> Result<Duration> {
        let seconds = match self {
            Self::Whole(seconds) => Some(*seconds as f64),
            Self::Real(seconds) => Some(*seconds),
            other => other.text()?.parse().ok(),
        };
        match seconds {
            Some(seconds) if (0.1..=3600.0).contains(&seconds) => {
                Ok(Duration::from_secs_f64(seconds))
            }
            _ => bail!(
                "{} is not a number of seconds from 0.1 to 3600",
                excerpt(&self.text()?)
            ),
        }
    }

    pub fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let word = self.text()?;
        let found = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(&word));
        let names = Vec::from_iter(choices.iter().map(|(name, _)| *name));
        let (_, choice) =
            found.with_context(|| format!("{} is none of {}", excerpt(&word), names.join(", ")))?;
        Ok(*choice)
    }

    /// A relative path starts at `directory`, and is refused without one.
    pub fn path(&self, directory: Option<&Path>) -> Result<PathBuf> {
        let path = PathBuf::from(self.text()?);
        if let Some(directory) = directory {
            return Ok(directory.join(path));
        }
        ensure!(path.is_absolute(), "the path must start with /");
        Ok(path)
    }
}

/// For the flag `--interval`.
pub fn poll_interval(text: &str) -> Result<Duration> {
    Value::Text(text.into()).poll_interval()
}
