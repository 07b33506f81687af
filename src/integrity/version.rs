//! One version of a definition: its fingerprint, and what the guard needs to know of it.
//!
//! Format 1: a fingerprint is SHA-256 over the label `tool 1`, the server's name and the canonical
//! JSON of the whole definition, each after its length.

use serde::{Deserialize, Serialize};

use super::constraints::find_constrained;
use crate::key;
use crate::mcp::json::{Json, write_canonical_object};
use crate::mcp::request::Era;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version {
    pub(crate) fingerprint: String,
    /// The fingerprint without `execution`, a field that only the session era has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    portable: Option<String>,
    stateless: bool,
    /// What its annotations claim.
    pub(crate) read_only: Option<bool>,
    /// The properties of its output schema that ask for a certain form of text, or `*` for any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) constrained: Vec<String>,
}

impl Version {
    pub(super) fn of(server: &str, definition: Json<'_>, era: Era) -> Self {
        let fingerprint = |without: Option<&str>| {
            let mut canonical = String::with_capacity(definition.raw().len());
            write_canonical_object(&mut canonical, definition.members().filter(|(key, _)| Some(&**key) != without));
            hex::encode(key::digest(&[b"tool 1", server.as_bytes(), canonical.as_bytes()]))
        };
        Self {
            fingerprint: fingerprint(None),
            portable: definition
                .get("execution")
                .is_some_and(holds_no_free_text)
                .then(|| fingerprint(Some("execution"))),
            stateless: era == Era::Stateless,
            read_only: definition.get("annotations").and_then(is_read_only),
            constrained: definition.get("outputSchema").map(find_constrained).unwrap_or_default(),
        }
    }

    /// The fingerprint that it has in both eras.
    pub(crate) fn across_eras(&self) -> &str {
        self.portable.as_ref().unwrap_or(&self.fingerprint)
    }

    /// Whether the two are one definition, perhaps as the two eras show it.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let is_stripped = |stateless: &Self, session: &Self| {
            stateless.stateless && !session.stateless && session.portable.as_ref() == Some(&stateless.fingerprint)
        };
        self.fingerprint == other.fingerprint || is_stripped(self, other) || is_stripped(other, self)
    }
}

/// `readOnlyHint` is false by default, and `destructiveHint` is given only for a tool that changes things.
fn is_read_only(annotations: Json<'_>) -> Option<bool> {
    let hint = |name| annotations.get(name)?.as_bool();
    hint("readOnlyHint").or(hint("destructiveHint").map(|_| false))
}

fn holds_no_free_text(execution: Json<'_>) -> bool {
    let is_standard = |value: Json<'_>| matches!(value.raw_str(), Some("forbidden" | "optional" | "required"));
    execution.is_object() && execution.members().all(|(key, value)| key == "taskSupport" && is_standard(value))
}
