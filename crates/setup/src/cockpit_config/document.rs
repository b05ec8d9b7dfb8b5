//! A JSON file of the site, and what is added to it.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use base::sys::{files, text};
use serde_json::{Value, json};

use super::{changes, layout, output::Draft};

pub const LARGEST_FILE: u64 = 256 << 20;

pub struct Document {
    pub path: PathBuf,
    /// As it is to be.
    pub json: Value,
    old_json: Value,
    /// Empty for a new file.
    old_text: String,
}

/// Adds the keys of `wanted` that `own` lacks. Every value of `own` stays.
pub fn add_missing(own: &mut Value, wanted: Value) {
    match (own, wanted) {
        (Value::Object(own), Value::Object(wanted)) => {
            for (key, value) in wanted {
                add_missing(own.entry(key).or_insert(Value::Null), value);
            }
        }
        (own @ Value::Null, wanted) => *own = wanted,
        _ => {}
    }
}

/// The list at a JSON pointer gains the items that it lacks.
pub fn extend_list(own: &mut Value, pointer: &str, items: impl IntoIterator<Item = Value>) {
    let Some(Value::Array(list)) = own.pointer_mut(pointer) else {
        return;
    };
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

impl Document {
    /// A file that is not there is an empty one.
    pub fn read(path: PathBuf) -> Result<Self> {
        let mut old_text = String::new();
        if path.exists() {
            old_text = files::read_text(&path, LARGEST_FILE)?;
        }
        let mut json = json!({});
        if old_text.trim().is_empty() {
            old_text.clear();
        } else {
            json = text::parse_json(&old_text).with_context(|| path.display().to_string())?;
        }
        ensure!(json.is_object(), "{} must be a JSON object", path.display());
        Ok(Self {
            path,
            old_json: json.clone(),
            json,
            old_text,
        })
    }

    pub fn is_new(&self) -> bool {
        self.old_text.is_empty()
    }

    pub fn list(&self, key: &str) -> Result<Vec<Value>> {
        match &self.json[key] {
            Value::Null => Ok(Vec::new()),
            Value::Array(list) => Ok(list.clone()),
            _ => bail!("{key} must be a list"),
        }
    }

    /// `summary` stands for the changes of a new file.
    pub fn into_draft(self, summary: Vec<String>) -> Draft {
        let changes = if self.is_new() {
            summary
        } else {
            changes::between(&self.old_json, &self.json)
        };
        Draft {
            content: layout::like(&self.old_text, &self.json),
            is_secret: changes::has_a_secret(&self.json),
            path: self.path,
            changes,
        }
    }
}
