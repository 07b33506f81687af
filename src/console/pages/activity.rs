//! What has happened: the overview, calls and events.

use askama::Template;
use axum::extract::{Query, State};
use http::Uri;
use serde_json::Value;
use strum::IntoEnumIterator;

use super::{Frame, render};
use crate::audit::{CallRecord, Event, RecordId, Status};
use crate::console::api::{By, EVENTS, Filters, Id, Older, Within, filled_in};
use crate::console::chart::Chart;
use crate::console::gate::Answer;
use crate::console::views::{Overview, Period, Range, Search, Timeline};
use crate::console::{Shared, show};
use crate::guard::operator::Replayed;

#[derive(Template)]
#[template(path = "overview.html", config = "src/console/askama.toml")]
struct OverviewPage<'a> {
    frame: &'a Frame,
    view: &'a Overview,
    drifting_guards: usize,
    outcomes: Chart<'a>,
    latency: Chart<'a>,
}

pub(super) async fn overview(frame: Frame, within: Query<Within>) -> Answer {
    let view = &frame.guard.overview(within.range).await?;
    let (outcomes, latency) = (Chart::outcomes(&view.bars), Chart::latency(&view.bars));
    let drifting_guards = frame.guard.policy_drift().await?.len();
    frame.show(OverviewPage { frame: &frame, view, drifting_guards, outcomes, latency })
}

#[derive(Template)]
#[template(path = "calls.html", config = "src/console/askama.toml")]
struct CallsPage<'a> {
    frame: &'a Frame,
    search: Search,
    page: Timeline,
    /// The query that every page of this search shares.
    filters: String,
    agents: Vec<String>,
}

pub(super) async fn timeline(frame: Frame, uri: Uri, Filters(search): Filters) -> Answer {
    let (page, filters) = (frame.guard.timeline(&search).await?, filled_in(&uri, |name| name != "before"));
    let agents = frame.guard.config().settings().agents.keys().cloned().collect();
    frame.show(CallsPage { frame: &frame, search, page, filters, agents })
}

#[derive(Template)]
#[template(path = "call.html", config = "src/console/askama.toml")]
struct CallPage<'a> {
    frame: &'a Frame,
    call: CallRecord,
}

pub(super) async fn call(frame: Frame, id: Id<RecordId>) -> Answer {
    frame.show(CallPage { frame: &frame, call: frame.guard.call_with_trace(*id).await? })
}

#[derive(Template)]
#[template(path = "replayed.html", config = "src/console/askama.toml")]
struct ReplayedPart {
    replayed: Replayed,
}

pub(super) async fn replay(State(console): Shared, id: Id<RecordId>, by: By) -> Answer {
    render(ReplayedPart { replayed: console.guard.replay(*id, None, &by).await? })
}

#[derive(Template)]
#[template(path = "events.html", config = "src/console/askama.toml")]
struct EventsPage<'a> {
    frame: &'a Frame,
    next: Option<RecordId>,
    events: Vec<Event>,
}

pub(super) async fn events(frame: Frame, older: Query<Older>) -> Answer {
    let events = frame.guard.events(older.before, EVENTS).await?;
    frame.show(EventsPage { frame: &frame, next: events.get(EVENTS as usize - 1).map(|last| last.id), events })
}

impl Event {
    /// The page of what it happened to.
    pub(super) fn link(&self) -> Option<String> {
        match self.about.split_once(':')? {
            ("ticket", ticket) => Some(format!("approvals/{}", show::url(ticket))),
            ("tool", tool) => Some(format!("tools/{}", show::url(tool))),
            ("context", id) => Some(format!("contexts/{}", show::url(id))),
            _ => None,
        }
    }

    /// The details that are set, with digests cut to their start.
    pub(super) fn particulars(&self) -> Vec<(&str, String)> {
        let shown = |value: &Value| match value.as_str() {
            Some(digest) if digest.len() == 64 && hex::decode(digest).is_ok() => format!("{}…", &digest[..12]),
            Some(text) => text.into(),
            None => value.to_string(),
        };
        let details = self.detail.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        details.map(|(name, value)| (name.as_str(), shown(value))).collect()
    }
}

/// The timeline's filter for a ranked agent, or for a ranked `server:tool`.
fn filter_for(kind: &str, name: &str) -> String {
    match name.split_once(':').filter(|_| kind == "tool") {
        Some((server, tool)) => format!("server={}&tool={}", show::url(server), show::url(tool)),
        None => format!("agent={}", show::url(name)),
    }
}
