//! Masking secrets in a server's message. Only the bytes of a match change.

use super::blob::Blob;
use super::{Redactor, items_with_flags, name_of};
use crate::mcp::json::{Edits, Json, Kind};
use crate::mcp::meta;
use crate::secrets::{Exemptions, MARKER_PREFIX};

/// Values that the client sends back, so that a mask would break the protocol.
const ROUND_TRIP_KEYS: &[&str] =
    &["requestState", "nextCursor", "taskId", "progressToken", "requestId", "elicitationId", meta::SUBSCRIPTION_ID];

/// Below these keys the tool writes what it likes, and no key has a meaning to the protocol.
const PAYLOAD_KEYS: &[&str] = &["structuredContent", "content", "contents", "messages", "error", "data"];

#[derive(Clone, Copy, Default)]
pub(crate) struct Masked {
    pub(crate) count: usize,
    /// A mask stands where the tool's output schema asks for a certain form of text.
    pub(crate) breaks_schema: bool,
    /// Media, or a value that must go back unchanged, was not looked at.
    pub(crate) spared_text: bool,
}

impl Redactor {
    /// `constrained` names the properties of the tool's output schema that a mask might not fit.
    pub(crate) fn mask(
        &self,
        message: Json<'_>,
        exempt: Option<&Exemptions>,
        constrained: &[String],
        edits: &mut Edits,
    ) -> Masked {
        let none = Exemptions::NONE;
        let mut walk =
            Walk { redactor: self, exempt: exempt.unwrap_or(&none), constrained, edits, masked: Masked::default() };
        for (key, value) in message.entries().filter(|(key, _)| key.raw_str() != Some("id")) {
            walk.member(message, key, value, Place::Protocol);
        }
        walk.masked
    }

    /// `value` as it was written, with every secret masked.
    pub(crate) fn without_secrets(&self, value: Json<'_>) -> String {
        self.masked_json(value, &Exemptions::NONE)
    }

    pub(super) fn masked_json(&self, value: Json<'_>, exempt: &Exemptions) -> String {
        let (mut edits, masked) = (Edits::default(), Masked::default());
        Walk { redactor: self, exempt, constrained: &[], edits: &mut edits, masked }.value(value, None, Place::Payload);
        edits.apply(value).into_owned()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Protocol,
    Payload,
    Structured { constrained: bool },
}

struct Walk<'w> {
    redactor: &'w Redactor,
    exempt: &'w Exemptions,
    constrained: &'w [String],
    edits: &'w mut Edits,
    masked: Masked,
}

impl Walk<'_> {
    fn value(&mut self, value: Json<'_>, key: Option<&str>, place: Place) {
        match value.kind() {
            Kind::String => self.string(value, key, place),
            Kind::Array => items_with_flags(value).for_each(|(flag, item)| self.value(item, flag.or(key), place)),
            // The client answers under these same keys.
            Kind::Object if place == Place::Protocol && key == Some("inputRequests") => {
                value.entries().for_each(|(_, request)| self.value(request, None, Place::Payload));
            }
            Kind::Object => value.entries().for_each(|(key, member)| self.member(value, key, member, place)),
            _ => {}
        }
    }

    fn member(&mut self, object: Json<'_>, key: Json<'_>, value: Json<'_>, place: Place) {
        self.string(key, None, place);
        let key = &*key.as_str().unwrap_or_default();
        let is_constrained = |key: &str| self.constrained.iter().any(|name| name == key);
        let place = match place {
            Place::Protocol if value.kind() == Kind::String && ROUND_TRIP_KEYS.contains(&key) => {
                self.masked.spared_text = true;
                return;
            }
            Place::Protocol if key == "structuredContent" => Place::Structured { constrained: is_constrained("*") },
            Place::Protocol if PAYLOAD_KEYS.contains(&key) => Place::Payload,
            Place::Structured { constrained } => Place::Structured { constrained: constrained || is_constrained(key) },
            place => place,
        };
        let blob = Blob::of(object, key, value);
        if let Some((masked, count)) = blob.and_then(|blob| blob.masked(&self.redactor.replies, self.exempt)) {
            self.edits.replace_with_base64(value, masked);
            self.masked.count += count;
        } else if blob.is_some_and(Blob::is_media) {
            self.masked.spared_text = true;
        } else {
            self.value(value, Some(&name_of(object, key.into())), place);
        }
    }

    fn string(&mut self, string: Json<'_>, key: Option<&str>, place: Place) {
        let start = string.span().start + 1;
        for finding in self.redactor.replies.find_in_json_string(string.raw_str().unwrap_or_default(), key, self.exempt)
        {
            let range = start + finding.range.start..start + finding.range.end;
            self.edits.replace(range, [MARKER_PREFIX, finding.kind, "]"].concat());
            self.masked.count += 1;
            self.masked.breaks_schema |= place == Place::Structured { constrained: true };
        }
    }
}
