//! Looking for secrets in a call's arguments, and masking fields before the call goes on.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::{Redactor, name_of};
use crate::mcp::json::{Edits, Json, Kind};
use crate::secrets::{Exemptions, MARKER_PREFIX};

/// A mask is written as it is, or with an escape.
static SIGNS_OF_MASK: LazyLock<[Finder<'static>; 2]> = LazyLock::new(|| [MARKER_PREFIX, "\\u00"].map(Finder::new));

/// What some arguments hold.
#[derive(Clone, Copy, Default)]
pub(crate) struct Inspection {
    pub(crate) has_secrets: bool,
    pub(crate) has_mask: bool,
}

impl Redactor {
    pub(crate) fn inspect(&self, arguments: Json<'_>, exempt: Option<&Exemptions>) -> Inspection {
        let (mut found, none) = (Inspection::default(), Exemptions::NONE);
        let may_hold_mask = SIGNS_OF_MASK.iter().any(|sign| sign.find(arguments.raw().as_bytes()).is_some());
        each_string(arguments, None, &mut |string, key| {
            let raw = string.raw_str().unwrap_or_default();
            found.has_secrets =
                found.has_secrets || !self.detector.find_in_json_string(raw, key, exempt.unwrap_or(&none)).is_empty();
            found.has_mask |= may_hold_mask && string.as_str().is_some_and(|text| text.contains(MARKER_PREFIX));
        });
        found
    }
}

/// Visits keys too. A value comes with the key that it is under.
fn each_string<'a>(value: Json<'a>, key: Option<&str>, visit: &mut impl FnMut(Json<'a>, Option<&str>)) {
    match value.kind() {
        Kind::String => visit(value, key),
        Kind::Array => value.items().for_each(|item| each_string(item, key, visit)),
        Kind::Object => value.entries().for_each(|(key, member)| {
            visit(key, None);
            each_string(member, key.as_str().map(|key| name_of(value, key)).as_deref(), visit);
        }),
        _ => {}
    }
}

/// What `allow_with_transform` puts in a field's place.
const FIELD_MASK: &str = "[REDACTED:field]";

/// Masks the members of `arguments` that `fields` name, in any case: a key at any depth, or a
/// dotted path from the top. It gives the mask, and the values that it replaced.
pub(crate) fn mask_fields<'a>(
    arguments: Json<'a>,
    fields: &[String],
    edits: &mut Edits,
) -> (&'static str, Vec<Json<'a>>) {
    let fields: Vec<_> = fields.iter().map(|field| field.to_lowercase()).collect();
    let mut masked = Vec::new();
    find_fields(arguments, &mut String::new(), &fields, &mut masked);
    masked.iter().for_each(|value| edits.replace(value.span(), format!("\"{FIELD_MASK}\"")));
    (FIELD_MASK, masked)
}

fn find_fields<'a>(value: Json<'a>, path: &mut String, fields: &[String], found: &mut Vec<Json<'a>>) {
    value.items().for_each(|item| find_fields(item, path, fields, found));
    let parent = path.len();
    for (key, member) in value.members() {
        path.push_str(&key.to_lowercase());
        if fields.iter().any(|field| field == path || *field == path[parent..]) {
            found.push(member);
        } else {
            path.push('.');
            find_fields(member, path, fields, found);
        }
        path.truncate(parent);
    }
}
