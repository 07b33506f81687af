//! Signs that a call is not stuck, though its own stream is silent.
//!
//! A server may report on a call through another stream, be busy with an earlier call, or have just had its question
//! answered. So notifications count for all the calls of their session, or outside a session for those of their caller.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::body::Body;
use http::request::Parts;
use http::{HeaderValue, Response};
use http_body_util::BodyExt;
use memchr::memmem::Finder;
use quick_cache::sync::Cache;
use tokio::time::{Instant, sleep};

use crate::identity::{Caller, CallerId};
use crate::mcp::header;
use crate::mcp::reply::is_event_stream;

const MOST_SESSIONS: usize = 20_000;

type Key = (Option<CallerId>, Option<HeaderValue>);

/// The last sign from each session of one upstream.
pub(super) struct Pulses {
    last_beats: Arc<Cache<Key, Instant>>,
    timeout: Duration,
}

#[derive(Clone)]
pub(super) struct Pulse {
    last_beats: Arc<Cache<Key, Instant>>,
    key: Key,
    timeout: Duration,
}

impl Pulses {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { last_beats: Cache::new(MOST_SESSIONS).into(), timeout }
    }

    pub(super) fn of(&self, head: &Parts) -> Pulse {
        // A copy, since the header's own bytes would keep its connection's buffer alive.
        let session = head.headers.get(header::SESSION_ID).and_then(|id| HeaderValue::from_bytes(id.as_bytes()).ok());
        let key = (head.extensions.get::<Caller>().map(Caller::id), session);
        Pulse { last_beats: Arc::clone(&self.last_beats), key, timeout: self.timeout }
    }
}

impl Pulse {
    pub(super) fn beat(&self) {
        self.last_beats.insert(self.key.clone(), Instant::now());
    }

    /// Beats if this chunk of a stream holds a notification. One that the chunk's end cuts in its name is missed.
    pub(super) fn hear(&self, chunk: &[u8]) {
        static NOTIFICATION: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("\"notifications/"));
        if NOTIFICATION.find(chunk).is_some() {
            self.beat();
        }
    }

    /// Hears a stream that has no deadline of its own.
    pub(super) fn listen_to(self, response: Response<Body>) -> Response<Body> {
        if !is_event_stream(response.headers()) {
            return response;
        }
        response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                frame.data_ref().inspect(|chunk| self.hear(chunk));
                frame
            }))
        })
    }

    /// Resolves after a whole timeout without a beat.
    pub(super) async fn silence(self) {
        let mut rest = self.timeout;
        while !rest.is_zero() {
            sleep(rest).await;
            let last = self.last_beats.get(&self.key);
            rest = last.map_or(Duration::ZERO, |last| self.timeout.saturating_sub(last.elapsed()));
        }
    }
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_notification_in_its_own_session_starts_a_calls_time_again() {
        let progress = r#"data: {"method":"notifications/progress"}"#;
        for (session, event, seconds) in [("own", progress, 14), ("other", progress, 10), ("own", "data: {}", 10)] {
            let (pulses, start) = (Pulses::new(Duration::from_secs(10)), Instant::now());
            let of = |id| pulses.of(&Request::get("/").header(header::SESSION_ID, id).body(()).unwrap().into_parts().0);
            let stream = Response::builder().header("content-type", header::EVENT_STREAM).body(event.into()).unwrap();
            let heard = async {
                sleep(Duration::from_secs(4)).await;
                of(session).listen_to(stream).collect().await.unwrap();
            };
            tokio::join!(of("own").silence(), heard);
            assert_eq!(start.elapsed().as_secs(), seconds);
        }
    }
}
