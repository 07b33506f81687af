//! What awaits a person: held calls, tool definitions and contexts.

use std::collections::HashMap;

use askama::Template;
use axum::extract::Query;

use super::Frame;
use super::events::Particular;
use crate::approvals::{Ticket, TicketState};
use crate::audit::{CallRecord, Event};
use crate::console::api::{CONTEXTS, Callers, EVENTS, Id};
use crate::console::gate::Answer;
use crate::console::show;
use crate::console::views::Review;
use crate::context::Context;
use crate::guard::Guard;
use crate::integrity::{PinnedTool, ToolDiff, ToolState};
use crate::secrets::MARKER_PREFIX;

const MOST_TICKETS: usize = 20;
const MOST_TOOLS: usize = 1000;
/// A ticket with more bytes of arguments can be approved only on its own page, which shows them all.
const LONGEST_IN_A_LIST: usize = 4000;

struct Held {
    ticket: Ticket,
    earlier: Vec<CallRecord>,
    answers: HashMap<String, Event>,
    labellings: Vec<Event>,
    is_cut: bool,
}

impl Held {
    async fn new(ticket: Ticket, longest: usize, guard: &Guard) -> Answer<Self> {
        let (earlier, labellings) = (guard.calls_before(&ticket).await?, guard.labellings(&ticket).await?);
        Ok(Self {
            answers: guard.answers_to(&earlier).await?,
            earlier,
            labellings,
            is_cut: ticket.arguments.get().len() > longest,
            ticket,
        })
    }
}

#[derive(Template)]
#[template(path = "approvals.html", config = "src/console/askama.toml")]
struct ApprovalsPage<'a> {
    frame: &'a Frame,
    shown: Vec<Held>,
    more: Vec<Ticket>,
}

pub(super) async fn approvals(frame: Frame) -> Answer {
    let (mut pending, mut shown) = (frame.guard.pending().await?.into_iter(), Vec::new());
    for ticket in pending.by_ref().take(MOST_TICKETS) {
        shown.push(Held::new(ticket, LONGEST_IN_A_LIST, &frame.guard).await?);
    }
    frame.show(ApprovalsPage { frame: &frame, shown, more: pending.collect() })
}

#[derive(Template)]
#[template(path = "approval.html", config = "src/console/askama.toml")]
struct ApprovalPage<'a> {
    frame: &'a Frame,
    held: Held,
}

pub(super) async fn approval(frame: Frame, ticket: Id) -> Answer {
    let held = Held::new(frame.guard.ticket(&ticket).await?, usize::MAX, &frame.guard).await?;
    frame.show(ApprovalPage { frame: &frame, held })
}

#[derive(Template)]
#[template(path = "tools.html", config = "src/console/askama.toml")]
struct ToolsPage<'a> {
    frame: &'a Frame,
    tools: Vec<PinnedTool>,
    more: usize,
}

pub(super) async fn tools(frame: Frame) -> Answer {
    let (waiting, mut tools) = frame.guard.find_tools(PinnedTool::awaits_review, MOST_TOOLS).await?;
    let (answered, others) = frame.guard.find_tools(|tool| !tool.awaits_review(), MOST_TOOLS - tools.len()).await?;
    tools.extend(others);
    let more = waiting + answered - tools.len();
    frame.show(ToolsPage { frame: &frame, tools, more })
}

#[derive(Template)]
#[template(path = "tool.html", config = "src/console/askama.toml")]
struct ToolPage<'a> {
    frame: &'a Frame,
    diff: ToolDiff,
    events: Vec<Event>,
}

pub(super) async fn tool(frame: Frame, tool: Id) -> Answer {
    let (diff, events) = (frame.guard.tool_diff(&tool).await?, frame.guard.tool_history(&tool, EVENTS).await?);
    frame.show(ToolPage { frame: &frame, diff, events })
}

#[derive(Template)]
#[template(path = "review.html", config = "src/console/askama.toml")]
struct ReviewPage<'a> {
    frame: &'a Frame,
    review: Review,
}

pub(super) async fn review(frame: Frame) -> Answer {
    frame.show(ReviewPage { frame: &frame, review: frame.guard.review().await? })
}

#[derive(Template)]
#[template(path = "contexts.html", config = "src/console/askama.toml")]
struct ContextsPage<'a> {
    frame: &'a Frame,
    contexts: Vec<Context>,
    search: String,
    is_first: bool,
    /// The context that the next page follows.
    next: Option<String>,
}

pub(super) async fn contexts(frame: Frame, Query(Callers { search, after }): Query<Callers>) -> Answer {
    let search = search.unwrap_or_default();
    let mut contexts = frame.guard.search_contexts(&search, after.as_deref(), CONTEXTS + 1).await?;
    let has_more = contexts.len() as u64 > CONTEXTS;
    contexts.truncate(CONTEXTS as usize);
    let next = contexts.last().filter(|_| has_more).map(|last| last.id.clone());
    frame.show(ContextsPage { frame: &frame, contexts, search, is_first: after.is_none(), next })
}

#[derive(Template)]
#[template(path = "context.html", config = "src/console/askama.toml")]
struct ContextPage<'a> {
    frame: &'a Frame,
    context: Context,
    events: Vec<Event>,
}

pub(super) async fn context(frame: Frame, id: Id) -> Answer {
    let (context, events) = (frame.guard.context(&id).await?, frame.guard.context_history(&id, EVENTS).await?);
    frame.show(ContextPage { frame: &frame, context, events })
}

impl PinnedTool {
    /// Its part of a URL.
    fn path(&self) -> String {
        show::url(format_args!("{}:{}", self.server, self.tool))
    }
}

impl ToolDiff {
    /// Whether a change could lie inside a mask. Secrets are not stored, so no diff can show one there.
    fn may_hide_a_change(&self) -> bool {
        let differs = self.tool.trusted_fingerprint.is_some() && self.tool.state != ToolState::Trusted;
        differs && self.definition.get().contains(MARKER_PREFIX)
    }
}
