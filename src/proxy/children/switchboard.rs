//! A child has one pipe and its clients have many streams. This decides which message goes where.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, VecDeque};

use bytes::Bytes;

use super::Rejection;
use super::backlog::{Backlog, EventId};
use super::stream::{Delivery, Inbox, Outlet, Parcel};
use crate::mcp::json::{Edits, Json};
use crate::mcp::reply::Reply;
use crate::mcp::request::{Ask, Message, id_text};
use crate::mcp::{OWN_ID, code, error_message, meta, method};
use crate::proxy::lines::line;

/// The number of a session's GET stream. Each request has the next number after it.
const LISTENER: u64 = 0;

#[derive(Default)]
pub(super) struct Switchboard {
    /// The unanswered requests, by stream.
    calls: BTreeMap<u64, Call>,
    /// Their streams, by the ids and progress tokens that the child knows them by.
    by_id: HashMap<String, u64>,
    by_token: HashMap<String, u64>,
    max_calls: usize,
    last_stream: u64,
    highest_id: Option<u32>,
    session: Option<Session>,
    /// Some request other than `server/discover` has come, or the child has understood that one.
    in_an_era: bool,
}

#[derive(Default)]
struct Session {
    /// The `initialize` request, once it has been answered.
    greeting: Option<Bytes>,
    backlog: Backlog,
    listener: Outlet,
    /// How far the GET stream has been given to a client.
    heard: u64,
}

struct Call {
    id: Alias,
    token: Option<Alias>,
    outlet: Outlet,
    /// Whether the child's own requests and notifications may travel on its stream.
    takes_asides: bool,
    /// Whether an event has gone ahead of the answer, so that the client can resume.
    streaming: bool,
    greeting: Option<Bytes>,
}

/// An id or a progress token as the client wrote it, and as the child was given it.
struct Alias {
    client: String,
    child: String,
    /// Under which it is indexed.
    key: String,
}

impl Switchboard {
    pub(super) fn new(max_calls: usize) -> Self {
        Self { max_calls, ..Self::default() }
    }

    /// Enters a request, and returns it as the line for the child.
    pub(super) fn open(&mut self, request: &Message<'_>, mut edits: Edits) -> Result<(Bytes, Inbox), Rejection> {
        if self.calls.len() >= self.max_calls {
            self.forget_unattended().ok_or(Rejection::Overloaded)?;
        }
        self.last_stream += 1;
        let stream = self.last_stream;
        let id = request.id.unwrap_or(request.root);
        // The child never sees an id twice, so a late answer can't be taken for another request's.
        let rising = id.raw().parse().ok().filter(|number| Some(*number) > self.highest_id);
        self.highest_id = self.highest_id.max(rising);
        let is_own = id.as_str().is_some_and(|id| id.starts_with(OWN_ID));
        let id = Alias::enter(id, rising.is_some(), stream, &mut self.by_id, &mut edits);
        let token = request.param("_meta").and_then(|meta| meta.get("progressToken")).map(|token| {
            let is_free = !self.by_token.contains_key(&*key(token));
            Alias::enter(token, is_free, stream, &mut self.by_token, &mut edits)
        });
        let line = line(&edits.apply(request.root));

        let greets = request.method == method::INITIALIZE;
        if greets {
            self.session.get_or_insert_default();
        }
        self.in_an_era |= request.method != method::DISCOVER;
        let (outlet, inbox) = Inbox::open(stream, VecDeque::new());
        let takes_asides = !is_own && !greets && request.method != method::LISTEN;
        let greeting = greets.then(|| line.clone());
        self.calls.insert(stream, Call { id, token, outlet, takes_asides, streaming: false, greeting });
        Ok((line, inbox))
    }

    /// The line for a client's notification or answer, unless it cancels what is not open.
    pub(super) fn pass(&mut self, message: &Message<'_>) -> Option<Bytes> {
        let mut edits = Edits::default();
        if let Ask::Cancel(id) = message.ask {
            let (&stream, _) = self.calls.iter().rfind(|(_, call)| call.id.client == id.raw())?;
            edits.replace(id.span(), self.close(stream)?.id.child);
        }
        Some(line(&edits.apply(message.root)))
    }

    /// The line that cancels this inbox's request, if it is still open.
    pub(super) fn abandon(&mut self, inbox: &Inbox) -> Option<Bytes> {
        let (id, method) = (self.close(inbox.stream)?.id.child, method::CANCELLED);
        Some(line(&format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{{"requestId":{id}}}}}"#)))
    }

    /// Opens the session's GET stream, or takes up again the stream on which `last` was sent.
    pub(super) fn listen(&mut self, last: Option<EventId>) -> Result<Inbox, Rejection> {
        let session = self.session.as_mut().ok_or(Rejection::NoSuchSession)?;
        if last.is_none() && session.listener.is_connected() {
            return Err(Rejection::AlreadyListening);
        }
        let last = last.unwrap_or(EventId { stream: LISTENER, position: session.heard });
        let missed = session.backlog.after(last);
        let missed_nothing = missed.is_empty();
        let (outlet, inbox) = Inbox::open(last.stream, missed);
        if last.stream == LISTENER {
            (session.listener, session.heard) = (outlet, session.backlog.position());
        } else if let Some(call) = self.calls.get_mut(&last.stream).filter(|call| call.streaming) {
            call.outlet = outlet;
        } else if missed_nothing {
            return Err(Rejection::NothingToResume);
        }
        Ok(inbox)
    }

    /// Finds the stream for a message from the child, and gives the message its client's ids back.
    pub(super) fn route(&mut self, message: Json<'_>) -> Option<Parcel> {
        let reply = Reply::new(message);
        let body = reply.result.or_else(|| message.get("params"));
        let mut edits = Edits::default();
        let mut stream = None;
        // The end of a subscription is announced as a cancellation of its request.
        let ends_listen = self.session.is_none() && message.get_str("method").as_deref() == Some(method::CANCELLED);
        let ids = [
            body.and_then(|body| body.get("_meta")?.get(meta::SUBSCRIPTION_ID)),
            body.and_then(|body| body.get("requestId")).filter(|_| ends_listen),
        ];
        for id in ids.into_iter().flatten() {
            stream = Some(self.restore_id(id, &mut edits)?);
        }
        if reply.is_answer() {
            let stream = self.restore_id(message.get("id")?, &mut edits)?;
            let error_code =
                reply.error.map(|error| error.get("code").and_then(|code| code.raw().parse().ok()).unwrap_or(0));
            return self.answer(stream, edits.apply(message).into_owned(), error_code);
        }
        if let Some(token) = body.and_then(|params| params.get("progressToken")) {
            // A task's progress goes on after its request has been answered.
            stream = self.restore_token(token, &mut edits).or(self.session.as_ref().map(|_| LISTENER));
            stream?;
        }
        let stream = stream.unwrap_or_else(|| self.stream_for_aside(message));
        self.send(stream, Delivery::aside(edits.apply(message).into_owned()))
    }

    /// Answers every open request with an error.
    pub(super) fn fail_all(&mut self, reason: &str) -> Vec<Parcel> {
        let error = |call: &Call| error_message(Some(&call.id.client), code::INTERNAL_ERROR, reason, None);
        let errors: Vec<_> = self.calls.iter().map(|(stream, call)| (*stream, error(call))).collect();
        errors
            .into_iter()
            .filter_map(|(stream, error)| self.answer(stream, error, Some(code::INTERNAL_ERROR)))
            .collect()
    }

    pub(super) fn disconnect(&mut self, stream: u64) {
        match (self.calls.get_mut(&stream), &mut self.session) {
            (Some(call), _) => call.outlet = Outlet::default(),
            (None, Some(session)) if stream == LISTENER => session.listener = Outlet::default(),
            _ => {}
        }
    }

    /// Ends the session, and with it the GET stream.
    pub(super) fn hang_up(&mut self) {
        self.session = None;
    }

    pub(super) fn greeting(&self) -> Option<Bytes> {
        self.session.as_ref()?.greeting.clone()
    }

    pub(super) fn only_refused_probes(&self) -> bool {
        !self.in_an_era && self.calls.is_empty()
    }

    fn restore_id(&self, id: Json<'_>, edits: &mut Edits) -> Option<u64> {
        let stream = *self.by_id.get(&*key(id))?;
        self.calls.get(&stream)?.id.restore(id, edits);
        Some(stream)
    }

    fn restore_token(&self, token: Json<'_>, edits: &mut Edits) -> Option<u64> {
        let stream = *self.by_token.get(&*key(token))?;
        self.calls.get(&stream)?.token.as_ref()?.restore(token, edits);
        Some(stream)
    }

    /// Nothing on stdio says which request a log line or an elicitation belongs to. The newest is
    /// the best guess, and on its stream the message keeps its place ahead of the answer.
    fn stream_for_aside(&self, message: Json<'_>) -> u64 {
        let is_news =
            message.get_str("method").is_some_and(|name| name.ends_with("/list_changed") || name.ends_with("/updated"));
        if is_news && self.session.as_ref().is_some_and(|session| session.listener.is_connected()) {
            return LISTENER;
        }
        let newest = self.calls.iter().rfind(|(_, call)| call.takes_asides && call.outlet.is_connected());
        newest.map_or(LISTENER, |(stream, _)| *stream)
    }

    fn send(&mut self, stream: u64, mut delivery: Delivery) -> Option<Parcel> {
        if let Some(session) = &mut self.session {
            session.backlog.keep(stream, &mut delivery);
            if stream == LISTENER {
                let parcel = session.listener.parcel(stream, delivery)?;
                session.heard = session.backlog.position();
                return Some(parcel);
            }
        }
        let call = self.calls.get_mut(&stream)?;
        call.streaming = true;
        call.outlet.parcel(stream, delivery)
    }

    fn answer(&mut self, stream: u64, message: String, error_code: Option<i32>) -> Option<Parcel> {
        let call = self.close(stream)?;
        let mut delivery = Delivery { is_answer: true, error_code, ..Delivery::aside(message) };
        self.in_an_era |= !matches!(error_code, Some(code::METHOD_NOT_FOUND | code::INVALID_PARAMS));
        if let Some(session) = &mut self.session {
            session.greeting = session.greeting.take().or(call.greeting);
            if call.streaming {
                session.backlog.keep(stream, &mut delivery);
            }
        }
        call.outlet.parcel(stream, delivery)
    }

    /// Makes room by dropping the oldest request whose client has gone.
    fn forget_unattended(&mut self) -> Option<Call> {
        let (&stream, _) = self.calls.iter().find(|(_, call)| !call.outlet.is_connected())?;
        self.close(stream)
    }

    fn close(&mut self, stream: u64) -> Option<Call> {
        let call = self.calls.remove(&stream)?;
        self.by_id.remove(&call.id.key);
        if let Some(token) = &call.token {
            self.by_token.remove(&token.key);
        }
        Some(call)
    }
}

impl Alias {
    fn enter(value: Json<'_>, keep: bool, stream: u64, index: &mut HashMap<String, u64>, edits: &mut Edits) -> Self {
        let client = value.raw().to_owned();
        let alias = if keep {
            Self { key: key(value).into_owned(), child: client.clone(), client }
        } else {
            let child = format!("\"{OWN_ID}{stream}\"");
            edits.replace(value.span(), &child);
            Self { key: format!("{OWN_ID}{stream}"), child, client }
        };
        index.insert(alias.key.clone(), stream);
        alias
    }

    fn restore(&self, value: Json<'_>, edits: &mut Edits) {
        if value.raw() != self.client {
            edits.replace(value.span(), &self.client);
        }
    }
}

/// What stays the same when a child reads an id and writes it again.
fn key(id: Json<'_>) -> Cow<'_, str> {
    id_text(id).unwrap_or(id.raw().into())
}
