//! What an open request occupies: one of its caller's slots and, in the session era, its id.

use std::collections::hash_map::Entry;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use http::StatusCode;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::SetOnce;

use super::Guard;
use super::exchange::{Exchange, Purpose};
use super::refusal::{Cause, Refusal};
use super::running::Running;
use crate::audit::{Outcome, Status};
use crate::key::{self, Digest};
use crate::limits::Slot;
use crate::mcp::json::Json;
use crate::mcp::request::{Ask, Era, Message, id_text};
use crate::mcp::{Cancellable, code};
use crate::ownership::Kind;
use crate::policy::Code;

/// Dropping it frees both, and settles a call whose caller has left.
pub(super) struct Claim {
    pub(super) call: Arc<OpenCall>,
    guard: Guard,
    /// The key under which [`OpenCalls`] has `call`.
    key: Option<Digest>,
    is_in_session: bool,
    has_ended: bool,
    _slot: Option<Slot>,
}

/// A request that a later message may cancel, or answer on another stream.
#[derive(Default)]
pub(super) struct OpenCall {
    pub(super) cancelled: SetOnce<()>,
    pub(super) running: OnceLock<Running>,
}

/// The session era's requests, by caller, session and id.
pub(super) struct OpenCalls {
    open: Mutex<HashMap<Digest, Arc<OpenCall>>>,
    /// Calls whose stream closed before their answer.
    disconnected: Cache<Digest, Arc<OpenCall>>,
}

impl Claim {
    /// Checks that the session and the tasks that a request names are its caller's, and notes the request as open.
    pub(super) async fn new(exchange: &Exchange, message: Option<&Message<'_>>) -> Result<Self, Box<Refusal>> {
        check_ownership(exchange, message).await?;
        let (guard, calls) = (&exchange.guard, &exchange.guard.0.open_calls);
        if let Some(&Ask::Cancel(id)) = message.map(|message| &message.ask)
            && let Some(call) = calls.find(exchange, id)
        {
            call.cancel();
        }
        // Answers and notifications take no slot: an open call may be waiting for one.
        let slot = (exchange.id.is_some() || exchange.purpose == Purpose::Stream).then(|| {
            let most = exchange.config.settings().limits.max_open_streams;
            guard.0.open_requests.open(exchange.caller.id(), most).ok_or_else(|| {
                Refusal::new(Code::RateLimited, format!("This caller has {most} requests open. Let some finish."))
            })
        });
        let (slot, call, is_in_session) = (slot.transpose()?, Arc::default(), exchange.session.is_some());
        let id = message.and_then(|message| message.id).filter(|_| exchange.era == Era::Session);
        let key = id.and_then(|id| key_of(exchange, id));
        if let Some(key) = key {
            let mut open = calls.open.lock();
            // Without a session, two clients of one caller may rightly use the same id.
            if is_in_session && open.contains_key(&key) {
                let text = "A request with this id is still open in this session.";
                return Err(protocol_error(StatusCode::BAD_REQUEST, code::INVALID_REQUEST, text));
            }
            open.insert(key, Arc::clone(&call));
        }
        Ok(Self { call, guard: guard.clone(), key, is_in_session, has_ended: false, _slot: slot })
    }

    pub(super) fn running(&self) -> Option<&Running> {
        self.call.running.get()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Notes that the reply has ended, so that dropping this does not count as the caller leaving.
    pub(super) fn end(&mut self) {
        self.has_ended = true;
    }

    /// Lets the session use the request's id again.
    pub(super) fn free_id(&mut self) -> Option<Digest> {
        let key = self.key.take()?;
        if let Entry::Occupied(entry) = self.guard.0.open_calls.open.lock().entry(key)
            && Arc::ptr_eq(entry.get(), &self.call)
        {
            entry.remove();
        }
        Some(key)
    }
}

impl Drop for Claim {
    /// In a session a disconnect is no cancellation: the answer may yet come on another stream.
    fn drop(&mut self) {
        let key = self.free_id();
        let Some(running) = self.running().filter(|running| !running.is_finished()) else { return };
        match key.filter(|_| self.is_in_session) {
            Some(key) => self.guard.0.open_calls.disconnected.insert(key, Arc::clone(&self.call)),
            None if !self.has_ended => running.finish(Outcome::new(Status::Cancelled)),
            None => {}
        }
    }
}

impl OpenCall {
    fn cancel(&self) {
        let _ = self.cancelled.set(());
        if let Some(running) = self.running.get() {
            running.finish(Outcome::new(Status::Cancelled));
        }
    }
}

impl Cancellable for OpenCall {
    fn is_cancelled(&self) -> bool {
        self.cancelled.initialized()
    }
}

impl OpenCalls {
    /// The call in this session that has this id and no answer yet.
    pub(super) fn find(&self, exchange: &Exchange, id: Json<'_>) -> Option<Arc<OpenCall>> {
        let key = key_of(exchange, id)?;
        let open = self.open.lock().get(&key).cloned();
        open.or_else(|| self.disconnected.remove(&key).map(|(_, call)| call))
    }
}

impl Default for OpenCalls {
    fn default() -> Self {
        Self { open: Mutex::default(), disconnected: Cache::new(10_000) }
    }
}

async fn check_ownership(exchange: &Exchange, message: Option<&Message<'_>>) -> Result<(), Box<Refusal>> {
    if exchange.session.is_some() && exchange.origin_of(exchange.own_session()).await?.is_none() {
        let text = "There is no such session. Initialize again.";
        return Err(protocol_error(StatusCode::NOT_FOUND, code::INVALID_REQUEST, text));
    }
    let tasks = match message.map(|message| &message.ask) {
        Some(Ask::Task(task)) => std::slice::from_ref(task),
        Some(Ask::Listen { tasks, .. }) => tasks,
        _ => &[],
    };
    for task in tasks {
        if exchange.origin_of(exchange.owned(Kind::Task, task.as_bytes())).await?.is_none() {
            return Err(protocol_error(StatusCode::OK, code::INVALID_PARAMS, "There is no such task."));
        }
    }
    Ok(())
}

fn protocol_error(status: StatusCode, code: i32, text: &str) -> Box<Refusal> {
    Refusal::new(Code::Denied, text).because(Cause::Protocol(status, code))
}

fn key_of(exchange: &Exchange, id: Json<'_>) -> Option<Digest> {
    Some(key::digest(&[&exchange.own_session().digest, id_text(id)?.as_bytes()]))
}
