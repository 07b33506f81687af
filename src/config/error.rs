//! The error of a config that cannot be used.

use std::fmt;

use crate::settings::problem::Problems;
use crate::text::inert;

/// Why a config cannot be used. It lists each mistake with its key, and with its line if the
/// config came from text. It never holds a secret.
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

/// The same as `Display`, because that is what `?` in `main` prints.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<Problems> for ConfigError {
    fn from(problems: Problems) -> Self {
        let lines = problems.0.iter().map(|problem| inert(&problem.to_string()).into_owned());
        Self(lines.collect::<Vec<_>>().join("\n"))
    }
}
