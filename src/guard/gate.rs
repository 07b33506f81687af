//! The only way to the service behind the guard. It takes proof that a request may pass, never a bare request.

use std::future::poll_fn;
use std::task::{Context, Poll};

use axum::body::Body;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use tracing::Instrument;

use super::admission::Cleared;
use super::claim::Claim;
use super::exchange::Exchange;
use super::refusal::{Cause, Refusal, Stop};
use super::request::Unguarded;
use crate::audit::{Outcome, Status};
use crate::mcp::{code, error_response};
use crate::policy::Code;

/// The service behind the guard.
pub(crate) trait Inner: Send {
    /// `false` if it has failed for good.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<bool>;

    /// Only once it is ready. `None` if it failed to answer.
    fn call(&mut self, request: Request<Body>) -> BoxFuture<'_, Option<Response<Body>>>;
}

pub(super) struct Gate<'a>(&'a mut dyn Inner);

impl<'a> Gate<'a> {
    pub(super) fn new(inner: &'a mut dyn Inner) -> Self {
        Self(inner)
    }

    /// A call keeps what it has reserved only once the service has taken it.
    pub(super) async fn forward(
        self,
        cleared: Cleared,
        claim: &Claim,
        exchange: &Exchange,
    ) -> Result<Response<Body>, Stop> {
        let (status, refusal) = tokio::select! {
            biased;
            _ = claim.call.cancelled.wait(), if cleared.is_call() => {
                (Status::Cancelled, Refusal::new(Code::Denied, "The call was cancelled."))
            }
            is_ready = poll_fn(|cx| self.0.poll_ready(cx)) => {
                if is_ready {
                    let response = self.0.call(cleared.start(claim)).instrument(exchange.span.clone()).await;
                    return Ok(response.unwrap_or_else(failure));
                }
                let text = "The server has failed, so the request was not run.";
                (Status::Errored, Refusal::new(Code::Unavailable, text).because(Cause::Server(None)))
            }
        };
        Err(exchange.stop(&refusal.of_call(cleared.abandon(Outcome::new(status)))))
    }

    pub(super) async fn pass(mut self, unguarded: Unguarded) -> Response<Body> {
        self.send(unguarded.into_request()).await
    }

    pub(super) async fn send(&mut self, request: Request<Body>) -> Response<Body> {
        if !poll_fn(|cx| self.0.poll_ready(cx)).await {
            return failure();
        }
        self.0.call(request).await.unwrap_or_else(failure)
    }
}

fn failure() -> Response<Body> {
    error_response(StatusCode::INTERNAL_SERVER_ERROR, None, code::INTERNAL_ERROR, "The server failed.")
}
