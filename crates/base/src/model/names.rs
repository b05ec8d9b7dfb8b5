//! The names in a setting: a list that may have globs, or one regular expression.

use std::collections::HashSet;

use anyhow::{Context, Result};
use regex_lite::Regex;

use super::hostlist;
use crate::sys::text::items;

#[derive(Clone, Debug, Default)]
pub struct Names {
    pub plain: HashSet<String>,
    pub pattern: Option<Regex>,
}

/// No name and no glob has these.
fn is_a_regular_expression(text: &str) -> bool {
    text.starts_with('^') || text.contains(['|', '\\']) || text.ends_with(".*")
}

impl Names {
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_with(text, |text| Ok(items(text).map(str::to_owned).collect()))
    }

    /// They may be host lists, and are kept in lower case.
    pub fn parse_hosts(text: &str) -> Result<Self> {
        if text.ends_with('$') {
            return Self::of_pattern(text);
        }
        Self::parse_with(text, |text| hostlist::expand(&text.to_lowercase()))
    }

    pub fn of_pattern(text: &str) -> Result<Self> {
        let pattern =
            Regex::new(text).with_context(|| format!("{text:?} is no regular expression"))?;
        Ok(Self {
            plain: HashSet::new(),
            pattern: Some(pattern),
        })
    }

    fn parse_with(text: &str, split: fn(&str) -> Result<Vec<String>>) -> Result<Self> {
        if is_a_regular_expression(text) {
            return Self::of_pattern(text);
        }
        let (globs, plain): (Vec<_>, Vec<_>) = split(text)?
            .into_iter()
            .partition(|name| name.contains(['*', '?']));
        let mut names = Self::default();
        if !globs.is_empty() {
            let choices =
                Vec::from_iter(globs.iter().map(|glob| regex_lite::escape(glob))).join("|");
            names = Self::of_pattern(&format!(
                "^({})$",
                choices.replace(r"\*", ".*").replace(r"\?", ".")
            ))?;
        }
        names.plain.extend(plain);
        Ok(names)
    }

    pub fn has(&self, name: &str) -> bool {
        self.plain.contains(name)
            || self
                .pattern
                .as_ref()
                .is_some_and(|pattern| pattern.is_match(name))
    }
}
