//! An upstream made of child processes that speak on stdio, served as Streamable HTTP.
//!
//! Each session has a child of its own. A caller's stateless requests share one, and so do its
//! session-era requests that name no session. No child ever serves two callers.

mod backlog;
mod child;
mod launcher;
mod response;
mod roots;
mod roster;
mod stream;
mod switchboard;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};

use self::child::Lease;
pub(super) use self::launcher::Launcher;
use self::response::Pending;
use self::roster::{Key, Roster, Scope};
use crate::identity::Caller;
use crate::mcp::client::Dispensable;
use crate::mcp::json::{Document, Edits, Strictness};
use crate::mcp::request::{Ask, Era, Message, Unreadable};
use crate::mcp::{code, error_response, header, method};

pub(super) struct Children {
    launcher: Arc<Launcher>,
    roster: Arc<Roster>,
}

/// Why a request does not get to a child.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Rejection {
    #[error("This session has ended. Send `initialize` to begin a new one.")]
    NoSuchSession,
    #[error("Without a session only POST is allowed.")]
    NeedsSession,
    #[error("This session has a stream open already.")]
    AlreadyListening,
    #[error("There is nothing to resume after this Last-Event-ID.")]
    NothingToResume,
    #[error("All of this upstream's children are in use (max_children). Try again later.")]
    Full,
    #[error("The upstream has too many requests unanswered (limits.max_open_streams). Try again later.")]
    Overloaded,
}

impl Children {
    pub(super) fn new(launcher: Launcher, max_idle: Duration) -> Self {
        let launcher = Arc::new(launcher);
        Self { roster: Roster::new(Arc::clone(&launcher), max_idle), launcher }
    }

    pub(super) async fn handle(&self, head: Parts, body: Bytes) -> Response<Body> {
        if head.method != Method::POST {
            return self.manage_session(&head).unwrap_or_else(|rejection| rejection.response(None));
        }
        let unreadable = |why: Unreadable| error_response(why.status, None, why.code, &why.reason);
        let document = match Document::from_bytes(&body, Strictness::STORED) {
            Ok(document) => document,
            Err(error) => return unreadable(error.into()),
        };
        match Message::read(document.root(), &head.headers) {
            Ok(message) => self.post(&head, &message).await.unwrap_or_else(|why| why.response(message.raw_id())),
            Err(why) => unreadable(why),
        }
    }

    pub(super) async fn close(&self) {
        self.roster.close();
        self.launcher.all_gone().await;
    }

    async fn post(&self, head: &Parts, message: &Message<'_>) -> Result<Response<Body>, Rejection> {
        if message.method == method::INITIALIZE && message.id.is_some() {
            return self.initialize(head, message).await;
        }
        let key = match (message.era, head.headers.get(header::SESSION_ID)) {
            (Era::Stateless, _) => key(head, Scope::Stateless),
            (Era::Session, Some(session)) => key(head, Scope::Session(session.clone())),
            (Era::Session, None) => key(head, Scope::Sessionless),
        };
        if message.id.is_some() {
            return Ok(self.ask(self.roster.find_or_add(key)?, message).await?.into_response().await);
        }
        // Clients that share a child also share request ids. Each cancels by closing its own response.
        let ambiguous = key.scope == Scope::Stateless && matches!(message.ask, Ask::Cancel(_));
        match self.roster.find(&key) {
            Some(child) if !ambiguous => child.tell(message).await?,
            None if matches!(key.scope, Scope::Session(_)) => return Err(Rejection::NoSuchSession),
            _ => {}
        }
        Ok(response::empty(StatusCode::ACCEPTED))
    }

    async fn initialize(&self, head: &Parts, message: &Message<'_>) -> Result<Response<Body>, Rejection> {
        let session = HeaderValue::try_from(hex::encode(crate::key::random::<16>())).expect("hex is valid in a header");
        let key = key(head, Scope::Session(session.clone()));
        if head.extensions.get::<Dispensable>().is_some() && self.roster.is_full() {
            return Err(Rejection::Full);
        }
        let child = self.roster.begin_session(key.clone())?;
        let mut pending = self.ask(child, message).await?;
        let failed = pending.fails().await;
        let mut response = pending.into_response().await;
        if failed {
            self.roster.end(&key);
        } else {
            response.headers_mut().insert(header::SESSION_ID, session);
        }
        Ok(response)
    }

    async fn ask(&self, child: Lease, message: &Message<'_>) -> Result<Pending, Rejection> {
        let mut edits = Edits::default();
        if !self.launcher.settings.allow_roots {
            roots::withhold(message, &mut edits);
        }
        let inbox = child.ask(message, edits).await?;
        Ok(Pending::new(child, inbox, message.era))
    }

    fn manage_session(&self, head: &Parts) -> Result<Response<Body>, Rejection> {
        let session = head.headers.get(header::SESSION_ID).ok_or(Rejection::NeedsSession)?;
        let key = key(head, Scope::Session(session.clone()));
        let child = self.roster.find(&key).ok_or(Rejection::NoSuchSession)?;
        if head.method == Method::DELETE {
            self.roster.end(&key);
            return Ok(response::empty(StatusCode::OK));
        }
        let after = head.headers.get(header::LAST_EVENT_ID).map(|id| id.to_str().unwrap_or_default().parse());
        let inbox = child.switchboard().listen(after.transpose()?)?;
        Ok(Pending::new(child, inbox, Era::Session).into_event_stream())
    }
}

fn key(head: &Parts, scope: Scope) -> Key {
    Key { caller: head.extensions.get::<Caller>().map(Caller::id), scope }
}

impl Rejection {
    fn response(&self, id: Option<&str>) -> Response<Body> {
        let (status, code) = match self {
            Self::NoSuchSession => (StatusCode::NOT_FOUND, code::INVALID_REQUEST),
            Self::NeedsSession => (StatusCode::METHOD_NOT_ALLOWED, code::INVALID_REQUEST),
            Self::AlreadyListening => (StatusCode::CONFLICT, code::INVALID_REQUEST),
            Self::NothingToResume => (StatusCode::BAD_REQUEST, code::INVALID_REQUEST),
            Self::Full | Self::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, code::INTERNAL_ERROR),
        };
        error_response(status, id, code, &self.to_string())
    }
}
