//! The operator's own kinds of secret.

use regex::Regex;

use super::{Finding, MOST_FINDINGS};

/// A regular expression, and the kind that its matches have.
pub(super) struct Pattern {
    pub(super) name: String,
    regex: Regex,
}

impl Pattern {
    pub(super) fn new(name: &str, regex: &str) -> Result<Self, String> {
        // The name goes into masks, which are spliced into JSON as they are.
        if name.is_empty() || !name.chars().all(is_name_char) {
            return Err(format!("the name {name:?} must be made of letters, digits, `-`, `_` and `.`"));
        }
        let regex = Regex::new(regex).map_err(|error| error.to_string())?;
        if regex.is_match("") {
            return Err("the pattern matches empty text".to_owned());
        }
        Ok(Self { name: name.to_owned(), regex })
    }

    pub(super) fn search<'d>(&'d self, text: &str, found: &mut Vec<Finding<'d>>) {
        if self.regex.is_match(text) {
            found.extend(self.regex.captures_iter(text).take(MOST_FINDINGS + 1).map(|groups| {
                let secret = groups.name("secret").unwrap_or_else(|| groups.get_match());
                Finding { range: secret.range(), kind: &self.name }
            }));
        }
    }
}

/// Whether the name of a kind may hold `c`.
pub(super) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}
