//! What a held call will do, laid out for the person who answers: its target first, text as text, an edit as a diff.

use std::fmt;

use super::Ticket;
use crate::mcp::json::{Document, Json, Kind, Strictness};
use crate::policy::rules::is_target;
use crate::text::inert;

/// The names that editing tools give to the text that goes and the text that comes.
const EDIT_KEYS: [[&str; 2]; 5] = [
    ["oldText", "newText"],
    ["old_text", "new_text"],
    ["old_string", "new_string"],
    ["old_str", "new_str"],
    ["oldString", "newString"],
];

/// One argument of a held call, or one edit. Its text comes from an agent: escape it, or print the part itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Part {
    /// Where it is in the arguments, such as `edits[0]`.
    pub name: String,
    /// What it holds.
    pub body: PartBody,
}

/// How an argument is best shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PartBody {
    /// A path, host or command.
    Target(String),
    /// Any other string.
    Text(String),
    /// An edit.
    Diff(Vec<DiffLine>),
    /// Any other value, as JSON.
    Json(String),
}

/// A line of an edit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiffLine {
    /// `-` if it goes, `+` if it comes, and a space if it stays.
    pub sign: char,
    /// Without its line break.
    pub text: String,
}

impl Ticket {
    /// Every argument, with the targets first.
    pub fn preview(&self) -> Vec<Part> {
        match Document::parse(self.arguments.get(), Strictness::STORED) {
            Ok(arguments) if arguments.root().is_object() => parts_of(arguments.root()),
            _ => vec![Part { name: "arguments".into(), body: PartBody::Json(self.arguments.get().into()) }],
        }
    }
}

pub(crate) fn parts_of(arguments: Json<'_>) -> Vec<Part> {
    let mut parts = Vec::new();
    add_object(arguments, "", &mut parts);
    parts.sort_by_key(|part| (!matches!(part.body, PartBody::Target(_)), part.name != "path"));
    parts
}

fn add_object(object: Json<'_>, at: &str, parts: &mut Vec<Part>) {
    let edit = edit_in(object);
    for (key, value) in object.members() {
        let is_plain = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        let name = if is_plain { key.to_string() } else { serde_json::Value::from(&*key).to_string() };
        let name = if at.is_empty() { name } else { format!("{at}.{name}") };
        match edit {
            Some([old, new]) if key == old => {
                let [old, new] = [old, new].map(|key| object.get_str(key).unwrap_or_default());
                parts.push(Part { name: if at.is_empty() { "edit" } else { at }.into(), body: diff(&old, &new) });
            }
            Some([_, new]) if key == new => {}
            _ => add_value(value, name, is_target(&key), parts),
        }
    }
}

fn add_value(value: Json<'_>, name: String, is_target: bool, parts: &mut Vec<Part>) {
    let is_unfolded = |item: Json<'_>| edit_in(item).is_some() || (is_target && item.kind() == Kind::String);
    // Each part repeats its name, so a long one would multiply.
    if name.len() <= 64 && value.items().next().is_some() && value.items().all(is_unfolded) {
        for (position, item) in value.items().enumerate() {
            match format!("{name}[{position}]") {
                name if item.is_object() => add_object(item, &name, parts),
                name => add_value(item, name, is_target, parts),
            }
        }
        return;
    }
    let body = match value.as_str() {
        Some(text) if is_target => PartBody::Target(text.into()),
        Some(text) => PartBody::Text(text.into()),
        None => PartBody::Json(value.raw().into()),
    };
    parts.push(Part { name, body });
}

fn edit_in(object: Json<'_>) -> Option<[&'static str; 2]> {
    EDIT_KEYS
        .into_iter()
        .find(|keys| keys.iter().all(|key| object.get(key).is_some_and(|it| it.kind() == Kind::String)))
}

/// An edit is a few lines with some around them, so what both share at the start and at the end is enough.
fn diff(old: &str, new: &str) -> PartBody {
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.split('\n').filter(|_| !text.is_empty())));
    let start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(old, new)| old == new).count();
    let (old_end, new_end) = (old.len() - end, new.len() - end);
    let runs = [(' ', &old[..start]), ('-', &old[start..old_end]), ('+', &new[start..new_end]), (' ', &old[old_end..])];
    let lines =
        runs.into_iter().flat_map(|(sign, lines)| lines.iter().map(move |&text| DiffLine { sign, text: text.into() }));
    PartBody::Diff(lines.collect())
}

/// Plain text that is safe in a terminal. Every line of a value is indented, so that none can pass for another part.
impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", inert(&self.name))?;
        match &self.body {
            PartBody::Target(text) | PartBody::Json(text) if !text.contains('\n') => write!(f, " {}", inert(text)),
            PartBody::Target(text) | PartBody::Json(text) | PartBody::Text(text) => {
                text.split('\n').try_for_each(|line| write!(f, "\n  | {}", inert(line)))
            }
            PartBody::Diff(lines) => {
                lines.iter().try_for_each(|line| write!(f, "\n  {} {}", line.sign, inert(&line.text)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(arguments: &str) -> String {
        let arguments = Document::parse(arguments, Strictness::STORED).unwrap();
        Vec::from_iter(parts_of(arguments.root()).iter().map(Part::to_string)).join("\n")
    }

    #[test]
    fn the_path_comes_first_and_text_can_not_pass_for_another_argument() {
        let arguments = r#"{"content":"a\npath: /safe\u001b[2J","n":1.0,"path: x\n":"","path":"/real"}"#;
        let expected = "path: /real\ncontent:\n  | a\n  | path: /safe\\u{1b}[2J\nn: 1.0\n\"path: x\\n\":\n  | ";
        assert_eq!(shown(arguments), expected);
    }

    #[test]
    fn an_edit_is_a_diff_and_nothing_beside_it_is_left_out() {
        let arguments = r#"{"edits":[{"oldText":"a\nb\nc","newText":"a\nB\nB\nc","all":true}],"path":"f"}"#;
        assert_eq!(shown(arguments), "path: f\nedits[0]:\n    a\n  - b\n  + B\n  + B\n    c\nedits[0].all: true");
        assert_eq!(shown(r#"{"old_string":"a\na","new_string":"a"}"#), "edit:\n    a\n  - a");
        assert_eq!(shown(r#"{"oldText":"a","newText":7}"#), "oldText:\n  | a\nnewText: 7");
    }
}
