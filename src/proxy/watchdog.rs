//! Ends a reply whose server has gone silent. Keep-alives show only that the connection lives, and do not count.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Response;
use http_body::{Frame, SizeHint};

use super::pulse::Pulse;
use crate::mcp::reply::is_event_stream;
use crate::mcp::sse::Event;

/// `give_up` is called after a silence of the reply and of its `pulse`, and returns the answer that ends an event stream.
pub(super) fn watch(
    response: Response<Body>,
    pulse: Pulse,
    give_up: impl FnOnce() -> String + Send + Unpin + 'static,
) -> Response<Body> {
    let line = is_event_stream(response.headers()).then_some(Line::Start);
    response.map(|body| Body::new(Watched { body, line, pulse, deadline: None, give_up: Some(give_up) }))
}

struct Watched<F> {
    body: Body,
    /// `None` unless the body is an event stream.
    line: Option<Line>,
    pulse: Pulse,
    /// Set only when there is nothing to read, so that a slow client is not taken for a silent server.
    deadline: Option<BoxFuture<'static, ()>>,
    give_up: Option<F>,
}

/// Where in an event stream the last chunk ended.
#[derive(Clone, Copy, PartialEq)]
enum Line {
    Start,
    InComment,
    InField,
}

impl Line {
    /// Moves past `chunk`, and says whether it holds more than comments and blank lines.
    fn advance(&mut self, chunk: &[u8]) -> bool {
        let (mut start, mut has_field) = (0, false);
        for end in memchr::memchr2_iter(b'\r', b'\n', chunk).chain([chunk.len()]) {
            if let Some(&first) = chunk[start..end].first() {
                if *self == Self::Start {
                    *self = if first == b':' { Self::InComment } else { Self::InField };
                }
                has_field |= *self == Self::InField;
            }
            if end < chunk.len() {
                *self = Self::Start;
            }
            start = end + 1;
        }
        has_field
    }
}

impl<F: FnOnce() -> String + Unpin> http_body::Body for Watched<F> {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let this = self.get_mut();
        let polled = Pin::new(&mut this.body).poll_frame(cx);
        let is_silent = match &polled {
            Poll::Pending => true,
            Poll::Ready(Some(Ok(frame))) => frame.data_ref().zip(this.line.as_mut()).is_some_and(|(chunk, line)| {
                this.pulse.hear(chunk);
                !line.advance(chunk)
            }),
            Poll::Ready(_) => false,
        };
        if !is_silent {
            this.deadline = None;
            return polled;
        }
        if this.deadline.get_or_insert_with(|| Box::pin(this.pulse.clone().silence())).as_mut().poll(cx).is_pending() {
            return polled;
        }
        this.body = Body::empty();
        Poll::Ready(this.give_up.take().map(|give_up| give_up()).map(|answer| match this.line {
            // The line breaks end whatever the server left unfinished.
            Some(_) => Ok(Frame::data([b"\n\n", &*Event::message(answer.as_bytes()).into_bytes()].concat().into())),
            None => Err(axum::Error::new("the upstream went silent")),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.line.is_some() { SizeHint::default() } else { self.body.size_hint() }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::{StreamExt, stream};
    use http_body_util::BodyExt;
    use tokio::time::sleep;

    use super::super::pulse::Pulses;
    use super::*;

    /// What is read of a body that gives a chunk every 4 seconds and then stalls, with a timeout of 10.
    async fn read(media_type: &str, chunks: &[&'static str]) -> Option<String> {
        let chunks = stream::iter(chunks.to_vec()).then(async |chunk| {
            sleep(Duration::from_secs(4)).await;
            Ok::<_, axum::Error>(chunk)
        });
        let body = Body::from_stream(chunks.chain(stream::pending()));
        let response = Response::builder().header("content-type", media_type).body(body).unwrap();
        let pulse = Pulses::new(Duration::from_secs(10)).of(&http::Request::new(()).into_parts().0);
        let read = watch(response, pulse, || "late".into()).into_body().collect().await;
        Some(String::from_utf8(read.ok()?.to_bytes().into()).unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn progress_starts_the_time_again() {
        let read = read("text/event-stream", &["data: 1\n\n"; 100]).await.unwrap();
        assert_eq!(read, "data: 1\n\n".repeat(100) + "\n\nevent: message\ndata: late\n\n");
    }

    #[tokio::test(start_paused = true)]
    async fn keep_alives_do_not_wherever_they_are_cut() {
        let read = read("text/event-stream", &[": pi", "ng\r\n\r\n", "data: 1\n\n"].repeat(2)).await.unwrap();
        assert_eq!(read, ": ping\r\n\r\n\n\nevent: message\ndata: late\n\n");
    }

    #[tokio::test(start_paused = true)]
    async fn a_whole_body_that_stalls_breaks_off() {
        assert_eq!(read("application/json", &["{"]).await, None);
    }
}
