//! JSON as it is stored: compact, redacted by key and by the detector, and only then cut short.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::blob::Blob;
use super::{Redactor, items_with_flags, name_of};
use crate::mcp::json::{Document, Json, Kind, Strictness, write_list, write_string};
use crate::secrets::{Exemptions, MARKER_PREFIX, Role};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Redacted {
    /// When truncated, a string that holds the start of the JSON.
    pub(crate) json: Box<RawValue>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) truncated: bool,
    /// Something was masked.
    #[serde(skip)]
    pub(crate) altered: bool,
}

/// Whether the detector has yet to see this JSON.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scan {
    Needed,
    FoundNothing,
}

impl Redactor {
    pub(crate) fn for_storage(&self, value: Json<'_>, max_length: usize, scan: Scan) -> Redacted {
        // An earlier scan may not have looked for the same personal data.
        let scan = if self.trail.finds_personal_data() { Scan::Needed } else { scan };
        let mut writer = Writer { redactor: self, max_length, scan, inside_string: false, altered: false };
        let mut text = String::with_capacity(value.raw().len().min(max_length));
        writer.value(&mut text, value, None);
        let truncated = text.len() > max_length;
        let json = match truncated {
            true => to_raw_value(&text[..text.floor_char_boundary(max_length)]),
            false => RawValue::from_string(text),
        };
        Redacted { json: json.unwrap_or_default(), truncated, altered: writer.altered }
    }
}

#[derive(Clone, Copy)]
struct Writer<'r> {
    redactor: &'r Redactor,
    max_length: usize,
    scan: Scan,
    inside_string: bool,
    altered: bool,
}

impl Writer<'_> {
    fn value(&mut self, out: &mut String, value: Json<'_>, key: Option<&str>) {
        // Past the limit nothing is kept, so nothing more needs to be looked at.
        let room = self.max_length.saturating_add(1).saturating_sub(out.len());
        match value.kind() {
            _ if room == 0 => {}
            Kind::String => self.string(out, value, key, room),
            Kind::Array => write_list(out, '[', items_with_flags(value).take(room), ']', |out, (flag, item)| {
                self.value(out, item, flag.or(key))
            }),
            Kind::Object => write_list(out, '{', value.entries().take(room), '}', |out, (key, member)| {
                self.value(out, key, None);
                out.push(':');
                self.member(out, value, key.as_str().unwrap_or_default(), member);
            }),
            _ => out.push_str(value.raw()),
        }
    }

    fn member<'a>(&mut self, out: &mut String, object: Json<'a>, key: Cow<'a, str>, value: Json<'a>) {
        let masked_blob = || Blob::of(object, &key, value)?.masked(&self.redactor.trail, &Exemptions::NONE);
        if self.redactor.keys.contains(&key) {
            out.push_str(&self.redactor.placeholder);
            self.altered = true;
        } else if let Some((masked, _)) = masked_blob() {
            write_string(out, &BASE64_STANDARD.encode(masked));
            self.altered = true;
        } else {
            self.value(out, value, Some(&name_of(object, key)));
        }
    }

    fn string(&mut self, out: &mut String, string: Json<'_>, key: Option<&str>, room: usize) {
        let raw = string.raw_str().unwrap_or_default();
        let redacted_json = self.json_inside(string, room);
        let raw = redacted_json.as_ref().map_or(raw, |quoted| &quoted[1..quoted.len() - 1]);
        let mut copied = 0;
        out.push('"');
        if self.scan == Scan::Needed {
            for finding in self.redactor.trail.find_in_json_string(raw, key, &Exemptions::NONE) {
                out.extend([&raw[copied..finding.range.start], MARKER_PREFIX, finding.kind, "]"]);
                (copied, self.altered) = (finding.range.end, true);
            }
        }
        out.push_str(&raw[copied..raw.ceil_char_boundary(copied.saturating_add(room))]);
        out.push('"');
    }

    /// Tools repeat their structured result as JSON in a text, so keys are redacted there too.
    fn json_inside(&mut self, string: Json<'_>, room: usize) -> Option<String> {
        if self.inside_string || !string.raw_str()?.starts_with(['{', '[']) {
            return None;
        }
        let text = string.as_str()?;
        let document = Document::parse(&text, Strictness::STORED).ok()?;
        let mut writer = Writer { max_length: room, inside_string: true, altered: false, ..*self };
        let (mut json, mut quoted) = (String::new(), String::new());
        writer.value(&mut json, document.root(), None);
        self.altered |= writer.altered;
        (writer.altered || json.len() > room).then(|| {
            write_string(&mut quoted, &json);
            quoted
        })
    }
}

/// The names of keys whose values are never stored.
#[derive(Debug)]
pub(super) struct SecretKeys(Vec<String>);

impl SecretKeys {
    pub(super) fn new(operators: &[String]) -> Self {
        let letters = |key: &String| key.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect();
        Self(operators.iter().map(letters).collect())
    }

    /// The operator's keys must end `key` as whole words, so that `id` does not take `paid`.
    fn contains(&self, key: &str) -> bool {
        let starts_word = |at: usize| {
            let before = key[..at].chars().next_back();
            before.is_none_or(|c| {
                !c.is_alphanumeric() || (!c.is_uppercase() && key[at..].starts_with(char::is_uppercase))
            })
        };
        Role::of(key).is_some_and(Role::is_never_stored)
            || self.0.iter().any(|word| start_of_ending(key, word).is_some_and(starts_word))
    }
}

/// Where `word` starts in `key`, if `key` ends with its letters and digits.
fn start_of_ending(key: &str, word: &str) -> Option<usize> {
    let mut letters = key.char_indices().rev().filter(|(_, c)| c.is_alphanumeric());
    word.chars().rev().try_fold(None, |_, wanted| {
        letters.next().filter(|(_, c)| c.to_lowercase().eq([wanted])).map(|(at, _)| Some(at))
    })?
}
