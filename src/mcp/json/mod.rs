//! JSON as it was written: read once, borrowed, and edited by splicing.
//!
//! A general parser won't do here. The guard must refuse what two parsers could read differently,
//! keep every digit of a number, and know where each value lies so that the rest passes unchanged.

mod edits;
mod keys;
mod parse;
mod sparse;
mod strings;
#[cfg(test)]
pub(crate) mod tests;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

pub(crate) use edits::Edits;
pub(crate) use parse::{Strictness, SyntaxError};

/// One valid JSON text with no repeated key, and where its values lie.
pub(crate) struct Document<'a> {
    text: &'a str,
    /// Values in document order. An object's members are a key node, then a value.
    nodes: Vec<Node>,
    /// Only some values have a node. See [`sparse`].
    is_sparse: bool,
}

/// A value inside a [`Document`].
#[derive(Clone, Copy)]
pub(crate) struct Json<'a> {
    document: &'a Document<'a>,
    node: Node,
    /// The index of the first node inside this value, if there is one.
    inside: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

#[derive(Clone, Copy)]
struct Node {
    kind: Kind,
    /// A string that holds a backslash.
    escaped: bool,
    start: u32,
    end: u32,
    /// The index of the first node that is not part of this value.
    next: u32,
}

impl<'a> Document<'a> {
    pub(crate) fn root(&self) -> Json<'_> {
        Json { document: self, node: self.nodes[0], inside: 1 }
    }
}

impl<'a> Json<'a> {
    pub(crate) fn kind(self) -> Kind {
        self.node.kind
    }

    pub(crate) fn is_object(self) -> bool {
        self.kind() == Kind::Object
    }

    /// Where the value lies in the document's text.
    pub(crate) fn span(self) -> Range<usize> {
        self.node.span()
    }

    /// The value as it was written.
    pub(crate) fn raw(self) -> &'a str {
        &self.document.text[self.span()]
    }

    /// A string as it was written, without its quotes.
    pub(crate) fn raw_str(self) -> Option<&'a str> {
        (self.kind() == Kind::String).then(|| self.node.between_quotes(self.document.text))
    }

    /// A string, decoded.
    pub(crate) fn as_str(self) -> Option<Cow<'a, str>> {
        (self.kind() == Kind::String).then(|| self.node.decoded(self.document.text))
    }

    pub(crate) fn as_bool(self) -> Option<bool> {
        (self.kind() == Kind::Bool).then(|| self.raw() == "true")
    }

    /// An object's member. Anything else has none.
    pub(crate) fn get(self, key: &str) -> Option<Json<'a>> {
        self.entries().find_map(|(name, value)| name.node.is_string(self.document.text, key).then_some(value))
    }

    /// An object's member, if it is a string.
    pub(crate) fn get_str(self, key: &str) -> Option<Cow<'a, str>> {
        self.get(key)?.as_str()
    }

    /// An object's decoded keys and their values, in order.
    pub(crate) fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Json<'a>)> {
        self.entries().map(|(key, value)| (key.node.decoded(key.document.text), value))
    }

    /// An object's members, with each key as a string value that can be edited.
    pub(crate) fn entries(self) -> impl Iterator<Item = (Json<'a>, Json<'a>)> {
        Entries(self.children(Kind::Object))
    }

    /// An array's items. Anything else has none.
    pub(crate) fn items(self) -> impl Iterator<Item = Json<'a>> {
        self.children(Kind::Array)
    }

    /// Appends the one spelling that all equal values share: keys sorted, no spacing, strings
    /// escaped one way. Numbers keep every digit. Stored fingerprints depend on this format.
    pub(crate) fn write_canonical(self, out: &mut String) {
        match self.kind() {
            Kind::String if self.node.escaped => {
                write_string(out, &self.node.decoded(self.document.text));
            }
            Kind::Array => write_list(out, '[', self.items(), ']', |out, item| item.write_canonical(out)),
            Kind::Object => write_canonical_object(out, self.members()),
            _ => out.push_str(self.raw()),
        }
    }

    pub(crate) fn canonical(self) -> String {
        let mut text = String::with_capacity(self.raw().len());
        self.write_canonical(&mut text);
        text
    }

    #[inline]
    fn children(self, of: Kind) -> Children<'a> {
        let (document, is_container) = (self.document, self.kind() == of);
        let end = if is_container && !document.is_sparse { self.node.next } else { self.inside };
        let sparse_at = (is_container && document.is_sparse).then_some(self.node.start + 1);
        Children { document, index: self.inside, end, sparse_at }
    }
}

/// The values directly inside a container.
struct Children<'a> {
    document: &'a Document<'a>,
    index: u32,
    /// Where their nodes end, if each has one.
    end: u32,
    /// Where in the text to go on, if not.
    sparse_at: Option<u32>,
}

impl<'a> Iterator for Children<'a> {
    type Item = Json<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Json<'a>> {
        let Self { document, index, end, sparse_at } = *self;
        if index < end {
            let node = document.nodes[index as usize];
            self.index = node.next;
            return Some(Json { document, node, inside: index + 1 });
        }
        let child = document.value_from(sparse_at? as usize, index)?;
        (self.sparse_at, self.index) = (Some(child.node.end), child.node.next);
        Some(child)
    }
}

struct Entries<'a>(Children<'a>);

impl<'a> Iterator for Entries<'a> {
    type Item = (Json<'a>, Json<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.next()?, self.0.next()?))
    }
}

impl fmt::Debug for Json<'_> {
    // The text stays out: it may hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:?}", self.kind(), self.span())
    }
}

/// Appends these members as an object, in the form of [`Json::write_canonical`].
pub(crate) fn write_canonical_object<'a>(out: &mut String, members: impl Iterator<Item = (Cow<'a, str>, Json<'a>)>) {
    let mut members: Vec<_> = members.collect();
    members.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    write_list(out, '{', members.into_iter(), '}', |out, (key, value)| {
        write_string(out, &key);
        out.push(':');
        value.write_canonical(out);
    });
}

/// Appends `items` between brackets, with commas between them.
pub(crate) fn write_list<T>(
    out: &mut String,
    open: char,
    items: impl Iterator<Item = T>,
    close: char,
    mut write: impl FnMut(&mut String, T),
) {
    out.push(open);
    for (position, item) in items.enumerate() {
        if position > 0 {
            out.push(',');
        }
        write(out, item);
    }
    out.push(close);
}

/// Appends `text` as a JSON string.
pub(crate) fn write_string(out: &mut String, text: &str) {
    if strings::plain_length(text.as_bytes()) == text.len() {
        out.extend(["\"", text, "\""]);
    } else {
        out.push_str(&serde_json::Value::from(text).to_string());
    }
}

impl Node {
    fn span(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    fn between_quotes(self, text: &str) -> &str {
        &text[self.start as usize + 1..self.end as usize - 1]
    }

    #[inline]
    fn is_string(self, text: &str, wanted: &str) -> bool {
        let fits = self.escaped || self.span().len() == wanted.len() + 2;
        fits && self.decoded(text) == wanted
    }

    #[inline]
    fn decoded(self, text: &str) -> Cow<'_, str> {
        if self.escaped { Cow::Owned(unescape(&text[self.span()])) } else { Cow::Borrowed(self.between_quotes(text)) }
    }
}

/// Decodes a literal that the parser accepted. It is read as bytes because a reply may hold half
/// a surrogate pair, which a `String` would refuse.
#[cold]
fn unescape(literal: &str) -> String {
    use serde::Deserializer as _;

    struct Lossy;
    impl serde::de::Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }
    serde_json::Deserializer::from_str(literal).deserialize_bytes(Lossy).unwrap_or_else(|_| literal.to_owned())
}
