//! What the targets in `fuzz/` call. Besides not panicking, each parser must keep to its limits.

use crate::ad::value::Value;

pub fn classad(text: &str) {
    if let Some(Value::Text(value)) = Value::parse(text) {
        assert!(value.len() < text.len());
    }
}
