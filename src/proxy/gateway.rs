//! The HTTP front: which path leads to which upstream.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use futures_util::StreamExt;
use http::header::ALLOW;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use tokio_util::sync::CancellationToken;

use super::HttpService;
use super::access::{self, Access};
use crate::mcp::{METADATA_PATH, code, error_response, header, method};
use crate::settings::Settings;

/// Mounts each guarded upstream at `/mcp/NAME`, and a sole one also at `/mcp`.
pub(crate) struct Gateway<S> {
    access: Access,
    has_metadata: bool,
    upstreams: BTreeMap<String, S>,
    shutdown: CancellationToken,
}

impl<S: HttpService> Gateway<S> {
    pub(crate) fn new(settings: &Settings, shutdown: CancellationToken) -> Self {
        let has_metadata = settings.enabled && settings.jwt.is_some();
        Self { access: Access::new(&settings.serve), has_metadata, upstreams: BTreeMap::new(), shutdown }
    }

    pub(crate) fn mount(&mut self, name: &str, upstream: S) {
        self.upstreams.insert(name.to_owned(), upstream);
    }

    pub(crate) fn into_service(self) -> impl HttpService {
        let gateway = Arc::new(self);
        tower::service_fn(move |request| {
            let gateway = Arc::clone(&gateway);
            async move { Ok::<_, Infallible>(gateway.handle(request).await) }
        })
    }

    async fn handle(&self, request: Request<Body>) -> Response<Body> {
        // Probes come with whatever `Host` the orchestrator likes, and learn nothing here.
        if request.uri().path() == "/healthz" {
            return Response::new("ok\n".into());
        }
        let origin = match self.access.check(request.headers()) {
            Ok(origin) => origin,
            Err(reason) => return refusal(StatusCode::FORBIDDEN, reason),
        };
        let mut response = match (request.method(), self.route(&request)) {
            (&Method::OPTIONS, _) => access::preflight(request.headers()),
            (_, None) => refusal(StatusCode::NOT_FOUND, "There is no MCP server here. Each is at /mcp/NAME."),
            (&Method::POST | &Method::GET | &Method::DELETE, Some(upstream)) => {
                let endless = is_endless(&request);
                let response = upstream.respond(request).await;
                if endless { self.until_shutdown(response) } else { response }
            }
            _ => method_not_allowed(),
        };
        if let Some(origin) = origin {
            access::share_with(origin, response.headers_mut());
        }
        response
    }

    fn route(&self, request: &Request<Body>) -> Option<&S> {
        let path = request.uri().path().trim_end_matches('/');
        // The metadata is the same for every upstream, and any of their layers serves it.
        if self.has_metadata && request.method() == Method::GET && path.starts_with(METADATA_PATH) {
            return self.upstreams.values().next();
        }
        match path.strip_prefix("/mcp")? {
            "" => self.upstreams.values().next().filter(|_| self.upstreams.len() == 1),
            rest => self.upstreams.get(rest.strip_prefix('/')?),
        }
    }

    /// Shutdown waits for calls to finish, but these streams never would.
    fn until_shutdown(&self, response: Response<Body>) -> Response<Body> {
        if !crate::mcp::reply::is_event_stream(response.headers()) {
            return response;
        }
        response
            .map(|body| Body::from_stream(body.into_data_stream().take_until(self.shutdown.clone().cancelled_owned())))
    }
}

fn is_endless(request: &Request<Body>) -> bool {
    request.method() == Method::GET || request.headers().get(header::METHOD).is_some_and(|name| name == method::LISTEN)
}

fn method_not_allowed() -> Response<Body> {
    let mut response = refusal(StatusCode::METHOD_NOT_ALLOWED, "MCP uses POST, GET and DELETE.");
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, POST, DELETE"));
    response
}

fn refusal(status: StatusCode, reason: &str) -> Response<Body> {
    error_response(status, None, code::INVALID_REQUEST, reason)
}
