//! A JSON file of the site, and what is added to it.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use base::sys::{files, text};
use serde_json::{Value, json};

pub const LARGEST_FILE: u64 = 256 << 20;

/// One of the three JSON files, as it is to be.
pub struct Document {
    pub path: PathBuf,
    pub changes: Vec<String>,
    pub json: Value,
    pub mode: u32,
}

/// Adds `new` to `old`, whose other keys and list items stay. Values are not told, since one is the token.
pub fn merge(old: &mut Value, new: Value, place: &str, changes: &mut Vec<String>) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (key, value) in new {
                let place = if place.is_empty() {
                    key.clone()
                } else {
                    format!("{place}.{key}")
                };
                merge(
                    old.entry(key).or_insert(Value::Null),
                    value,
                    &place,
                    changes,
                );
            }
        }
        (Value::Array(old), Value::Array(mut new)) => {
            new.retain(|item| !old.contains(item));
            changes.extend(new.iter().map(|item| format!("{place} gains {item}")));
            old.extend(new);
        }
        (old, new) if *old != new => {
            changes.push(format!(
                "{place} is {}",
                if old.is_null() { "added" } else { "changed" }
            ));
            *old = new;
        }
        _ => {}
    }
}

impl Document {
    /// A file that is not there is an empty one.
    pub fn read(path: PathBuf, mode: u32) -> anyhow::Result<Self> {
        let mut json = json!({});
        if path.metadata().is_ok_and(|about| about.len() > 0) {
            json = text::parse_json(&files::read_text(&path, LARGEST_FILE)?)
                .with_context(|| path.display().to_string())?;
        }
        ensure!(json.is_object(), "{} must be a JSON object", path.display());
        Ok(Self {
            path,
            changes: Vec::new(),
            json,
            mode,
        })
    }

    pub fn merge(mut self, new: Value) -> Self {
        merge(&mut self.json, new, "", &mut self.changes);
        self
    }

    pub fn take_list(&mut self, key: &str) -> anyhow::Result<Vec<Value>> {
        match self.json[key].take() {
            Value::Null => Ok(Vec::new()),
            Value::Array(list) => Ok(list),
            _ => anyhow::bail!("{key} must be a list"),
        }
    }
}
