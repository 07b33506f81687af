//! One tree for both formats, in which each key and value knows its place in the text.

use std::fmt;
use std::ops::Range;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, MessageFormatter, Spanned, UserMessageFormatter};
use toml::de::{DeTable, DeValue};

use super::Format;
use crate::settings::problem::{KeyPath, Step};

pub(super) type Span = Range<usize>;

pub(super) struct Node {
    pub(super) span: Span,
    pub(super) value: Value,
}

pub(super) enum Value {
    /// A YAML key with nothing after it.
    Nothing,
    Text(String),
    /// A number or boolean, and how it was spelled in case text was meant.
    Plain(serde_json::Value, String),
    List(Vec<Node>),
    Table(Vec<Entry>),
}

pub(super) struct Entry {
    pub(super) key: String,
    pub(super) key_span: Span,
    pub(super) node: Node,
}

pub(super) struct SyntaxError {
    pub(super) message: String,
    pub(super) span: Span,
}

pub(super) fn parse(text: &str, format: Format) -> Result<Node, SyntaxError> {
    match format {
        Format::Toml => match DeTable::parse(text) {
            Ok(table) => Ok(from_toml(0..0, DeValue::Table(table.into_inner()), text)),
            Err(error) => Err(SyntaxError { message: error.message().into(), span: error.span().unwrap_or_default() }),
        },
        Format::Yaml => {
            let options =
                serde_saphyr::options! { strict_booleans: true, reject_unsupported_tags: true, with_snippet: false };
            match serde_saphyr::from_str_with_options::<Option<Spanned<Yaml>>>(text, options) {
                Ok(root) => Ok(root.map_or(Node { span: 0..0, value: Value::Nothing }, |root| from_yaml(root, text))),
                Err(error) => Err(SyntaxError {
                    message: UserMessageFormatter.format_message(&error).into_owned(),
                    span: error.location().map(|location| point_of(location, text)).unwrap_or_default(),
                }),
            }
        }
    }
}

impl Node {
    pub(super) fn is_empty(&self) -> bool {
        matches!(&self.value, Value::Nothing) || matches!(&self.value, Value::Table(entries) if entries.is_empty())
    }

    /// The value at `path` or, if that was not written, the nearest one above it; and its key's place.
    pub(super) fn nearest(&self, path: &KeyPath) -> (Option<&Span>, &Self) {
        let mut found = (None, self);
        for step in &path.0 {
            let next = match (&found.1.value, step) {
                (Value::List(items), Step::Index(index)) => items.get(*index).map(|item| (None, item)),
                (Value::Table(entries), Step::Key(key)) => {
                    entries.iter().find(|entry| entry.key == *key).map(|entry| (Some(&entry.key_span), &entry.node))
                }
                _ => None,
            };
            let Some(next) = next else { break };
            found = next;
        }
        found
    }
}

fn from_toml(span: Span, value: DeValue<'_>, text: &str) -> Node {
    let node = |spanned: toml::Spanned<DeValue<'_>>| from_toml(spanned.span(), spanned.into_inner(), text);
    let spelled = || text.get(span.clone()).unwrap_or_default().to_owned();
    let plain =
        |value: Option<serde_json::Value>| value.map_or(Value::Text(spelled()), |value| Value::Plain(value, spelled()));
    let value = match value {
        DeValue::String(string) => Value::Text(string.into_owned()),
        DeValue::Datetime(_) => Value::Text(spelled()),
        DeValue::Boolean(boolean) => plain(Some(boolean.into())),
        DeValue::Integer(integer) => plain(i64::from_str_radix(integer.as_str(), integer.radix()).ok().map(Into::into)),
        DeValue::Float(float) => plain(float.as_str().parse::<f64>().ok().map(Into::into)),
        DeValue::Array(items) => Value::List(items.into_iter().map(node).collect()),
        DeValue::Table(table) => {
            let entries = table.into_iter().map(|(key, value)| Entry {
                key_span: key.span(),
                key: key.into_inner().into_owned(),
                node: node(value),
            });
            Value::Table(entries.collect())
        }
    };
    Node { span, value }
}

fn from_yaml(yaml: Spanned<Yaml>, text: &str) -> Node {
    // An alias is blamed where its value was written.
    let span = span_of(yaml.defined);
    let value = match yaml.value {
        Yaml::Scalar(serde_json::Value::Null) => Value::Nothing,
        Yaml::Scalar(serde_json::Value::String(string)) => Value::Text(string),
        Yaml::Scalar(plain) => Value::Plain(plain, text.get(span.clone()).unwrap_or_default().into()),
        Yaml::List(items) => Value::List(items.into_iter().map(|item| from_yaml(item, text)).collect()),
        Yaml::Table(entries) => {
            let entries = entries.into_iter().map(|(key, value)| Entry {
                key: key.value,
                key_span: span_of(key.defined),
                node: from_yaml(value, text),
            });
            Value::Table(entries.collect())
        }
    };
    Node { span, value }
}

fn span_of(location: Location) -> Span {
    let start = location.span().byte_offset().unwrap_or(0) as usize;
    start..start + location.span().byte_len().unwrap_or(0) as usize
}

/// The scanner's errors count only characters.
fn point_of(location: Location, text: &str) -> Span {
    let start = text.char_indices().nth(location.span().offset() as usize).map_or(text.len(), |(start, _)| start);
    start..start
}

/// Read by hand because serde's `untagged` would lose the places.
enum Yaml {
    Scalar(serde_json::Value),
    List(Vec<Spanned<Yaml>>),
    Table(Vec<(Spanned<String>, Spanned<Yaml>)>),
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(YamlVisitor)
    }
}

struct YamlVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Yaml, E> {
            Ok(Yaml::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for YamlVisitor {
    type Value = Yaml;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: de::Error>(self) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(serde_json::Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Yaml::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Yaml::Table)
    }
}
