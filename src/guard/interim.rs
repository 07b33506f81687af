//! Messages that the guard sends a client ahead of a call's reply. The first one turns the response into a stream.

use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderName, Request, Response};
use tokio::sync::mpsc;

use crate::mcp::json::Strictness;
use crate::mcp::reply::{self, Reply, is_event_stream};
use crate::mcp::sse::Event;
use crate::mcp::{code, error_message, header};

/// Clients and load balancers give up on a response that sends nothing.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// A request extension through which its messages are sent.
#[derive(Clone)]
pub(super) struct Interim(mpsc::UnboundedSender<Sent>);

/// The other end.
pub(crate) struct Interims(mpsc::UnboundedReceiver<Sent>);

struct Sent {
    message: String,
    /// Of the call.
    id: Option<Box<str>>,
}

impl Interim {
    pub(super) fn send(&self, message: String, id: Option<&str>) {
        let _ = self.0.send(Sent { message, id: id.map(Into::into) });
    }
}

impl Interims {
    pub(crate) fn of(request: &mut Request<Body>) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        request.extensions_mut().insert(Interim(sender));
        Self(receiver)
    }

    /// The call's own response, unless a message comes before it. The rest of the call then runs as the body is read.
    pub(crate) async fn around<E: 'static>(
        mut self,
        mut call: BoxFuture<'static, Result<Response<Body>, E>>,
    ) -> Result<Response<Body>, E> {
        let Sent { message, id } = tokio::select! {
            biased;
            response = &mut call => return response,
            Some(first) = self.0.recv() => first,
        };
        let rest = stream::unfold(Some((self, call, id)), async |open| {
            let (mut interims, mut call, id) = open?;
            let bytes = tokio::select! {
                biased;
                Some(next) = interims.0.recv() => event(next.message.as_bytes()),
                response = (&mut call).map(Result::ok) => {
                    // What the call sent in its last step still comes first.
                    let reply = as_events(response, id.as_deref()).await;
                    let last = std::iter::from_fn(|| interims.0.try_recv().ok()).map(|sent| event(sent.message.as_bytes()).into());
                    let bodies = Vec::from_iter(last.chain([reply]));
                    return Some((Body::from_stream(stream::iter(bodies).flat_map(Body::into_data_stream)), None));
                }
                () = tokio::time::sleep(KEEP_ALIVE) => ":\n\n".into(),
            };
            Some((Body::from(bytes), Some((interims, call, id))))
        });
        let events = stream::iter([Body::from(event(message.as_bytes()))]).chain(rest).flat_map(Body::into_data_stream);
        let no_buffering = HeaderName::from_static("x-accel-buffering");
        let headers = [(CONTENT_TYPE, header::EVENT_STREAM), (CACHE_CONTROL, "no-cache"), (no_buffering, "no")];
        Ok((headers, Body::from_stream(events)).into_response())
    }
}

/// A stream has no status, so a failure that is no answer to the call becomes one.
async fn as_events(response: Option<Response<Body>>, id: Option<&str>) -> Body {
    let failure = match response {
        Some(response) if is_event_stream(response.headers()) => return response.into_body(),
        Some(response) => {
            let status = response.status();
            // The pipeline has read it whole, within its limits.
            let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
            let answers =
                |reply: Reply<'_>| reply.is_answer() && reply.root.get("id").is_some_and(|id| id.raw() != "null");
            if reply::parse(&body, Strictness::DEEPEST).is_ok_and(|document| answers(Reply::new(document.root()))) {
                return event(&body).into();
            }
            format!("The server answered with HTTP status {status}.")
        }
        None => "The server failed.".into(),
    };
    event(error_message(id, code::INTERNAL_ERROR, &failure, None).as_bytes()).into()
}

fn event(message: &[u8]) -> Bytes {
    Event::message(message).into_bytes()
}
