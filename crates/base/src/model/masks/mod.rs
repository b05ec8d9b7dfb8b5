//! Masks passwords, tokens and private keys in job scripts, arguments and command lines.
//!
//! Each rule reports where it sees secrets, and only those bytes are replaced. The rules do not
//! parse any one language, because scripts nest several, and they never read a stretch of text
//! more than a fixed number of times.

mod arguments;
mod assignments;
mod literals;
mod names;
mod options;
mod private_keys;
mod programs;
mod script;
mod site;
mod standard_input;
#[cfg(test)]
mod tests;
mod tokens;
mod urls;
mod values;

use std::borrow::Cow;

use memchr::memmem;
use script::{MASK, Script, Span};
use site::SitePattern;

pub use site::BadPattern;

/// Real text settles in two passes: one that masks, and one that finds nothing more.
const MOST_PASSES: usize = 6;

/// The built-in rules, and the patterns of the site if it has any.
#[derive(Clone, Debug, Default)]
pub struct Masks {
    site_patterns: Vec<SitePattern>,
}

impl Masks {
    /// Built-in rules plus the site's regular expressions. Where an expression has a capture
    /// group, only group 1 is masked, otherwise the whole match.
    pub fn with_patterns(patterns: &[String]) -> Result<Masks, BadPattern> {
        let mut site_patterns = Vec::new();
        for pattern in patterns {
            site_patterns.push(SitePattern::new(pattern)?);
        }
        Ok(Masks { site_patterns })
    }

    /// The text with each secret replaced by [`MASK`]. It is borrowed if nothing was masked.
    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        // A mask can change how its surroundings read. Repeating until nothing more is found
        // makes the function idempotent whatever the rules are.
        let mut current = Cow::Borrowed(text);
        for _ in 0..MOST_PASSES {
            let secrets = self.secrets_in(&current);
            if secrets.is_empty() {
                return current;
            }
            current = Cow::Owned(replace(&current, &secrets));
        }
        // Each mask uncovers another secret. Giving up on the text is safe and keeps time linear.
        Cow::Owned(MASK.to_owned())
    }

    /// The secrets that are not masked yet, in order and apart from each other.
    fn secrets_in(&self, text: &str) -> Vec<Span> {
        let script = Script::new(text);
        let mut found = assignments::find(&script);
        found.extend(options::find(&script));
        found.extend(programs::find(&script));
        found.extend(standard_input::find(&script));
        found.extend(tokens::find(&script));
        found.extend(urls::find(text));
        found.extend(private_keys::find(text));
        for pattern in &self.site_patterns {
            found.extend(pattern.find(text));
        }
        found.retain(|span| !span.is_empty());
        found.sort_by_key(|span| span.start);
        merge(outside_masks(text, found))
    }
}

/// Drops those of the sorted spans that overlap a mask.
fn outside_masks(text: &str, mut spans: Vec<Span>) -> Vec<Span> {
    let mut masks = memmem::find_iter(text.as_bytes(), MASK).peekable();
    spans.retain(|span| {
        while masks
            .next_if(|mask| mask + MASK.len() <= span.start)
            .is_some()
        {}
        masks.peek().is_none_or(|&mask| span.end <= mask)
    });
    spans
}

/// Joins those of the sorted spans that overlap or touch.
fn merge(spans: Vec<Span>) -> Vec<Span> {
    let mut merged: Vec<Span> = Vec::new();
    for span in spans {
        match merged.last_mut() {
            Some(last) if span.start <= last.end => last.end = last.end.max(span.end),
            _ => merged.push(span),
        }
    }
    merged
}

fn replace(text: &str, secrets: &[Span]) -> String {
    let mut masked = String::with_capacity(text.len() + secrets.len() * MASK.len());
    let mut copied_until = 0;
    for secret in secrets {
        masked.push_str(&text[copied_until..secret.start]);
        masked.push_str(MASK);
        copied_until = secret.end;
    }
    masked.push_str(&text[copied_until..]);
    masked
}
