//! Says how a JSON file changes, with the old and the new value, and without its secrets.

use std::collections::BTreeSet;

use base::sys::text::cut;
use serde_json::Value;

/// In bytes. The lists of a large node's processors are longer.
const LONGEST_VALUE: usize = 200;

fn is_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    ["jwt", "token", "password", "secret"]
        .iter()
        .any(|word| key.contains(word))
}

pub fn has_a_secret(value: &Value) -> bool {
    let mut entries = value.as_object().into_iter().flatten();
    entries.any(|(key, value)| is_secret(key) || has_a_secret(value))
}

fn shown(place: &str, value: &Value) -> String {
    let text = value.to_string();
    let is_url_with_password = text.contains("://") && text.contains('@');
    if is_secret(place) || has_a_secret(value) || is_url_with_password {
        return "(hidden)".into();
    }
    if text.len() > LONGEST_VALUE {
        return format!("{}...", cut(&text, LONGEST_VALUE));
    }
    text
}

/// Subclusters, metrics and thresholds have names, and we only ever append to their lists.
fn is_list_of_named(list: &[Value]) -> bool {
    !list.is_empty() && list.iter().all(|item| item["name"].is_string())
}

fn compare_objects(place: &str, old: &Value, new: &Value, changes: &mut Vec<String>) {
    let entries = [old, new]
        .into_iter()
        .filter_map(Value::as_object)
        .flatten();
    for key in BTreeSet::from_iter(entries.map(|(key, _)| key)) {
        let inner = format!("{place}.{key}");
        compare(inner.trim_start_matches('.'), &old[key], &new[key], changes);
    }
}

fn compare_named(place: &str, old: &Value, new: &[Value], changes: &mut Vec<String>) {
    for (position, item) in new.iter().enumerate() {
        let place = format!("{place}[{}]", item["name"].as_str().unwrap_or_default());
        match (old.get(position), item["nodes"].as_str()) {
            (Some(old), _) => compare(&place, old, item, changes),
            (None, Some(nodes)) => changes.push(format!(
                "{place} is added, for {}",
                cut(nodes, LONGEST_VALUE)
            )),
            (None, None) => changes.push(format!("{place} is added: {}", shown(&place, item))),
        }
    }
}

fn compare(place: &str, old: &Value, new: &Value, changes: &mut Vec<String>) {
    if old == new {
        return;
    }
    match (old, new) {
        (Value::Object(_), Value::Object(_)) => compare_objects(place, old, new, changes),
        // Key by key, so that only the secret is hidden.
        (Value::Null, _) if has_a_secret(new) => compare_objects(place, old, new, changes),
        (Value::Array(_) | Value::Null, Value::Array(items)) if is_list_of_named(items) => {
            compare_named(place, old, items, changes);
        }
        (Value::Null, _) => changes.push(format!("{place} is added: {}", shown(place, new))),
        (_, Value::Null) => {
            changes.push(format!("{place} was {}, and is removed", shown(place, old)))
        }
        _ => changes.push(format!(
            "{place} was {}, and is now {}",
            shown(place, old),
            shown(place, new)
        )),
    }
}

/// One sentence for each change.
pub fn between(old: &Value, new: &Value) -> Vec<String> {
    let mut changes = Vec::new();
    compare("", old, new, &mut changes);
    changes
}
