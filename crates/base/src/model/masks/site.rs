//! The regular expressions that a site adds to the built-in rules.

use regex_lite::Regex;

use super::script::Span;

/// Why a site's pattern cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum BadPattern {
    #[error("the pattern `{pattern}` is not a valid regular expression: {cause}")]
    Invalid { pattern: String, cause: String },
    #[error("the pattern `{pattern}` matches the empty text")]
    MatchesEmptyText { pattern: String },
}

#[derive(Clone, Debug)]
pub struct SitePattern(Regex);

impl SitePattern {
    pub fn new(pattern: &str) -> Result<SitePattern, BadPattern> {
        let regex = Regex::new(pattern).map_err(|cause| BadPattern::Invalid {
            pattern: pattern.to_owned(),
            cause: cause.to_string(),
        })?;
        if regex.is_match("") {
            return Err(BadPattern::MatchesEmptyText {
                pattern: pattern.to_owned(),
            });
        }
        Ok(SitePattern(regex))
    }

    pub fn find(&self, text: &str) -> Vec<Span> {
        // The whole match counts as a group too.
        if self.0.captures_len() == 1 {
            return self.0.find_iter(text).map(|found| found.range()).collect();
        }
        self.0
            .captures_iter(text)
            .filter_map(|groups| groups.get(1))
            .map(|group| group.range())
            .collect()
    }
}
