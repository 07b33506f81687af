//! Values as HTML. This is the only code that writes markup outside a template.

use std::fmt::{self, Display, Write};

use askama::filters::{Escaper, Html, Safe};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::mcp::json::{Document, Json, Kind, Strictness};
use crate::text::{UNSEEN, inert};

type Markup = Safe<String>;

/// What lies deeper is shown as JSON, since more indentation would leave it no room on a phone.
const DEEPEST: usize = 5;

/// The templates' escaper: markup stays text, and what could not be seen becomes an escape.
#[derive(Clone, Copy)]
pub(super) struct Inert;

impl Escaper for Inert {
    fn write_escaped_str<W: Write>(&self, out: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(out, &inert(text))
    }
}

/// Text that keeps its lines. Escapes are marked, so that they differ from the same characters typed.
pub(super) fn lines(text: impl Display) -> Markup {
    let (text, mut out, mut done) = (text.to_string(), String::new(), 0);
    for unseen in UNSEEN.find_iter(&text).filter(|unseen| unseen.as_str() != "\n") {
        let _ = Html.write_escaped_str(&mut out, &text[done..unseen.start()]);
        out.extend([r#"<span class="unseen">"#, &inert(unseen.as_str()), "</span>"]);
        done = unseen.end();
    }
    let _ = Html.write_escaped_str(&mut out, &text[done..]);
    Safe(out)
}

/// JSON as named fields, whole, with every digit as it was written.
pub(super) fn fields(json: impl Display) -> Markup {
    let (json, mut out) = (json.to_string(), String::new());
    match Document::parse(&json, Strictness::STORED) {
        Ok(document) => write_value(&mut out, document.root(), 0),
        Err(_) => out = lines(&json).0,
    }
    Safe(out)
}

fn write_value(out: &mut String, value: Json<'_>, depth: usize) {
    match value.kind() {
        Kind::Object | Kind::Array if depth >= DEEPEST => out.extend(["<bdi>", &escaped(&value.canonical()), "</bdi>"]),
        Kind::Object if value.entries().next().is_some() => {
            out.push_str(r#"<dl class="fields">"#);
            for (key, member) in value.members() {
                out.extend(["<div><dt>", &escaped(&key), "</dt><dd>"]);
                write_value(out, member, depth + 1);
                out.push_str("</dd></div>");
            }
            out.push_str("</dl>");
        }
        Kind::Array if value.items().next().is_some() => {
            out.push_str(r#"<ul class="items">"#);
            for item in value.items() {
                out.push_str("<li>");
                write_value(out, item, depth + 1);
                out.push_str("</li>");
            }
            out.push_str("</ul>");
        }
        _ => match value.as_str() {
            Some(text) => out.extend([r#"<bdi class="string">"#, &lines(text).0, "</bdi>"]),
            None => out.extend([r#"<span class="literal">"#, &escaped(&value.canonical()), "</span>"]),
        },
    }
}

/// One side of a changed JSON value, with the stretch that the other side lacks marked.
pub(super) fn difference(json: &str, other: Option<&str>) -> Markup {
    let text = |json: &str| serde_json::from_str::<String>(json).ok();
    let Some((own, other)) = text(json).zip(other.and_then(text)) else { return fields(json) };
    let shared = |pairs: &mut dyn Iterator<Item = (char, char)>| {
        pairs.take_while(|(a, b)| a == b).map(|(same, _)| same.len_utf8()).sum::<usize>()
    };
    let start = shared(&mut own.chars().zip(other.chars()));
    let end = own.len() - shared(&mut own[start..].chars().rev().zip(other[start..].chars().rev()));
    let [before, changed, after] = [&own[..start], &own[start..end], &own[end..]].map(|part| lines(part).0);
    Safe(format!(r#"<bdi class="string">{before}<mark>{changed}</mark>{after}</bdi>"#))
}

/// The start of a text, for a list that links to the whole.
pub(super) fn preview(text: impl Display) -> String {
    let text = text.to_string();
    text.char_indices().nth(160).map_or_else(|| text.clone(), |(cut, _)| format!("{}…", &text[..cut]))
}

/// In UTC. The page's script turns it into local time.
pub(super) fn time(time: &Timestamp) -> Markup {
    Safe(format!(r#"<time datetime="{time:.3}">{}</time>"#, time.strftime("%Y-%m-%d %H:%M:%S UTC")))
}

pub(super) fn duration(milliseconds: impl std::borrow::Borrow<Option<f64>>) -> String {
    match *milliseconds.borrow() {
        None => "–".into(),
        Some(time @ ..1.0) => format!("{time:.2} ms"),
        Some(time @ ..10.0) => format!("{time:.1} ms"),
        Some(time @ ..1000.0) => format!("{time:.0} ms"),
        Some(time) => format!("{:.1} s", time / 1000.0),
    }
}

/// `1,234,567`.
pub(super) fn number(number: impl Display) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `1 call`, `2 calls`.
pub(super) fn count(amount: impl Display, noun: &str) -> String {
    let amount = number(amount);
    format!("{amount} {noun}{}", if amount == "1" { "" } else { "s" })
}

/// A name from code, such as `rate_limited`, as words.
pub(super) fn words(name: impl Display) -> String {
    // A call keeps that status after its ticket is answered.
    name.to_string().replace("pending_approval", "held").replace('_', " ")
}

/// A part of a path or a query.
pub(super) fn url(text: impl Display) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':');
    utf8_percent_encode(&text.to_string(), RESERVED).to_string()
}

fn escaped(text: &str) -> String {
    let mut out = String::new();
    let _ = Inert.write_escaped_str(&mut out, text);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_keep_every_digit_and_tell_text_from_numbers() {
        let shown = fields(r#"{"a":12345678901234567890123.10,"b":"1"}"#).0;
        assert!(shown.contains(r#""literal">12345678901234567890123.10<"#), "{shown}");
        assert!(shown.contains(r#""string">1<"#), "{shown}");
    }

    #[test]
    fn a_real_escape_differs_from_one_that_was_typed() {
        assert_eq!(lines("\\t\t<\n").0, "\\t<span class=\"unseen\">\\t</span>&#60;\n");
    }

    #[test]
    fn a_difference_marks_what_was_added_even_where_it_repeats() {
        assert!(difference(r#""éé é""#, Some(r#""é é""#)).0.contains("é<mark>é</mark> é"));
        assert!(difference(r#""aa""#, Some(r#""aaa""#)).0.contains("aa<mark></mark>"));
    }
}
