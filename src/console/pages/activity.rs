//! What has happened: the overview and calls.

use std::collections::HashMap;

use askama::Template;
use axum::extract::{Query, State};
use http::Uri;
use strum::IntoEnumIterator;

use super::{Frame, render};
use crate::audit::{CallRecord, Event, RecordId, Status};
use crate::console::api::{By, Filters, Id, Within, filled_in};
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
    /// The timeline's filter for the time that is shown.
    shown: String,
    drifting_guards: usize,
    outcomes: Chart<'a>,
    latency: Chart<'a>,
}

pub(super) async fn overview(frame: Frame, within: Query<Within>) -> Answer {
    let view = &frame.guard.overview(within.range).await?;
    let (outcomes, latency) = (Chart::outcomes(&view.bars), Chart::latency(&view.bars));
    let drifting_guards = frame.guard.policy_drift().await?.len();
    let shown = format!("since={}&until={}", view.whole.since, view.whole.until);
    frame.show(OverviewPage { frame: &frame, view, shown, drifting_guards, outcomes, latency })
}

#[derive(Template)]
#[template(path = "calls.html", config = "src/console/askama.toml")]
struct CallsPage<'a> {
    frame: &'a Frame,
    search: Search,
    page: Timeline,
    answers: HashMap<String, Event>,
    /// The query that every page of this search shares.
    filters: String,
    agents: Vec<String>,
}

pub(super) async fn timeline(frame: Frame, uri: Uri, Filters(search): Filters) -> Answer {
    let (page, filters) = (frame.guard.timeline(&search).await?, filled_in(&uri, |name| name != "before"));
    let agents = frame.guard.config().settings().agents.keys().cloned().collect();
    let answers = frame.guard.answers_to(&page.calls).await?;
    frame.show(CallsPage { frame: &frame, search, page, answers, filters, agents })
}

#[derive(Template)]
#[template(path = "call.html", config = "src/console/askama.toml")]
struct CallPage<'a> {
    frame: &'a Frame,
    call: CallRecord,
    answers: HashMap<String, Event>,
    context: Option<String>,
}

pub(super) async fn call(frame: Frame, id: Id<RecordId>) -> Answer {
    let call = frame.guard.call_with_trace(*id).await?;
    let answers = frame.guard.answers_to(std::slice::from_ref(&call)).await?;
    frame.show(CallPage { frame: &frame, context: frame.guard.context_of(&call).await?, call, answers })
}

#[derive(Template)]
#[template(path = "replayed.html", config = "src/console/askama.toml")]
struct ReplayedPart {
    replayed: Replayed,
    call: CallRecord,
}

pub(super) async fn replay(State(console): Shared, id: Id<RecordId>, by: By) -> Answer {
    render(ReplayedPart { replayed: console.guard.replay(*id, None, &by).await?, call: console.guard.call(*id).await? })
}

impl CallRecord {
    /// What a person said to it, if it was held.
    pub(super) fn answer_among<'a>(&self, answers: &'a HashMap<String, Event>) -> Option<&'a Event> {
        answers.get(self.ticket.as_ref()?).filter(|_| self.status == Status::PendingApproval)
    }
}

/// The timeline's filter for a ranked agent, or for a ranked `server:tool`.
fn filter_for(kind: &str, name: &str) -> String {
    match name.split_once(':').filter(|_| kind == "tool") {
        Some((server, tool)) => format!("server={}&tool={}", show::url(server), show::url(tool)),
        None => format!("agent={}", show::url(name)),
    }
}
