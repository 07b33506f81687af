//! Events, in words.

use askama::Template;
use axum::extract::Query;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::Frame;
use crate::audit::{Event, RecordId};
use crate::console::api::EVENTS;
use crate::console::gate::Answer;
use crate::console::show;
use crate::store;

#[derive(Deserialize)]
pub(super) struct Wanted {
    about: Option<String>,
    before: Option<RecordId>,
}

#[derive(Template)]
#[template(path = "events.html", config = "src/console/askama.toml")]
struct EventsPage<'a> {
    frame: &'a Frame,
    about: Option<&'a str>,
    next: Option<RecordId>,
    events: Vec<Event>,
}

pub(super) async fn events(frame: Frame, Query(Wanted { about, before }): Query<Wanted>) -> Answer {
    let about = about.as_deref().map(|about| store::fitted(about, usize::MAX));
    let events = frame.guard.trail().events(about.as_deref(), before, EVENTS).await?;
    let next = events.get(EVENTS as usize - 1).map(|last| last.id);
    frame.show(EventsPage { frame: &frame, about: about.as_deref(), next, events })
}

/// One detail of an event.
pub(super) enum Particular {
    Call(String),
    Time(Timestamp),
    Text(String),
}

impl Event {
    /// The page of what it happened to.
    pub(super) fn link(&self) -> Option<String> {
        match self.about.split_once(':')? {
            ("ticket", ticket) => Some(format!("approvals/{}", show::url(ticket))),
            ("tool", tool) => Some(format!("tools/{}", show::url(tool))),
            ("context", id) => Some(format!("contexts/{}", show::url(id))),
            ("token", id) => Some(format!("agents#token-{}", show::url(id))),
            ("grant", _) => Some(format!("events?about={}", show::url(&self.about))),
            _ => None,
        }
    }

    /// What it happened to, then the details that are set.
    pub(super) fn particulars(&self) -> Vec<(&str, Particular)> {
        let about = self.about.split_once(':').filter(|(kind, _)| *kind != "context");
        let details = self.detail.as_object().into_iter().flatten().filter(|(name, value)| {
            let repeats = about.is_some_and(|(_, id)| *value == id);
            !(value.is_null() || repeats || *name == "signature")
        });
        let details = details.map(|(name, value)| (name.as_str(), self.particular(name, value)));
        about.map(|(kind, id)| (kind, Particular::Text(id.into()))).into_iter().chain(details).collect()
    }

    /// One detail, in words.
    pub(super) fn said(&self, name: &str) -> String {
        self.detail.get(name).map(in_words).unwrap_or_default()
    }

    fn particular(&self, name: &str, value: &Value) -> Particular {
        let known = match (&*self.kind, name) {
            (_, "call") => value.as_str().map(|id| Particular::Call(id.into())),
            ("pruned", "before") => RecordId::deserialize(value).ok().map(|id| Particular::Time(id.time())),
            _ if name.ends_with("_at") => Timestamp::deserialize(value).ok().map(Particular::Time),
            _ => None,
        };
        known.unwrap_or_else(|| Particular::Text(in_words(value)))
    }
}

/// Digests are cut to their start.
fn in_words(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Bool(is_so) => if *is_so { "yes" } else { "no" }.into(),
        Value::Number(number) => number.to_string(),
        Value::String(digest) if digest.len() == 64 && hex::decode(digest).is_ok() => format!("{}…", &digest[..12]),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "none".into(),
        Value::Array(items) => {
            let separator = if items.iter().any(Value::is_object) { "; " } else { ", " };
            Vec::from_iter(items.iter().map(in_words)).join(separator)
        }
        Value::Object(members) => {
            let members = members.iter().filter(|(_, member)| !member.is_null()).map(|(name, member)| match member {
                Value::Object(_) => in_words(member),
                _ => format!("{} {}", show::words(name), in_words(member)),
            });
            Vec::from_iter(members).join(", ")
        }
    }
}
