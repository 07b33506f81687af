//! Keeping secrets out of replies, stored records and forwarded arguments.

mod arguments;
mod blob;
mod own;
mod reply;
mod schema;
mod stored;

use std::borrow::Cow;

pub(crate) use self::arguments::mask_fields;
#[cfg(feature = "cli")]
pub(crate) use self::own::too_plain_to_mask;
use self::stored::SecretKeys;
pub(crate) use self::stored::{Redacted, Scan};
use crate::mcp::json::Json;
use crate::policy::pattern::{Name, NamePattern, PatternMap};
use crate::secrets::{Detector, Exemptions, Personal};
use crate::settings::problem::{KeyPath, Problems, suggestion};
use crate::settings::{Pii, Settings};
use crate::store;

/// The secret detector, with this config's key names and exemptions.
#[derive(Debug)]
pub(crate) struct Redactor {
    /// For secrets alone. Personal data in arguments is the agent's to send.
    detector: Detector,
    /// Also for the personal data that the agent must not see.
    replies: Detector,
    /// Also for the personal data that must not be stored.
    trail: Detector,
    exemptions: PatternMap<Exemptions>,
    keys: SecretKeys,
    /// `audit.redaction_placeholder`, as a JSON string.
    placeholder: String,
}

impl Redactor {
    pub(crate) fn compile(settings: &Settings, problems: &mut Problems) -> Option<Self> {
        let patterns: Vec<_> =
            settings.output_security.patterns.iter().map(|(name, regex)| (&**name, &**regex)).collect();
        let own_secrets = own::credentials(settings);
        let detector = Detector::new(&patterns, &Vec::from_iter(own_secrets.iter().map(|secret| &*secret.value)))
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
        let replies = detector.with_personal(settings.output_security.pii.iter().map(personal));
        Some(Self {
            exemptions: exemptions.collect(),
            trail: replies.with_personal(settings.audit.pii.iter().map(personal)),
            replies,
            detector,
            keys: SecretKeys::new(&settings.audit.redact),
            placeholder: serde_json::Value::from(&*settings.audit.redaction_placeholder).to_string(),
        })
    }

    /// The kinds of secret that this tool may send and return, if there are any.
    pub(crate) fn exemptions(&self, tool: Name<'_>) -> Option<&Exemptions> {
        self.exemptions.best(tool).map(|(_, exemptions)| exemptions)
    }

    /// `text` with all masked that the agent must not see.
    pub(crate) fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.replies.redact(text)
    }

    /// At most `length` bytes of `text`, fit for any database and free of all that must not be stored.
    pub(crate) fn storable<'t>(&self, text: &'t str, length: usize) -> Cow<'t, str> {
        fitted(self.trail.redact(text), length)
    }

    /// As [`Self::storable`], for an operator's name or remark. The trail must say who acted, so
    /// an email address stays.
    pub(crate) fn storable_from_operator<'t>(&self, text: &'t str, length: usize) -> Cow<'t, str> {
        fitted(self.detector.redact(text), length)
    }
}

fn fitted(text: Cow<'_, str>, length: usize) -> Cow<'_, str> {
    match text {
        Cow::Borrowed(text) => store::fitted(text, length),
        Cow::Owned(masked) => store::fitted(&masked, length).into_owned().into(),
    }
}

fn personal(kind: &Pii) -> Personal {
    match kind {
        Pii::Email => Personal::Email,
        Pii::Phone => Personal::Phone,
        Pii::Card => Personal::Card,
        Pii::Iban => Personal::Iban,
        Pii::Ssn => Personal::Ssn,
    }
}

/// The items of `array`, each with the flag before it, as in `["--password", "x"]`.
fn items_with_flags(array: Json<'_>) -> impl Iterator<Item = (Option<&str>, Json<'_>)> {
    array.items().scan(None, |flag, item| {
        let next = item.raw_str().filter(|text| text.starts_with("--") && !text.contains(['=', ' ']));
        Some((std::mem::replace(flag, next), item))
    })
}

/// What the member `key` of `object` is called: its key, or `X` in `{"name": "X", "value": ...}`.
fn name_of<'a>(object: Json<'a>, key: Cow<'a, str>) -> Cow<'a, str> {
    let names = match &*key {
        "value" => ["name", "key"],
        "Value" => ["Name", "Key"],
        _ => return key,
    };
    names.into_iter().find_map(|name| object.get_str(name)).unwrap_or(key)
}
