//! Writes JSON in the layout of an older text: its keys keep their order, and what is unchanged keeps its text.

use std::collections::HashMap;

use serde_json::{Map, Value, value::RawValue};

/// The keys of an object with the text of their values, as they follow each other.
fn entries_of(text: &str) -> Vec<(String, &str)> {
    let entries: HashMap<String, &RawValue> = serde_json::from_str(text).unwrap_or_default();
    let mut entries = Vec::from_iter(entries.into_iter().map(|(key, raw)| (key, raw.get())));
    // Each value is a slice of `text`, so its address is its place.
    entries.sort_by_key(|(_, value)| value.as_ptr());
    entries
}

fn items_of(text: &str) -> Vec<&str> {
    let items: Vec<&RawValue> = serde_json::from_str(text).unwrap_or_default();
    items.into_iter().map(RawValue::get).collect()
}

struct Layout<'a> {
    /// One step of indentation.
    step: &'a str,
}

impl Layout<'_> {
    fn value(&self, old: &str, new: &Value, depth: usize) -> String {
        if serde_json::from_str::<Value>(old).is_ok_and(|old| old == *new) {
            return old.trim().into();
        }
        match new {
            Value::Object(entries) if !entries.is_empty() => self.object(old, entries, depth),
            Value::Array(items) if items.iter().any(Value::is_object) => {
                self.list(old, items, depth)
            }
            _ => new.to_string(),
        }
    }

    fn object(&self, old: &str, new: &Map<String, Value>, depth: usize) -> String {
        let mut entries = entries_of(old);
        for key in new.keys() {
            if entries.iter().all(|(known, _)| known != key) {
                entries.push((key.clone(), ""));
            }
        }
        let mut lines = Vec::new();
        for (key, old) in entries {
            if let Some(value) = new.get(&key) {
                lines.push(format!(
                    "{}: {}",
                    Value::from(key),
                    self.value(old, value, depth + 1)
                ));
            }
        }
        format!("{{{}}}", self.block(&lines, depth))
    }

    fn list(&self, old: &str, new: &[Value], depth: usize) -> String {
        let mut old_items = items_of(old).into_iter();
        let line = |item| self.value(old_items.next().unwrap_or_default(), item, depth + 1);
        format!(
            "[{}]",
            self.block(&Vec::from_iter(new.iter().map(line)), depth)
        )
    }

    fn block(&self, lines: &[String], depth: usize) -> String {
        let (inner, outer) = (self.step.repeat(depth + 1), self.step.repeat(depth));
        format!("\n{inner}{}\n{outer}", lines.join(&format!(",\n{inner}")))
    }
}

fn indentation(line: &str) -> Option<&str> {
    let (space, _) = line.split_once('"')?;
    (!space.is_empty() && space.trim().is_empty()).then_some(space)
}

/// `old` is empty for a new file.
pub fn like(old: &str, new: &Value) -> String {
    let step = old.lines().find_map(indentation).unwrap_or("  ");
    Layout { step }.value(old, new, 0) + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_order_the_indentation_and_the_unchanged_text() {
        let old = "{\n\t\"z\": [1e3,  2.50],\n\t\"gone\": 1,\n\t\"m\": [{\"y\": 1, \"x\": 2}]\n}";
        let mut new: Value = serde_json::from_str(old).unwrap();
        new.as_object_mut().unwrap().remove("gone");
        new["m"][0]["x"] = 3.into();
        new["a"] = true.into();
        assert_eq!(
            like(old, &new),
            "{\n\t\"z\": [1e3,  2.50],\n\t\"m\": [\n\t\t{\n\t\t\t\"y\": 1,\n\t\t\t\"x\": 3\n\t\t}\n\t],\n\t\"a\": true\n}\n"
        );
    }
}
