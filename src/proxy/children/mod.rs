//! An upstream made of child processes that speak on stdio, served as Streamable HTTP.
//!
//! Each session has a child of its own. A caller's stateless requests share one, and so do its
//! session-era requests that name no session. No child ever serves two callers.

mod backlog;
mod child;
mod headers;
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
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};

use self::child::Lease;
use self::headers::BadHeader;
pub(super) use self::launcher::Launcher;
use self::response::Pending;
use self::roster::{Key, Roster, Scope};
use crate::identity::Caller;
use crate::mcp::client::{Client, Dispensable, Transport};
use crate::mcp::json::{Document, Edits, Strictness};
use crate::mcp::request::{Ask, Era, Message, Unreadable};
use crate::mcp::{NotSent, code, error_response, header, method, reply};

/// How long a call waits to learn which of its arguments are mirrored. A child that lists nothing has declared none.
const PATIENCE_FOR_LIST: Duration = Duration::from_secs(30);

pub(super) struct Children {
    launcher: Arc<Launcher>,
    roster: Arc<Roster>,
    clients: Clients,
}

/// Where an upstream's requests come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Clients {
    /// They come and go, and write their own headers.
    OverHttp,
    /// It stays for as long as the guard runs, and the guard writes its headers.
    OneOnStdio,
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
    #[error(transparent)]
    BadHeader(#[from] BadHeader),
}

impl Children {
    pub(super) fn new(launcher: Launcher, clients: Clients) -> Self {
        let max_idle = match clients {
            Clients::OverHttp => Duration::from_secs(launcher.settings.idle_seconds),
            Clients::OneOnStdio => Duration::MAX,
        };
        let launcher = Arc::new(launcher);
        Self { roster: Roster::new(Arc::clone(&launcher), max_idle), launcher, clients }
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
        self.check_headers(head, Some(message), &key)?;
        if message.id.is_some() {
            let child = self.roster.find_or_add(key)?;
            self.check_mirrors(head, message, &child).await?;
            return Ok(self.ask(child, message).await?.into_response().await);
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
        self.check_headers(head, None, &key)?;
        if head.method == Method::DELETE {
            self.roster.end(&key);
            return Ok(response::empty(StatusCode::OK));
        }
        let after = head.headers.get(header::LAST_EVENT_ID).map(|id| id.to_str().unwrap_or_default().parse());
        let inbox = child.switchboard().listen(after.transpose()?)?;
        Ok(Pending::new(child, inbox, Era::Session).into_event_stream())
    }

    fn check_headers(&self, head: &Parts, message: Option<&Message<'_>>, key: &Key) -> Result<(), Rejection> {
        if self.clients == Clients::OneOnStdio {
            return Ok(());
        }
        if let Some(message) = message.filter(|message| message.era == Era::Stateless) {
            return Ok(headers::check_stateless(&head.headers, message, &self.launcher.discovered_versions.lock())?);
        }
        let agreed = match self.roster.find(key) {
            Some(child) => child.declared().session_version.clone(),
            // Its version has gone with it, and the client must learn that the session has ended.
            None if matches!(key.scope, Scope::Session(_)) => return Err(Rejection::NoSuchSession),
            None => None,
        };
        Ok(headers::check_in_session(&head.headers, message, agreed.as_deref())?)
    }

    async fn check_mirrors(&self, head: &Parts, call: &Message<'_>, child: &Lease) -> Result<(), BadHeader> {
        let (Ask::Tool(tool), Era::Stateless, Clients::OverHttp) = (&call.ask, call.era, self.clients) else {
            return Ok(());
        };
        let is_known = || child.declared().mirrors.knows(tool);
        if !is_known() {
            // The child takes note of each page as it passes.
            let client = Client::beside(self, head, call, self.launcher.limits);
            let mut pages = client.tool_pages();
            let listing = async { while !is_known() && matches!(pages.next().await, Ok(Some(_))) {} };
            let _ = tokio::time::timeout(PATIENCE_FOR_LIST, listing).await;
        }
        let mismatch = child.declared().mirrors.mismatch(tool, call.arguments(), &head.headers);
        mismatch.map_or(Ok(()), |name| Err(BadHeader::Mismatch(name)))
    }
}

impl Transport for Children {
    fn send(&self, request: Request<Body>) -> BoxFuture<'_, Response<Body>> {
        let (head, body) = request.into_parts();
        Box::pin(async { self.handle(head, reply::collect(body, usize::MAX).await.unwrap_or_default()).await })
    }
}

fn key(head: &Parts, scope: Scope) -> Key {
    Key { caller: head.extensions.get::<Caller>().map(Caller::id), scope }
}

impl Rejection {
    fn response(&self, id: Option<&str>) -> Response<Body> {
        let (status, code) = match self {
            Self::BadHeader(header) => return header.response(id),
            Self::NoSuchSession => (StatusCode::NOT_FOUND, code::INVALID_REQUEST),
            Self::NeedsSession => (StatusCode::METHOD_NOT_ALLOWED, code::INVALID_REQUEST),
            Self::AlreadyListening => (StatusCode::CONFLICT, code::INVALID_REQUEST),
            Self::NothingToResume => (StatusCode::BAD_REQUEST, code::INVALID_REQUEST),
            Self::Full | Self::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, code::INTERNAL_ERROR),
        };
        NotSent::mark(error_response(status, id, code, &self.to_string()))
    }
}
