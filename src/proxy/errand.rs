//! What an upstream's budgets and deadline must know of a request.

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method};

use crate::mcp::json::{Document, Strictness};
use crate::mcp::request::Message;
use crate::mcp::{Outline, header, method};

pub(super) struct Errand {
    pub(super) kind: Kind,
    id: Option<Box<str>>,
    /// The request's head, if it takes a notification to cancel it. Closing the response cancels any other.
    head: Option<Box<Parts>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// A request that is due an answer.
    Call,
    /// It waits for something to happen, so silence is no fault.
    Listening,
    /// A notification, an answer, or the end of a session.
    Notice,
}

impl Errand {
    pub(super) fn of(head: &mut Parts, body: &[u8]) -> Self {
        let outline = head.extensions.remove().or_else(|| {
            let document = Document::from_bytes(body, Strictness::STORED).ok()?;
            Some(Outline::of(&Message::read(document.root(), &head.headers).ok()?))
        });
        let Outline { id, listens, takes_cancellation } = outline.unwrap_or_default();
        let kind = match id {
            None if head.method == Method::GET => Kind::Listening,
            None => Kind::Notice,
            Some(_) if listens => Kind::Listening,
            Some(_) => Kind::Call,
        };
        Self { head: (kind == Kind::Call && takes_cancellation).then(|| head.clone().into()), kind, id }
    }

    pub(super) fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    pub(super) fn cancellation(&self) -> Option<(Parts, Bytes)> {
        let mut head = Parts::clone(self.head.as_ref()?);
        head.headers.remove(header::NAME);
        if let Some(name) = head.headers.get_mut(header::METHOD) {
            *name = HeaderValue::from_static(method::CANCELLED);
        }
        Some((head, cancellation(self.id()?).into()))
    }
}

/// The notification that cancels the request with this id.
pub(super) fn cancellation(id: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","method":"{}","params":{{"requestId":{id}}}}}"#, method::CANCELLED)
}
