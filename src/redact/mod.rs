//! Keeping secrets out of replies, stored records and forwarded arguments.

mod arguments;
mod own;
mod reply;
mod schema;
mod stored;

use std::borrow::Cow;

pub(crate) use self::arguments::mask_fields;
pub(crate) use self::schema::turn_into_error;
use self::stored::SecretKeys;
pub(crate) use self::stored::{Redacted, Scan};
use crate::policy::pattern::{Name, NamePattern, PatternMap};
use crate::secrets::{Detector, Exemptions};
use crate::settings::Settings;
use crate::settings::problem::{KeyPath, Problems, suggestion};
use crate::store;

/// The secret detector, with this config's key names and exemptions.
#[derive(Debug)]
pub(crate) struct Redactor {
    detector: Detector,
    exemptions: PatternMap<Exemptions>,
    keys: SecretKeys,
    /// `audit.redaction_placeholder`, as a JSON string.
    placeholder: String,
}

impl Redactor {
    pub(crate) fn compile(settings: &Settings, problems: &mut Problems) -> Option<Self> {
        let patterns: Vec<_> =
            settings.output_security.patterns.iter().map(|(name, regex)| (&**name, &**regex)).collect();
        let own_secrets = own::secrets(settings);
        let detector = Detector::new(&patterns, &Vec::from_iter(own_secrets.iter().map(|secret| &**secret)))
            .map_err(|error| {
                problems.add(KeyPath::new("output_security.patterns").key(patterns[error.index].0), error.message)
            })
            .ok()?;
        let exemptions = settings.tools.iter().filter_map(|(name, tool)| {
            let exempt = detector.exempting(tool.allow_secrets.as_ref()?).map_err(|kind| {
                format!("there is no kind of secret named `{kind}`{}", suggestion(&kind, detector.kinds()))
            });
            Some((
                NamePattern::new(name),
                problems.check(KeyPath::new("tools").key(name).key("allow_secrets"), exempt)?,
            ))
        });
        Some(Self {
            exemptions: exemptions.collect(),
            detector,
            keys: SecretKeys::new(&settings.audit.redact),
            placeholder: serde_json::Value::from(&*settings.audit.redaction_placeholder).to_string(),
        })
    }

    /// The kinds of secret that this tool may send and return, if there are any.
    pub(crate) fn exemptions(&self, tool: Name<'_>) -> Option<&Exemptions> {
        self.exemptions.best(tool).map(|(_, exemptions)| exemptions)
    }

    /// `text` with every secret masked.
    pub(crate) fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.detector.redact(text)
    }

    /// At most `length` bytes of `text`, fit for any database and free of secrets.
    pub(crate) fn storable<'t>(&self, text: &'t str, length: usize) -> Cow<'t, str> {
        match self.text(text) {
            Cow::Borrowed(text) => store::fitted(text, length),
            Cow::Owned(masked) => store::fitted(&masked, length).into_owned().into(),
        }
    }
}
