//! The names in a setting. Each item is a name, a glob, or a regular expression that begins with `^`.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use regex_lite::Regex;

use super::hostlist;
use crate::sys::text::excerpt;

/// An item that has one of these was probably meant as a regular expression.
const MARKS_OF_AN_EXPRESSION: [&str; 11] =
    [".*", ".?", ".+", "|", "\\", "^", "$", "(", ")", "{", "}"];

#[derive(Clone, Debug, Default)]
pub struct Names {
    pub plain: HashSet<String>,
    /// All globs and expressions as one.
    pub pattern: Option<Regex>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Plain,
    /// Brackets are ranges, and letter case does not count.
    Hosts,
}

impl Kind {
    fn further_marks(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &["[", "]"],
            Self::Hosts => &["+"],
        }
    }
}

/// Splits at each separator that is neither escaped nor inside brackets, as the comma of `n[1,3]` is.
fn split_outside_brackets(text: &str, is_separator: fn(char) -> bool) -> Vec<&str> {
    let mut depth = 0usize;
    let mut is_in_a_class = false;
    let mut is_escaped = false;
    let ends_an_item = |c: char| {
        match c {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '[' => is_in_a_class = true,
            ']' => is_in_a_class = false,
            _ if is_in_a_class => {}
            '(' | '{' => depth += 1,
            ')' | '}' => depth = depth.saturating_sub(1),
            _ => return depth == 0 && is_separator(c),
        }
        false
    };
    let items = text.split(ends_an_item).map(str::trim);
    items.filter(|item| !item.is_empty()).collect()
}

fn items(text: &str) -> Result<Vec<&str>> {
    let mut all = Vec::new();
    for part in split_outside_brackets(text, |c| c == ',') {
        let words = split_outside_brackets(part, char::is_whitespace);
        ensure!(
            words.len() == 1 || !part.starts_with('^'),
            "{} could be one regular expression or several items; put a comma between items, and write a space in an expression as \\s",
            excerpt(part)
        );
        all.extend(words);
    }
    Ok(all)
}

fn check_is_unambiguous(item: &str, kind: Kind) -> Result<()> {
    let mut marks = MARKS_OF_AN_EXPRESSION.iter().chain(kind.further_marks());
    let Some(mark) = marks.find(|mark| item.contains(**mark)) else {
        return Ok(());
    };
    let shown = excerpt(item);
    let expression = format!("^({})$", item.trim_end_matches('$'));
    if let Some(start) = item.strip_suffix(".*")
        && check_is_unambiguous(start, kind).is_ok()
    {
        let with_the_dot = regex_lite::escape(start);
        bail!(
            "{shown} could be a glob or a regular expression; write {start}* for all names that begin with {start}, or ^{with_the_dot}\\. for those that go on with a dot"
        );
    }
    bail!(
        "{shown} has {mark} like a regular expression, but does not begin with ^; put commas between names, use * and ? in a glob, or write the expression as {expression}"
    )
}

fn expression(text: &str) -> Result<Regex> {
    Regex::new(text).with_context(|| format!("{} is not a regular expression", excerpt(text)))
}

fn expression_of_glob(glob: &str) -> String {
    let escaped = regex_lite::escape(glob);
    format!("^{}$", escaped.replace(r"\*", ".*").replace(r"\?", "."))
}

impl Names {
    pub fn parse(text: &str) -> Result<Self> {
        Self::of_kind(text, Kind::Plain)
    }

    /// They may be host lists, and are kept in lower case.
    pub fn parse_hosts(text: &str) -> Result<Self> {
        Self::of_kind(text, Kind::Hosts)
    }

    /// The expression may match anywhere in a name.
    pub fn of_pattern(text: &str) -> Result<Self> {
        Ok(Self {
            plain: HashSet::new(),
            pattern: Some(expression(text)?),
        })
    }

    fn of_kind(text: &str, kind: Kind) -> Result<Self> {
        let mut names = Self::default();
        let mut choices = Vec::new();
        for item in items(text)? {
            if item.starts_with('^') {
                choices.push(format!("(?:{})", expression(item)?));
                continue;
            }
            check_is_unambiguous(item, kind)?;
            let expanded = match kind {
                Kind::Plain => vec![item.to_owned()],
                Kind::Hosts => hostlist::expand(&item.to_lowercase())?,
            };
            for name in expanded {
                if name.contains(['*', '?']) {
                    choices.push(expression_of_glob(&name));
                } else {
                    names.plain.insert(name);
                }
            }
        }
        if !choices.is_empty() {
            names.pattern = Some(expression(&choices.join("|"))?);
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_item_stands_for_itself() {
        let all = ["bob", "bobby", "root", "svc1", "svc.a", "c++", "aa", "a,"];
        for (text, expected) in [
            ("bob,svc*", "bob svc1 svc.a"),
            ("bob root", "bob root"),
            (r"bob, ^svc\., c++", "bob svc.a c++"),
            ("^(root|bob)$,svc?", "bob root svc1"),
            ("^a{1,2}$, ^a[,(], ^ro", "root aa a,"),
        ] {
            let names = Names::parse(text).unwrap();
            let found = Vec::from_iter(all.into_iter().filter(|name| names.has(name)));
            assert_eq!(found.join(" "), expected, "{text}");
        }
    }

    #[test]
    fn host_lists_mix_with_globs_and_expressions() {
        let names = Names::parse_hosts(r"N[1,3], *.cloud.org, ^vis\d+$").unwrap();
        let found = ["n1", "n2", "n3", "a.cloud.org", "vis12", "visa"].map(|host| names.has(host));
        assert_eq!(found, [true, false, true, true, true, false]);
    }

    #[test]
    fn an_ambiguous_item_is_refused_with_the_way_to_write_it() {
        for (text, advice) in [
            (
                "bob,svc.*",
                r"write svc* for all names that begin with svc, or ^svc\.",
            ),
            ("root|bob", "^(root|bob)$"),
            ("svc[0-9]", "^(svc[0-9])$"),
            ("^my project", "put a comma between items"),
            ("bob,^(a", "is not a regular expression"),
        ] {
            let error = Names::parse(text).unwrap_err().to_string();
            assert!(error.contains(advice), "{error}");
        }
        for text in ["gpu$", "n[0-9]+", "login.*"] {
            assert!(Names::parse_hosts(text).is_err(), "{text}");
        }
    }
}
