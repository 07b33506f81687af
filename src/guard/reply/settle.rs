//! Which call a message comes from, and what it means for that call: labels, a task, another leg, or the end.

use std::sync::Arc;

use http::HeaderMap;
use serde_json::json;

use super::message::Findings;
use crate::audit::{Outcome, RecordId, Status};
use crate::error::Result;
use crate::guard::exchange::{Exchange, OpenCall, Purpose, Running};
use crate::guard::refusal::Refusal;
use crate::guard::request::continuation_id;
use crate::mcp::json::{Document, Json, Strictness};
use crate::mcp::reply::Reply;
use crate::mcp::request::Message;
use crate::ownership::{Kind, Origin, Owned};
use crate::policy::TargetKind;
use crate::policy::pattern::Name;
use crate::store::LONGEST_NAME;

pub(super) enum Source {
    Call(Arc<OpenCall>),
    /// The call that started this task, perhaps in another process.
    Task(Owned, Box<Running>),
    Unknown,
}

impl Source {
    pub(super) fn running(&self) -> Option<&Running> {
        match self {
            Self::Call(call) => call.running.get(),
            Self::Task(_, running) => Some(running),
            Self::Unknown => None,
        }
    }
}

impl Exchange {
    pub(super) async fn source_of(&self, reply: Reply<'_>) -> Result<Source> {
        let is_open_ended = matches!(self.purpose, Purpose::Stream | Purpose::Listen { .. });
        if self.call.running.get().is_some() && !is_open_ended {
            return Ok(Source::Call(Arc::clone(&self.call)));
        }
        let resumed = reply.root.get("id").filter(|_| self.purpose == Purpose::Stream && reply.is_answer());
        if let Some(call) = resumed.and_then(|id| self.call_with_id(id)).filter(|call| call.running.get().is_some()) {
            return Ok(Source::Call(call));
        }
        let (task, takes_tool_error) = match (self.purpose, reply.related_task()) {
            (Purpose::Task { task, fetches_result }, _) => (task, fetches_result),
            (_, Some(id)) => (self.owned(Kind::Task, id.as_bytes()), false),
            (Purpose::Listen { .. }, None) if reply.is_answer() => return Ok(Source::Call(Arc::clone(&self.call))),
            _ => return Ok(Source::Unknown),
        };
        let Some(origin) = self.origin_of(task).await? else { return Ok(Source::Unknown) };
        let (kind, name) = (TargetKind::Tool, origin.tool.clone().unwrap_or_default());
        let labels =
            self.config.policy().context.labels_added_by(kind, Name { server: &self.server.name, name: &name });
        let (labels, started) = (labels.cloned().collect(), origin.call.map_or(0, RecordId::micros));
        let is_listed = self.server.catalogue.pins().await?.get(&name).is_some();
        let (origin, observed) = (Origin::clone(&origin), self.watch_call(&self.question(kind, &name), is_listed));
        Ok(Source::Task(
            task,
            Running { kind, name, takes_tool_error, started, labels, origin, observed, finished: false.into() }.into(),
        ))
    }

    pub(in crate::guard) async fn add_labels(&self, running: &Running) -> Result<()> {
        if running.labels.is_empty() {
            return Ok(());
        }
        let source = || {
            let tool = self.config.redactor().storable(&running.name, LONGEST_NAME);
            json!({ "server": self.server.name, "tool": tool, "call": running.record() })
        };
        self.guard.0.contexts.add(&self.caller, &running.labels, self.guard.lapse(&self.config), source).await
    }

    /// A call's labels may have been reset, or have lapsed, while it ran.
    pub(super) async fn renew_labels(&self, running: Option<&Running>) -> Result<()> {
        let Some(running) = running.filter(|running| !running.labels.is_empty()) else { return Ok(()) };
        self.store().refresh().await?;
        Box::pin(self.add_labels(running)).await
    }

    /// Notes what a message begins or ends, before the agent can act on it.
    pub(super) async fn settle(
        &self,
        reply: Reply<'_>,
        source: &Source,
        findings: Findings,
        blocked: Option<&Refusal>,
    ) -> Result<()> {
        let owners = &self.guard.0.owners;
        if let Some(id) = reply.started_task().filter(|_| !matches!(source, Source::Task(..)) && blocked.is_none()) {
            return Box::pin(self.begin_task(&id, source.running())).await;
        }
        let (running, status, value) = match (source, source.running()) {
            (Source::Call(_), Some(running)) if reply.is_answer() => {
                if reply.has_result_type("input_required") {
                    Box::pin(self.expect_continuation(reply, running)).await?;
                }
                (running, status_of(reply.result), reply.result.or(reply.error))
            }
            (Source::Task(task, _), Some(running)) => match end_of_task(reply, running.takes_tool_error) {
                Some((status, value)) if Box::pin(owners.spend(*task)).await? => (running, status, value),
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        let mut outcome = blocked.map_or_else(|| Outcome::new(status), Refusal::outcome);
        if running.record().is_some() {
            self.describe(&mut outcome, reply, value, findings);
        }
        if let Some(code) = reply.error.and_then(|error| error.get("code")?.raw().parse().ok()) {
            let _ = running.observed.error_code.set(code);
        }
        running.finish(outcome, self);
        Ok(())
    }

    fn describe(&self, outcome: &mut Outcome, reply: Reply<'_>, value: Option<Json<'_>>, findings: Findings) {
        let (audit, redactor) = (&self.config.settings().audit, self.config.redactor());
        *(if outcome.code.is_some() { &mut outcome.blocked } else { &mut outcome.masked }) = findings.secrets;
        if let Some(message) = reply.error.and_then(|error| error.get_str("message")) {
            outcome.reason.get_or_insert_with(|| redactor.storable(&message, 500).into());
        } else if reply.has_result_type("input_required") {
            outcome.reason.get_or_insert_with(|| "The server asked for input.".into());
        }
        if audit.store_results.unwrap_or(!self.server.is_upstream) {
            outcome.result = value.map(|value| redactor.for_storage(value, audit.max_result_length, findings.scan));
        }
    }

    async fn begin_task(&self, id: &str, running: Option<&Running>) -> Result<()> {
        let task = self.owned(Kind::Task, id.as_bytes());
        // A resumed stream may bring the same answer again.
        if running.is_some() || (self.purpose == Purpose::Stream && self.origin_of(task).await?.is_none()) {
            let tool = running.map(|running| self.config.redactor().storable(&running.name, LONGEST_NAME).into());
            let origin = Origin { tool, call: running.and_then(Running::record), ..Origin::default() };
            self.guard.0.owners.begin(task, &origin).await?;
            running.map(Running::hand_over);
        }
        Ok(())
    }

    async fn expect_continuation(&self, reply: Reply<'_>, running: &Running) -> Result<()> {
        let Ok(document) = Document::from_bytes(&self.body, Strictness::STORED) else { return Ok(()) };
        let Ok(call) = Message::read(document.root(), &HeaderMap::new()) else { return Ok(()) };
        let id = continuation_id(&call, reply.result.and_then(|result| result.get("requestState")), &self.store().key);
        self.guard.0.owners.begin(self.owned(Kind::Continuation, id.as_bytes()), &running.origin).await
    }
}

fn status_of(result: Option<Json<'_>>) -> Status {
    let succeeded = result.is_some_and(|result| result.get("isError").and_then(Json::as_bool) != Some(true));
    if succeeded { Status::Allowed } else { Status::Errored }
}

/// How a task ended and what it gave, if this message tells that.
fn end_of_task(reply: Reply<'_>, fetches_result: bool) -> Option<(Status, Option<Json<'_>>)> {
    if fetches_result {
        return reply.is_answer().then(|| (status_of(reply.result), reply.result.or(reply.error)));
    }
    let task = reply.body()?;
    match &*task.get_str("status")? {
        "completed" => task.get("result").map(|result| (status_of(Some(result)), Some(result))),
        "failed" => Some((Status::Errored, task.get("error"))),
        "cancelled" => Some((Status::Cancelled, None)),
        _ => None,
    }
}
