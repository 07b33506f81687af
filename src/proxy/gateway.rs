//! The HTTP front: which path leads to which upstream.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use http::header::ALLOW;
use http::{HeaderValue, Method, Request, Response, StatusCode};

use super::access::{self, Access};
use super::mount::Mount;
use super::{HttpService, Mounts};
use crate::Guard;
use crate::mcp::{METADATA_PATH, code, error_response};

/// Leads `/mcp/NAME` to each guarded upstream, and `/mcp` to a sole one.
pub(crate) struct Gateway {
    access: Access,
    guard: Guard,
    mounts: Arc<Mounts>,
}

impl Gateway {
    pub(crate) fn new(guard: &Guard, mounts: &Arc<Mounts>) -> Self {
        Self { access: Access::new(&guard.config().settings().serve), guard: guard.clone(), mounts: Arc::clone(mounts) }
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
            (&Method::POST | &Method::GET | &Method::DELETE, Some(mount)) => mount.respond(request).await,
            _ => method_not_allowed(),
        };
        if let Some(origin) = origin {
            access::share_with(origin, response.headers_mut());
        }
        response
    }

    fn route(&self, request: &Request<Body>) -> Option<Arc<Mount>> {
        let (path, mounts) = (request.uri().path().trim_end_matches('/'), self.mounts.current());
        // The metadata is the same for every upstream, and any of their layers serves it.
        if request.method() == Method::GET && path.starts_with(METADATA_PATH) && self.has_metadata() {
            return mounts.values().next().cloned();
        }
        match path.strip_prefix("/mcp")? {
            "" => mounts.values().next().filter(|_| mounts.len() == 1).cloned(),
            rest => mounts.get(rest.strip_prefix('/')?).cloned(),
        }
    }

    fn has_metadata(&self) -> bool {
        let config = self.guard.config();
        config.settings().enabled && config.settings().jwt.is_some()
    }
}

fn method_not_allowed() -> Response<Body> {
    let mut response = refusal(StatusCode::METHOD_NOT_ALLOWED, "MCP uses POST, GET and DELETE.");
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, POST, DELETE"));
    response
}

fn refusal(status: StatusCode, reason: &str) -> Response<Body> {
    error_response(status, None, code::INVALID_REQUEST, reason)
}
