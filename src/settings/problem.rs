//! A mistake in config, and the key that it is at.

use std::fmt;

/// The way from the top of the file to one value, such as `rules[2].paths`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct KeyPath(pub(crate) Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Key(String),
    Index(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub(crate) at: KeyPath,
    pub(crate) message: String,
}

/// The mistakes found so far. Checks go on after one, so that the operator sees them together.
#[derive(Debug, Default)]
pub(crate) struct Problems(pub(crate) Vec<Problem>);

impl Problems {
    pub(crate) fn add(&mut self, at: KeyPath, message: impl fmt::Display) {
        self.0.push(Problem { at, message: message.to_string() });
    }

    /// The value, or `None` with its error noted.
    pub(crate) fn check<T>(&mut self, at: KeyPath, result: Result<T, impl fmt::Display>) -> Option<T> {
        result.map_err(|error| self.add(at, error)).ok()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.at.0.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", self.at, self.message)
    }
}

impl KeyPath {
    /// A path from fixed keys with dots between them.
    pub(crate) fn new(dotted: &str) -> Self {
        Self(dotted.split('.').map(|key| Step::Key(key.into())).collect())
    }

    pub(crate) fn key(&self, key: &str) -> Self {
        self.then(Step::Key(key.into()))
    }

    pub(crate) fn index(&self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    /// The keys up to the first list index.
    pub(crate) fn keys(&self) -> Vec<&str> {
        self.0.iter().map_while(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None }).collect()
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bare = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        for (position, step) in self.0.iter().enumerate() {
            let dot = if position == 0 { "" } else { "." };
            match step {
                Step::Key(key) if bare(key) => write!(f, "{dot}{key}")?,
                Step::Key(key) => write!(f, "{dot}{key:?}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}

/// `; did you mean ...?` for the known name nearest to `unknown`, or nothing if none is near.
pub(crate) fn suggestion<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&unknown.to_lowercase(), name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score > 0.8 => format!("; did you mean `{name}`?"),
        _ => String::new(),
    }
}
