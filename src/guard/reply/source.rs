//! Which call a server's message comes from.

use std::sync::Arc;

use crate::audit::RecordId;
use crate::error::Result;
use crate::guard::claim::{Claim, OpenCall};
use crate::guard::exchange::{Exchange, Purpose};
use crate::guard::running::Running;
use crate::mcp::reply::Reply;
use crate::ownership::{Kind, Origin, Owned};
use crate::policy::TargetKind;

pub(super) enum Source {
    Call(Arc<OpenCall>),
    /// The call that started this task, perhaps in another process.
    Task(Owned, Box<Running>),
    Unknown,
}

impl Source {
    pub(super) async fn of(reply: Reply<'_>, exchange: &Exchange, claim: &Claim) -> Result<Self> {
        let is_open_ended = matches!(exchange.purpose, Purpose::Stream | Purpose::Listen { .. });
        if claim.running().is_some() && !is_open_ended {
            return Ok(Self::Call(Arc::clone(&claim.call)));
        }
        let resumed = reply.root.get("id").filter(|_| exchange.purpose == Purpose::Stream && reply.is_answer());
        let resumed = resumed.and_then(|id| exchange.guard.0.open_calls.find(exchange, id));
        if let Some(call) = resumed.filter(|call| call.running.get().is_some()) {
            return Ok(Self::Call(call));
        }
        let (task, takes_tool_error) = match (exchange.purpose, reply.related_task()) {
            (Purpose::Task { task, fetches_result }, _) => (task, fetches_result),
            (_, Some(id)) => (exchange.owned(Kind::Task, id.as_bytes()), false),
            (Purpose::Listen { .. }, None) if reply.is_answer() => return Ok(Self::Call(Arc::clone(&claim.call))),
            _ => return Ok(Self::Unknown),
        };
        let Some(origin) = exchange.origin_of(task).await? else { return Ok(Self::Unknown) };
        let name = origin.tool.as_deref().unwrap_or_default();
        let latest = exchange.server.catalogue.pins().await?.get(name).map(|pin| Arc::new(pin.latest.clone()));
        let question = exchange.question(TargetKind::Tool, name);
        let mut running = Running::new(exchange, (&question, name), latest.is_some(), Origin::clone(&origin));
        running.version = latest;
        (running.takes_tool_error, running.started) = (takes_tool_error, origin.call.map_or(0, RecordId::micros));
        Ok(Self::Task(task, running.into()))
    }

    pub(super) fn running(&self) -> Option<&Running> {
        match self {
            Self::Call(call) => call.running.get(),
            Self::Task(_, running) => Some(running),
            Self::Unknown => None,
        }
    }
}
