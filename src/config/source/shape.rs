//! The tree as serde's input. It forgives quotes that were added or left out around a number or a
//! boolean, and its errors know their key and never repeat a value that could be a secret.

use std::fmt::Display;

use serde::de::value::MapAccessDeserializer;
use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, Expected, IntoDeserializer, MapAccess, SeqAccess, Unexpected,
    Visitor,
};

use super::report::Shown;
use super::tree::{Entry, Node, Value};
use crate::settings::Settings;
use crate::settings::problem::{KeyPath, Problem, suggestion};

pub(super) fn read(node: &Node) -> Result<Settings, ShapeError> {
    Settings::deserialize(Reader { node, path: KeyPath::default() })
}

/// A boolean as people spell it in YAML and in environment variables.
pub(super) fn switch(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct ShapeError {
    message: String,
    at: Option<KeyPath>,
    unknown_key: Option<String>,
    shown: Shown,
}

impl ShapeError {
    pub(super) fn into_problem(self) -> (Problem, Shown) {
        let at = self.at.unwrap_or_default();
        let at = self.unknown_key.map_or(at.clone(), |key| at.key(&key));
        (Problem { at, message: self.message }, self.shown)
    }

    fn new(message: impl Display, shown: Shown) -> Self {
        Self { message: message.to_string(), at: None, unknown_key: None, shown }
    }
}

impl de::Error for ShapeError {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message, Shown::Blamed)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Bool(_) => "a boolean",
            Unexpected::Unsigned(_) | Unexpected::Signed(_) => "a number",
            Unexpected::Float(_) => "a fraction",
            Unexpected::Seq => "a list",
            Unexpected::Map => "a table",
            Unexpected::Unit => "nothing",
            _ => "text",
        };
        Self::new(format_args!("expected {}, found {found}", in_plain_words(expected)), Shown::Nothing)
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("expected {}", in_plain_words(expected)))
    }

    fn unknown_variant(found: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format_args!("unknown value{}", choices(found, known)))
    }

    fn unknown_field(found: &str, known: &'static [&'static str]) -> Self {
        let error = Self::new(format_args!("unknown key{}", choices(found, known)), Shown::Key);
        Self { unknown_key: Some(found.into()), ..error }
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format_args!("`{key}` is missing"), Shown::Nothing)
    }
}

fn choices(found: &str, known: &[&str]) -> String {
    match suggestion(found, known.iter().copied()) {
        none if none.is_empty() => format!("; expected one of `{}`", known.join("`, `")),
        nearest => nearest,
    }
}

fn in_plain_words(expected: &dyn Expected) -> String {
    let expected = expected.to_string();
    let words = match expected.as_str() {
        "a sequence" => "a list such as [\"a\", \"b\"]",
        "a string" | "path string" => "text",
        "a boolean" => "true or false",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number, 0 or more",
        "a nonzero u32" => "a whole number from 1 to 4294967295",
        "socket address" => "an address such as \"127.0.0.1:8080\"",
        name if name.starts_with("enum ") => "text",
        name if name == "a map" || name.starts_with("struct ") => "a table",
        other => other,
    };
    words.into()
}

struct Reader<'a> {
    node: &'a Node,
    path: KeyPath,
}

impl<'a> Reader<'a> {
    /// The innermost value that an error passes gives it its key.
    fn read<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value, ShapeError> {
        let path = self.path.clone();
        seed.deserialize(self).map_err(|error| ShapeError { at: error.at.or(Some(path)), ..error })
    }

    fn entries(self, entries: &'a [Entry]) -> Children<'a, Entry> {
        Children { rest: entries, index: 0, path: self.path }
    }

    fn items(self, items: &'a [Node]) -> Children<'a, Node> {
        Children { rest: items, index: 0, path: self.path }
    }

    fn number<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ShapeError> {
        match &self.node.value {
            Value::Text(text) if let Ok(number) = text.trim().parse() => visitor.visit_u64(number),
            _ => self.deserialize_any(visitor),
        }
    }
}

struct Children<'a, T> {
    rest: &'a [T],
    index: usize,
    path: KeyPath,
}

impl<'a> SeqAccess<'a> for Children<'a, Node> {
    type Error = ShapeError;

    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>, ShapeError> {
        let path = self.path.index(self.index);
        self.index += 1;
        self.rest.split_off_first().map(|node| Reader { node, path }.read(seed)).transpose()
    }
}

impl<'a> MapAccess<'a> for Children<'a, Entry> {
    type Error = ShapeError;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>, ShapeError> {
        self.rest.first().map(|entry| seed.deserialize(entry.key.as_str().into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, ShapeError> {
        let entry = self.rest.split_off_first().ok_or(ShapeError::new("a value is missing", Shown::Nothing))?;
        Reader { node: &entry.node, path: self.path.key(&entry.key) }.read(seed)
    }
}

macro_rules! forward {
    ($target:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ShapeError> {
            self.$target(visitor)
        }
    )*};
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = ShapeError;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ShapeError> {
        match &self.node.value {
            Value::Text(text) => visitor.visit_str(text),
            Value::List(items) => visitor.visit_seq(self.items(items)),
            Value::Table(entries) => visitor.visit_map(self.entries(entries)),
            Value::Plain(plain, _) if let Some(boolean) = plain.as_bool() => visitor.visit_bool(boolean),
            Value::Plain(plain, _) if let Some(number) = plain.as_u64() => visitor.visit_u64(number),
            Value::Plain(plain, _) if let Some(number) = plain.as_i64() => visitor.visit_i64(number),
            Value::Plain(plain, _) if let Some(number) = plain.as_f64() => visitor.visit_f64(number),
            Value::Plain(..) | Value::Nothing => visitor.visit_unit(),
        }
    }

    /// A key with nothing after it is not an absent key: a rule whose `paths` were all commented
    /// out must not come to match every path.
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ShapeError> {
        visitor.visit_some(self)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ShapeError> {
        match &self.node.value {
            Value::Text(text) if let Some(boolean) = switch(text) => visitor.visit_bool(boolean),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ShapeError> {
        match &self.node.value {
            Value::Plain(_, spelled) => visitor.visit_str(spelled),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ShapeError> {
        match &self.node.value {
            Value::Nothing => visitor.visit_seq(self.items(&[])),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ShapeError> {
        match &self.node.value {
            Value::Nothing => visitor.visit_map(self.entries(&[])),
            // serde would fill a struct's fields from a list, by position.
            Value::List(_) => Err(de::Error::invalid_type(Unexpected::Seq, &visitor)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, ShapeError> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, ShapeError> {
        match &self.node.value {
            Value::Text(word) | Value::Plain(_, word) => visitor.visit_enum(word.as_str().into_deserializer()),
            Value::Table(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(self.entries(entries)))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    forward!(deserialize_str: deserialize_string);
    forward!(number: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        i8 i16 i32 i64 f32 f64 char bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct identifier ignored_any
    }
}
