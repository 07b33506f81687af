//! One request and its reply: who it belongs to, and the call that is still open.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::SetOnce;
use tracing::Span;

use super::refusal::{Addressee, Cause, Refusal, Stop};
use super::{Guard, Server};
use crate::audit::{Outcome, RecordId, Status, Trail};
use crate::clock::Micros;
use crate::config::Config;
use crate::error::Result;
use crate::identity::Caller;
use crate::integrity::capability_bits;
use crate::key::{self, Digest};
use crate::limits::Slot;
use crate::mcp::json::Json;
use crate::mcp::request::{Ask, Era, Message, id_text};
use crate::mcp::{code, header, method};
use crate::ownership::{Kind, Origin, Owned};
use crate::policy::{Code, Facts, Question, TargetKind};
use crate::store::Store;
use crate::telemetry::{Observed, note_end, request_span};

pub(super) struct Exchange {
    pub(super) guard: Guard,
    pub(super) config: Config,
    pub(super) server: Arc<Server>,
    pub(super) caller: Caller,
    pub(super) purpose: Purpose,
    pub(super) era: Era,
    pub(super) session: Option<HeaderValue>,
    /// The request's id, as it was written.
    pub(super) id: Option<Box<str>>,
    /// What the client declared in this request, if it did.
    pub(super) capabilities: Option<u8>,
    /// The catalogue's epoch when the request came.
    pub(super) epoch: u64,
    /// A stateless call's body, from which its continuation is recognised.
    pub(super) body: Bytes,
    pub(super) call: Arc<OpenCall>,
    /// Where `call` is filed, in the session era.
    filed_at: Option<Digest>,
    /// The reply has ended, so nobody left early.
    pub(super) has_ended: bool,
    pub(super) span: Span,
    slot: Option<Slot>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Initialize,
    Discover,
    /// A tool call that is not task-augmented.
    PlainCall,
    /// A GET. It carries notifications, and the replies to requests whose own streams broke.
    Stream,
    Listen {
        tool_changes: bool,
    },
    Task {
        task: Owned,
        fetches_result: bool,
    },
    EndSession,
    Other,
}

/// A request that a later message may cancel, or answer on another stream.
#[derive(Default)]
pub(super) struct OpenCall {
    pub(super) cancelled: SetOnce<()>,
    pub(super) running: OnceLock<Running>,
}

/// A call that has been let through.
pub(super) struct Running {
    pub(super) kind: TargetKind,
    pub(super) name: String,
    pub(super) takes_tool_error: bool,
    pub(super) started: Micros,
    /// The labels that its result adds.
    pub(super) labels: Vec<String>,
    /// What its task or continuation must remember.
    pub(super) origin: Origin,
    pub(super) observed: Observed,
    pub(super) finished: AtomicBool,
}

/// The session era's requests, by caller, session and id.
pub(super) struct OpenCalls {
    open: Mutex<HashMap<Digest, Arc<OpenCall>>>,
    /// Calls whose stream closed before their answer.
    parked: Cache<Digest, Arc<OpenCall>>,
}

impl Exchange {
    pub(super) fn new(
        guard: Guard,
        config: Config,
        server: Arc<Server>,
        caller: Caller,
        head: &mut Parts,
        message: Option<&Message<'_>>,
    ) -> Self {
        let era = message.map_or(Era::Session, |message| message.era);
        if era == Era::Stateless {
            head.headers.remove(header::SESSION_ID);
        }
        let purpose = match message.map(|message| (&message.ask, &*message.method)) {
            None if head.method == Method::GET => Purpose::Stream,
            None => Purpose::EndSession,
            Some(_) if message.is_some_and(Message::is_plain_call) => Purpose::PlainCall,
            Some((&Ask::Listen { tool_changes, .. }, _)) => Purpose::Listen { tool_changes },
            Some((_, method::INITIALIZE)) => Purpose::Initialize,
            Some((_, method::DISCOVER)) => Purpose::Discover,
            Some(_) => Purpose::Other,
        };
        let declares = message.filter(|_| era == Era::Stateless || purpose == Purpose::Initialize);
        Self {
            session: head.headers.get(header::SESSION_ID).cloned(),
            id: message.and_then(Message::raw_id).map(Into::into),
            capabilities: declares.map(|message| capability_bits(message.capabilities())),
            epoch: server.catalogue.epoch(),
            body: Bytes::new(),
            call: Arc::default(),
            filed_at: None,
            has_ended: false,
            span: message.map_or_else(Span::none, |message| {
                request_span(message, &head.headers, (&server.name, &caller), &config)
            }),
            slot: None,
            guard,
            config,
            server,
            caller,
            purpose,
            era,
        }
    }

    /// Checks that the session and the tasks that a request names are the caller's, and notes the request as open.
    pub(super) async fn claim(&mut self, message: Option<&Message<'_>>, body: &Bytes) -> Result<(), Stop> {
        if self.era == Era::Stateless
            && matches!(message.map(|m| &m.ask), Some(Ask::Tool(_) | Ask::Resource(_) | Ask::Prompt(_)))
        {
            self.body = body.clone();
        }
        self.try_claim(message).await.map_err(|refusal| self.stop(&refusal))
    }

    async fn try_claim(&mut self, message: Option<&Message<'_>>) -> Result<(), Box<Refusal>> {
        let refuse = |status, code, text| Err(Refusal::new(Code::Denied, text).because(Cause::Protocol(status, code)));
        if self.session.is_some() && self.origin_of(self.own_session()).await?.is_none() {
            return refuse(StatusCode::NOT_FOUND, code::INVALID_REQUEST, "There is no such session. Initialize again.");
        }
        let tasks = match message.map(|message| &message.ask) {
            Some(Ask::Task(task)) => std::slice::from_ref(task),
            Some(Ask::Listen { tasks, .. }) => tasks,
            Some(&Ask::Cancel(id)) => {
                self.cancel(id);
                &[]
            }
            _ => &[],
        };
        for task in tasks {
            let owned = self.owned(Kind::Task, task.as_bytes());
            if self.origin_of(owned).await?.is_none() {
                return refuse(StatusCode::OK, code::INVALID_PARAMS, "There is no such task.");
            }
            if let Some(message) = message.filter(|_| self.purpose == Purpose::Other) {
                self.purpose = Purpose::Task { task: owned, fetches_result: message.method == "tasks/result" };
            }
        }
        // Answers and notifications take no slot: an open call may be waiting for one.
        if self.id.is_some() || self.purpose == Purpose::Stream {
            let most = self.config.settings().limits.max_open_streams;
            let full =
                || Refusal::new(Code::RateLimited, format!("This caller has {most} requests open. Let some finish."));
            self.slot = Some(self.guard.0.open_requests.open(self.caller.id(), most).ok_or_else(full)?);
        }
        match message.and_then(|message| message.id).filter(|_| self.era == Era::Session) {
            Some(id) if !self.file(id) => refuse(
                StatusCode::BAD_REQUEST,
                code::INVALID_REQUEST,
                "A request with this id is still open in this session.",
            ),
            _ => Ok(()),
        }
    }

    pub(super) fn store(&self) -> &Store {
        self.guard.store()
    }

    pub(super) fn trail(&self) -> &Trail {
        self.guard.trail()
    }

    pub(super) fn addressee(&self) -> Addressee<'_> {
        Addressee { id: self.id.as_deref(), takes_tool_error: self.purpose == Purpose::PlainCall }
    }

    pub(super) fn stop(&self, refusal: &Refusal) -> Stop {
        self.guard.report(refusal);
        note_end(&self.span, refusal.status(), refusal.call, Some(refusal.code.into()));
        refusal.response(self.addressee()).into()
    }

    pub(super) fn question<'a>(&'a self, kind: TargetKind, name: &'a str) -> Question<'a> {
        let (agent, claims) = (self.caller.agent(), self.caller.claims());
        Question { agent, claims, server: &self.server.name, kind, name, arguments: None }
    }

    /// `is_listed` says that the server has listed a tool of this name.
    pub(super) fn watch_call(&self, question: &Question<'_>, is_listed: bool) -> Observed {
        self.guard.0.meters.observe(question, is_listed, &self.config, &self.span)
    }

    pub(super) fn caller_facts(&self) -> Facts {
        Facts::of(&self.caller, self.server.is_upstream)
    }

    pub(super) fn owned(&self, kind: Kind, id: &[u8]) -> Owned {
        Owned::new(kind, self.caller.id(), &self.server.name, id)
    }

    /// A server that gives out no session ids has one session for each caller.
    pub(super) fn own_session(&self) -> Owned {
        self.owned(Kind::Session, self.session.as_ref().map_or(b"", HeaderValue::as_bytes))
    }

    pub(super) async fn origin_of(&self, owned: Owned) -> Result<Option<Arc<Origin>>> {
        self.guard.0.owners.origin(owned).await
    }

    /// The call in this session that has this id and no answer yet.
    pub(super) fn call_with_id(&self, id: Json<'_>) -> Option<Arc<OpenCall>> {
        let (place, calls) = (self.place_of(id)?, &self.guard.0.open_calls);
        let open = calls.open.lock().get(&place).cloned();
        open.or_else(|| calls.parked.remove(&place).map(|(_, call)| call))
    }

    /// Frees the request's id.
    pub(super) fn unfile(&mut self) -> Option<Digest> {
        let place = self.filed_at.take()?;
        if let Entry::Occupied(filed) = self.guard.0.open_calls.open.lock().entry(place)
            && Arc::ptr_eq(filed.get(), &self.call)
        {
            filed.remove();
        }
        Some(place)
    }

    /// Without a session, two clients of one caller may rightly use the same id.
    fn file(&mut self, id: Json<'_>) -> bool {
        let Some(place) = self.place_of(id) else { return true };
        let mut open = self.guard.0.open_calls.open.lock();
        let is_free = self.session.is_none() || !open.contains_key(&place);
        if is_free {
            open.insert(place, Arc::clone(&self.call));
            self.filed_at = Some(place);
        }
        is_free
    }

    fn place_of(&self, id: Json<'_>) -> Option<Digest> {
        let session = self.session.as_ref().map_or(&b""[..], HeaderValue::as_bytes);
        Some(key::digest(&[&self.caller.id().0, self.server.name.as_bytes(), session, id_text(id)?.as_bytes()]))
    }

    fn cancel(&self, id: Json<'_>) {
        if let Some(call) = self.call_with_id(id) {
            let _ = call.cancelled.set(());
            if let Some(running) = call.running.get() {
                running.finish(Outcome::new(Status::Cancelled), self);
            }
        }
    }
}

impl Drop for Exchange {
    /// In a session a disconnect is no cancellation: the answer may yet come on another stream.
    fn drop(&mut self) {
        let place = self.unfile();
        let Some(running) = self.call.running.get().filter(|running| !running.finished.load(Ordering::Acquire)) else {
            return;
        };
        match place.filter(|_| self.session.is_some()) {
            Some(place) => self.guard.0.open_calls.parked.insert(place, Arc::clone(&self.call)),
            None if !self.has_ended => running.finish(Outcome::new(Status::Cancelled), self),
            None => {}
        }
    }
}

impl Running {
    pub(super) fn record(&self) -> Option<RecordId> {
        self.origin.call
    }

    /// Records the outcome, unless there has been one.
    pub(super) fn finish(&self, outcome: Outcome, exchange: &Exchange) {
        if self.finished.swap(true, Ordering::AcqRel) {
            return;
        }
        let duration = exchange.store().clock.now() - self.started;
        self.observed.ended(&outcome, duration, self.record());
        if let Some(record) = self.record() {
            exchange.record_outcome(record, &self.name, duration, outcome);
        }
    }

    /// Leaves the outcome to whoever is given the task's result.
    pub(super) fn hand_over(&self) {
        self.finished.store(true, Ordering::Release);
    }
}

impl Default for OpenCalls {
    fn default() -> Self {
        Self { open: Mutex::default(), parked: Cache::new(10_000) }
    }
}

impl Facts {
    pub(super) fn of(caller: &Caller, upstream: bool) -> Self {
        Self {
            unidentified: caller.is_unidentified(),
            abilities: caller.abilities().cloned(),
            upstream,
            ..Self::default()
        }
    }
}
