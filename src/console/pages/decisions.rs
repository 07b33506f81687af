//! What awaits a person: held calls, tool definitions and contexts.

use askama::Template;

use super::Frame;
use crate::approvals::{Ticket, TicketState};
use crate::audit::{CallRecord, Event};
use crate::console::api::{EVENTS, Id};
use crate::console::gate::Answer;
use crate::console::show;
use crate::console::views::Review;
use crate::context::Context;
use crate::guard::Guard;
use crate::integrity::{PinnedTool, ToolDiff, ToolState};

const MOST_TICKETS: usize = 20;
const MOST_TOOLS: usize = 1000;
const MOST_CONTEXTS: usize = 200;
/// A ticket with more bytes of arguments can be approved only on its own page, which shows them all.
const LONGEST_IN_A_LIST: usize = 4000;

struct Held {
    ticket: Ticket,
    earlier: Vec<CallRecord>,
    is_cut: bool,
}

impl Held {
    async fn new(ticket: Ticket, longest: usize, guard: &Guard) -> Answer<Self> {
        Ok(Self { earlier: guard.calls_before(&ticket).await?, is_cut: ticket.arguments.get().len() > longest, ticket })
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
    more: usize,
}

pub(super) async fn contexts(frame: Frame) -> Answer {
    let mut contexts = frame.guard.contexts().await?;
    let more = contexts.len().saturating_sub(MOST_CONTEXTS);
    contexts.sort_by_key(|context| context.labels.is_empty());
    contexts.truncate(MOST_CONTEXTS);
    frame.show(ContextsPage { frame: &frame, contexts, more })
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
