//! What a child says, as an HTTP response: JSON if the answer comes first, else an event stream.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use tokio::time::timeout;

use super::lease::Lease;
use super::stream::{Delivery, Inbox};
use crate::mcp::request::Era;
use crate::mcp::sse::Event;
use crate::mcp::{code, header, json_response};

/// The longest silence. Clients and load balancers give up on a response that sends nothing.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// A response that has not ended. Dropping it abandons its request.
pub(super) struct Pending {
    child: Lease,
    inbox: Inbox,
    era: Era,
}

impl Pending {
    pub(super) fn new(child: Lease, inbox: Inbox, era: Era) -> Self {
        Self { child, inbox, era }
    }

    /// Whether the first thing that the child says is an error.
    pub(super) async fn fails(&mut self) -> bool {
        self.inbox.peek().await.is_none_or(|first| first.error_code.is_some())
    }

    pub(super) async fn into_response(mut self) -> Response<Body> {
        match timeout(KEEP_ALIVE, self.inbox.peek()).await {
            Ok(Some(first)) if first.answers.is_some() => json_response(status(first, self.era), whole(first)),
            _ => self.into_event_stream(),
        }
    }

    pub(super) fn into_event_stream(self) -> Response<Body> {
        let events = futures_util::stream::unfold(self, |mut pending| async {
            let event = match timeout(KEEP_ALIVE, pending.inbox.next()).await {
                Ok(delivery) => event(&delivery?),
                Err(_) => Bytes::from_static(b":\n\n"),
            };
            Some((Ok::<_, Infallible>(event), pending))
        });
        let mut response = Response::new(Body::from_stream(futures_util::StreamExt::fuse(events)));
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(header::EVENT_STREAM));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        response
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.child.abandon(&self.inbox, self.era);
    }
}

pub(super) fn empty(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = status;
    response
}

/// The answer keeps its part of the budget until it has been read.
fn whole(answer: &Delivery) -> Body {
    let room = answer.room.clone();
    Body::new(Full::new(answer.message.clone()).map_err(move |never| {
        let _still_in_use = &room;
        never
    }))
}

/// The stateless era ties some errors to a status.
fn status(answer: &Delivery, era: Era) -> StatusCode {
    match answer.error_code.filter(|_| era == Era::Stateless) {
        Some(code::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(code::UNSUPPORTED_VERSION..=code::HEADER_MISMATCH) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

fn event(delivery: &Delivery) -> Bytes {
    let event = Event::message(&delivery.message).into_bytes();
    match delivery.id {
        Some(id) => [format!("id: {id}\n").as_bytes(), &event].concat().into(),
        None => event,
    }
}
