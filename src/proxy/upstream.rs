//! An MCP server behind the guard, as a Tower service.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use tower::Service;

use super::SetupError;
use super::children::{Children, Clients, Launcher};
use super::remote::Remote;
use crate::config::Config;
use crate::mcp::reply::{self, BodyError};
use crate::mcp::{code, error_response};

/// A server with no guard in front of it. It speaks Streamable HTTP whatever the server speaks,
/// and pays no heed to a request's path.
#[derive(Clone)]
pub(crate) struct Upstream(Arc<Inner>);

struct Inner {
    transport: Transport,
    max_request_bytes: usize,
}

enum Transport {
    Remote(Box<Remote>),
    Children(Children),
}

impl Upstream {
    /// The upstream of this name. Nothing is launched or dialled before the first request.
    pub(crate) fn new(config: &Config, name: &str) -> Result<Self, SetupError> {
        Self::for_clients(config, name, Clients::OverHttp)
    }

    /// The same, but a child runs for as long as the guard does: its one client has not left.
    pub(crate) fn for_one_client(config: &Config, name: &str) -> Result<Self, SetupError> {
        Self::for_clients(config, name, Clients::OneOnStdio)
    }

    fn for_clients(config: &Config, name: &str, clients: Clients) -> Result<Self, SetupError> {
        let settings = config.settings();
        let invalid = |reason| SetupError::new(format!("upstreams.{name}"), reason);
        let upstream = settings.upstreams.get(name).ok_or_else(|| invalid("there is no such upstream"))?;
        let transport = match (&upstream.url, &upstream.command) {
            (Some(url), _) => Transport::Remote(Box::new(Remote::new(name, url, upstream)?)),
            (None, Some(command)) => {
                Transport::Children(Children::new(Launcher::new(name, command, upstream, config), clients))
            }
            (None, None) => return Err(invalid("it needs a `url` or a `command`")),
        };
        // Masking an argument can make a request that the layer accepted a little longer.
        let max_request_bytes = settings.limits.max_request_bytes.saturating_mul(2);
        Ok(Self(Arc::new(Inner { transport, max_request_bytes })))
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.0.transport, Transport::Remote(_))
    }

    /// Stops its children, and returns when they have gone.
    pub(crate) async fn close(&self) {
        if let Transport::Children(children) = &self.0.transport {
            children.close().await;
        }
    }
}

impl Service<Request<Body>> for Upstream {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let upstream = Arc::clone(&self.0);
        Box::pin(async move {
            let (head, body) = request.into_parts();
            Ok(match (reply::collect(body, upstream.max_request_bytes).await, &upstream.transport) {
                (Ok(body), Transport::Remote(remote)) => remote.forward(head, body).await,
                // Boxed, so that its size is not added to the future of every remote call.
                (Ok(body), Transport::Children(children)) => Box::pin(children.handle(head, body)).await,
                (Err(error), _) => unreadable(&error),
            })
        })
    }
}

fn unreadable(error: &BodyError) -> Response<Body> {
    let too_large = matches!(error, BodyError::TooLarge(_));
    let (status, reason) = if too_large {
        (StatusCode::PAYLOAD_TOO_LARGE, "The request is too large (limits.max_request_bytes).")
    } else {
        (StatusCode::BAD_REQUEST, "The request broke off.")
    };
    error_response(status, None, code::INVALID_REQUEST, reason)
}
