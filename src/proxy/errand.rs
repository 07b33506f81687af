//! What an upstream's budgets and deadline must know of a request.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Request};

use crate::identity::Caller;
use crate::mcp::json::{Document, Strictness};
use crate::mcp::request::Message;
use crate::mcp::{Outline, header, method};

pub(super) struct Errand {
    pub(super) kind: Kind,
    outline: Outline,
    /// If it takes a notification to cancel it. Closing the response cancels any other.
    sender: Option<Sender>,
}

/// What makes a server take a notification for that of a request's own client.
struct Sender {
    caller: Option<Caller>,
    headers: Vec<(HeaderName, HeaderValue)>,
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
    pub(super) fn of(head: &mut Parts, body: &[u8], forwarded: &[HeaderName]) -> Self {
        let outline = head.extensions.remove().or_else(|| {
            let document = Document::from_bytes(body, Strictness::STORED).ok()?;
            Some(Outline::of(&Message::read(document.root(), &head.headers).ok()?))
        });
        let outline: Outline = outline.unwrap_or_default();
        let kind = match outline.id {
            None if head.method == Method::GET => Kind::Listening,
            None => Kind::Notice,
            Some(_) if outline.listens => Kind::Listening,
            Some(_) => Kind::Call,
        };
        let sender = (kind == Kind::Call && outline.takes_cancellation).then(|| {
            let names_client = |name: &HeaderName| {
                [header::SESSION_ID, header::PROTOCOL_VERSION].contains(name) || forwarded.contains(name)
            };
            let headers = head.headers.iter().filter(|(name, _)| names_client(name));
            let headers = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
            Sender { caller: head.extensions.get().cloned(), headers }
        });
        Self { kind, outline, sender }
    }

    pub(super) fn id(&self) -> Option<&str> {
        self.outline.id.as_deref()
    }

    /// A cancellation does not wait for a slot, and so may have reached the server before its request.
    pub(super) fn is_cancelled(&self) -> bool {
        self.outline.call.as_ref().is_some_and(|call| call.is_cancelled())
    }

    pub(super) fn cancellation(&self) -> Option<(Parts, Bytes)> {
        let (Sender { caller, headers }, (mut head, ())) = (self.sender.as_ref()?, Request::new(()).into_parts());
        head.method = Method::POST;
        head.headers.extend(headers.iter().cloned());
        head.headers.insert(ACCEPT, header::JSON_OR_EVENT_STREAM);
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(header::JSON));
        caller.iter().for_each(|caller| _ = head.extensions.insert(caller.clone()));
        Some((head, cancellation(self.id()?).into()))
    }
}

/// The notification that cancels the request with this id.
pub(super) fn cancellation(id: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","method":"{}","params":{{"requestId":{id}}}}}"#, method::CANCELLED)
}
