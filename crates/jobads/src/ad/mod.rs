//! Job ads: the attributes that we keep, their values, and a compact store for them.

mod attribute;
pub mod value;

use std::ops::Range;

pub use self::attribute::{Attr, Class, Names};
use self::value::Value;

const MAX_VALUE: usize = 4096;
/// The slots of a very large parallel job, or the CPUs of a very large slot.
const MAX_LIST: usize = 8 << 20;

/// Anything that holds a job's attributes.
pub trait Attributes {
    fn value(&self, attr: Attr) -> Option<Value>;

    fn integer(&self, attr: Attr) -> Option<i64> {
        self.value(attr)?.integer()
    }

    fn count(&self, attr: Attr) -> Option<u32> {
        self.integer(attr)?.try_into().ok()
    }

    fn real(&self, attr: Attr) -> Option<f64> {
        let number = match self.value(attr)? {
            Value::Real(number) => number,
            whole => whole.integer()? as f64,
        };
        (0.0..1e12).contains(&number).then_some(number)
    }

    /// `None` for the empty string too.
    fn text(&self, attr: Attr) -> Option<String> {
        Some(self.value(attr)?.into_text()).filter(|text| !text.is_empty())
    }
}

/// Expressions in one allocation: for each a byte that names the attribute, the text and a NUL.
#[derive(Clone, Debug, Default)]
pub struct Ad(Vec<u8>);

impl Ad {
    pub fn entries(&self) -> impl Iterator<Item = (Attr, &[u8])> {
        self.0
            .split(|&byte| byte == 0)
            .filter_map(<[u8]>::split_first)
            .map(|(tag, expression)| (Attr::from_tag(*tag), expression))
    }

    pub fn expression(&self, attr: Attr) -> Option<&[u8]> {
        self.entries()
            .find(|(other, _)| *other == attr)
            .map(|(_, expression)| expression)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set(&mut self, attr: Attr, expression: &[u8]) {
        self.remove(attr);
        let limit = if attr == Attr::HOSTS || attr == Attr::CPU_IDS {
            MAX_LIST
        } else {
            MAX_VALUE
        };
        let expression = if expression.len() > limit || expression.contains(&0) {
            b"undefined"
        } else {
            expression
        };
        self.0.reserve_exact(expression.len() + 2);
        self.0.push(attr.tag());
        self.0.extend_from_slice(expression);
        self.0.push(0);
    }

    pub fn remove(&mut self, attr: Attr) {
        if let Some(span) = self.span_of(attr) {
            self.0.drain(span);
        }
    }

    pub fn remove_class(&mut self, class: Class) {
        let doomed: Vec<Attr> = self
            .entries()
            .map(|(attr, _)| attr)
            .filter(|attr| attr.class() == class)
            .collect();
        for attr in doomed {
            self.remove(attr);
        }
    }

    fn span_of(&self, wanted: Attr) -> Option<Range<usize>> {
        let mut start = 0;
        for (attr, expression) in self.entries() {
            let end = start + expression.len() + 2;
            if attr == wanted {
                return Some(start..end);
            }
            start = end;
        }
        None
    }
}

impl Attributes for Ad {
    fn value(&self, attr: Attr) -> Option<Value> {
        Value::parse(&String::from_utf8_lossy(self.expression(attr)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaces_and_removes() {
        let mut ad = Ad::default();
        for (attr, expression) in [
            (Attr::CPUS, "1"),
            (Attr::OWNER, "\"a\""),
            (Attr::GPUS, "2"),
            (Attr::OWNER, "\"b\""),
        ] {
            ad.set(attr, expression.as_bytes());
        }
        ad.remove(Attr::GPUS);
        ad.set(Attr::COMMAND, &[b'1'; 5000]);
        let entries: Vec<_> = ad.entries().collect();
        assert_eq!(
            entries,
            [
                (Attr::CPUS, &b"1"[..]),
                (Attr::OWNER, b"\"b\""),
                (Attr::COMMAND, b"undefined")
            ]
        );
    }
}
