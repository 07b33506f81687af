//! One upstream behind the layer, from when the config names it until its last call has ended.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use tokio_util::sync::{CancellationToken, DropGuard};
use tower::{Layer, Service};

use super::{HttpService, Upstream};
use crate::mcp::reply::is_event_stream;
use crate::mcp::{NotSent, code, error_response, header, method};
use crate::settings::UpstreamSettings;
use crate::{Guard, McpGuard};

/// How long open calls may keep a retired upstream's children running. Clients give up by then.
const DRAIN: Duration = Duration::from_secs(60);

/// Each open call holds it, so it is dropped when it is out of the table and they have all ended.
pub(super) struct Mount {
    settings: UpstreamSettings,
    pub(super) is_remote: bool,
    service: McpGuard<WhileConfigured>,
    retired: CancellationToken,
    _dropped: DropGuard,
}

/// A call can be routed under one config and decided under the next, which has no rules left for an
/// upstream that it has lost. So this is checked once more, behind the layer.
#[derive(Clone)]
struct WhileConfigured {
    guard: Guard,
    name: Arc<str>,
    upstream: Upstream,
}

impl Mount {
    /// The mount, and a future that resolves when its upstream should be closed.
    pub(super) fn new(
        guard: &Guard,
        (name, settings): (&str, &UpstreamSettings),
        upstream: Upstream,
        shutdown: &CancellationToken,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (retired, dropped) = (shutdown.child_token(), CancellationToken::new());
        let mount = Self {
            settings: settings.clone(),
            is_remote: upstream.is_remote(),
            service: guard.upstream_layer(name).layer(WhileConfigured {
                guard: guard.clone(),
                name: name.into(),
                upstream,
            }),
            retired: retired.clone(),
            _dropped: dropped.clone().drop_guard(),
        };
        let overdue = async move {
            retired.cancelled().await;
            tokio::time::sleep(DRAIN).await;
        };
        (mount, async move { dropped.run_until_cancelled(overdue).await.unwrap_or(()) })
    }

    /// Whether these settings lead to the same server. The policy reads the rest afresh for each call.
    pub(super) fn is_reached_as(&self, settings: &UpstreamSettings) -> bool {
        let UpstreamSettings { path_root, trust_annotations, .. } = self.settings.clone();
        self.settings == UpstreamSettings { path_root, trust_annotations, ..settings.clone() }
    }

    /// Ends the streams that would never end by themselves. Open calls finish.
    pub(super) fn retire(&self) {
        self.retired.cancel();
    }

    pub(super) async fn respond(self: Arc<Self>, request: Request<Body>) -> Response<Body> {
        let endless = is_endless(&request);
        let response = self.service.respond(request).await;
        if !is_event_stream(response.headers()) {
            return response;
        }
        if endless {
            let retired = self.retired.clone().cancelled_owned();
            return response.map(|body| Body::from_stream(body.into_data_stream().take_until(retired)));
        }
        // The call is open until its stream has ended.
        response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                let _still_in_use = &self;
                frame
            }))
        })
    }
}

impl Service<Request<Body>> for WhileConfigured {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.upstream.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        match self.guard.config().settings().upstreams.contains_key(&*self.name) {
            true => self.upstream.call(request),
            false => Box::pin(ready(Ok(not_served(&self.name)))),
        }
    }
}

pub(super) fn not_served(name: &str) -> Response<Body> {
    let reason = format!(
        "The server `{name}` has been removed from the guard's config, or a change to it awaits `mcp-guard reload`. \
         The call did not run. Tell the user."
    );
    NotSent::mark(error_response(StatusCode::SERVICE_UNAVAILABLE, None, code::INTERNAL_ERROR, &reason))
}

fn is_endless(request: &Request<Body>) -> bool {
    request.method() == Method::GET || request.headers().get(header::METHOD).is_some_and(|name| name == method::LISTEN)
}
