//! The messages in a response, whether it is JSON or an event stream.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderValue, Response};

use crate::mcp::reply::{self, BodyError, Events};
use crate::mcp::room::Room;

/// The wait before a stream is taken up again, unless the server names one.
const RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// What a client remembers of a stream in order to resume it.
#[derive(Default)]
pub(crate) struct Cursor {
    pub(crate) last_event_id: Option<HeaderValue>,
    /// How long the server wants it to wait first.
    retry: Option<Duration>,
}

pub(crate) enum Messages {
    Whole(Option<Body>, usize),
    Streamed(Events),
}

impl Cursor {
    /// How long to wait before the next try to resume, after this many have failed.
    pub(crate) fn pause(&self, failures: u32) -> Duration {
        let wanted = self.retry.unwrap_or(RETRY).max(Duration::from_millis(10));
        let backoff = if failures == 0 { Duration::ZERO } else { RETRY * 2u32.pow(failures.min(8) - 1) };
        wanted.max(backoff).min(LONGEST_RETRY)
    }
}

impl Messages {
    pub(crate) fn new(response: Response<Body>, max_message_bytes: usize) -> Self {
        if reply::is_event_stream(response.headers()) {
            Self::Streamed(Events::new(response.into_body(), max_message_bytes))
        } else {
            Self::Whole(Some(response.into_body()), max_message_bytes)
        }
    }

    #[cfg(feature = "cli")]
    pub(crate) async fn next(&mut self, cursor: &mut Cursor) -> Result<Option<Bytes>, BodyError> {
        self.next_within(cursor, &mut crate::mcp::room::Unmetered).await
    }

    /// `room` is the new message's from here on.
    pub(super) async fn next_within(
        &mut self,
        cursor: &mut Cursor,
        room: &mut impl Room,
    ) -> Result<Option<Bytes>, BodyError> {
        room.shrink_to(0);
        match self {
            Self::Whole(body, max_bytes) => match body.take() {
                Some(body) => {
                    Ok(Some(reply::collect_within(body, *max_bytes, room).await?).filter(|body| !body.is_empty()))
                }
                None => Ok(None),
            },
            Self::Streamed(events) => {
                while let Some(event) = events.next(room).await? {
                    if let Some(id) = event.field(b"id") {
                        cursor.last_event_id = HeaderValue::from_bytes(id).ok().filter(|id| !id.is_empty());
                    }
                    let retry = event.field(b"retry").and_then(|millis| str::from_utf8(millis).ok()?.parse().ok());
                    cursor.retry = retry.map(Duration::from_millis).or(cursor.retry);
                    let data = event.data();
                    if !data.trim_ascii().is_empty() && matches!(event.field(b"event"), None | Some(b"" | b"message")) {
                        return Ok(Some(data.into_owned().into()));
                    }
                }
                Ok(None)
            }
        }
    }
}
