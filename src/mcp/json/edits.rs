//! Changes to a JSON text that leave every other byte as it was.

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Json;

/// Replacements in one document's text. An edit inside a larger one gives way to it.
#[derive(Default)]
pub(crate) struct Edits {
    list: Vec<(Range<usize>, Replacement)>,
    most: Option<usize>,
}

enum Replacement {
    Text(String),
    /// Encoded only into the edited text, which saves a copy of what may be a whole file.
    Base64(Vec<u8>),
}

impl Edits {
    /// Edits that are no longer kept once there are too many. Check [`Self::are_too_many`] before applying them.
    pub(crate) fn at_most(most: usize) -> Self {
        Self { list: Vec::new(), most: Some(most) }
    }

    pub(crate) fn are_too_many(&self) -> bool {
        self.most.is_some_and(|most| self.list.len() > most)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub(crate) fn replace(&mut self, range: Range<usize>, with: impl Into<String>) {
        self.add(range, Replacement::Text(with.into()));
    }

    /// Gives the JSON string `string` the base64 of these bytes.
    pub(crate) fn replace_with_base64(&mut self, string: Json<'_>, bytes: Vec<u8>) {
        self.add(string.span().start + 1..string.span().end - 1, Replacement::Base64(bytes));
    }

    /// Removes the items of `array` that `keep` turns down.
    pub(crate) fn retain_items<'a>(&mut self, array: Json<'a>, mut keep: impl FnMut(Json<'a>) -> bool) {
        self.retain(array.items().map(|item| (item.span(), keep(item))));
    }

    /// Removes the members of `object` that `keep` turns down.
    pub(crate) fn retain_members(&mut self, object: Json<'_>, mut keep: impl FnMut(&str) -> bool) {
        self.retain(
            object
                .entries()
                .map(|(key, value)| (key.span().start..value.span().end, key.as_str().is_some_and(|key| keep(&key)))),
        );
    }

    /// The text of `value` with the edits made. They must all lie inside it.
    pub(crate) fn apply<'a>(mut self, value: Json<'a>) -> Cow<'a, str> {
        if self.is_empty() {
            return Cow::Borrowed(value.raw());
        }
        self.list.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
        self.list.dedup_by(|(inner, _), (outer, _)| inner.start < outer.end);
        let (text, Range { mut start, end }) = (value.document.text, value.span());
        let length = self.list.iter().fold(end - start, |length, (range, with)| length + with.len() - range.len());
        let mut edited = String::with_capacity(length);
        for (range, with) in &self.list {
            edited.push_str(&text[start..range.start]);
            match with {
                Replacement::Text(text) => edited.push_str(text),
                Replacement::Base64(bytes) => BASE64_STANDARD.encode_string(bytes, &mut edited),
            }
            start = range.end;
        }
        edited.push_str(&text[start..end]);
        Cow::Owned(edited)
    }

    fn add(&mut self, range: Range<usize>, with: Replacement) {
        if !self.are_too_many() {
            self.list.push((range, with));
        }
    }

    fn retain(&mut self, elements: impl Iterator<Item = (Range<usize>, bool)>) {
        let mut previous_end = None;
        let mut kept_any = false;
        for (span, keep) in elements {
            // A comma stays only between two kept elements.
            let from = previous_end.unwrap_or(span.start);
            if !keep {
                self.replace(from..span.end, "");
            } else if !kept_any && from < span.start {
                self.replace(from..span.start, "");
            }
            kept_any |= keep;
            previous_end = Some(span.end);
        }
    }
}

impl Replacement {
    fn len(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Base64(bytes) => bytes.len().div_ceil(3) * 4,
        }
    }
}
