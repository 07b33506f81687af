//! The service that the layer makes. It only adapts types: the work is in `guard::pipeline`.

use std::task::{Context, Poll};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower::{BoxError, Service, ServiceExt};

use super::McpGuardLayer;
use crate::guard::Inner;

/// An MCP service behind a guard. See [`McpGuardLayer`].
///
/// It is always ready. The inner service is readied only for a request that has been let through,
/// so a refused or waiting call holds none of its capacity.
#[derive(Clone, Debug)]
pub struct McpGuard<S> {
    pub(super) layer: McpGuardLayer,
    pub(super) inner: S,
}

impl<S, RequestBody, ResponseBody> Service<Request<RequestBody>> for McpGuard<S>
where
    S: Service<Request<Body>, Response = Response<ResponseBody>, Future: Send, Error: Send> + Clone + Send + 'static,
    RequestBody: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ResponseBody: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, S::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        let (layer, request) = (self.layer.clone(), request.map(Body::new));
        let mut inner = Adapter { service: self.inner.clone(), error: None };
        Box::pin(async move {
            if layer.is_idle() {
                return Ok(inner.service.oneshot(request).await?.map(Body::new));
            }
            let response = match layer.opened().await {
                Ok((guard, server)) => guard.clone().handle(server.clone(), request, &mut inner).await,
                Err(error) => {
                    tracing::error!("the guard can't open, so requests are refused: {error}");
                    Box::pin(crate::guard::refuse_unopened(request, error, &layer.0.config)).await
                }
            };
            inner.error.map_or(Ok(response), Err)
        })
    }
}

/// Tells the pipeline only that the inner service failed, and keeps its error for the outer layers.
struct Adapter<S, E> {
    service: S,
    error: Option<E>,
}

impl<S, ResponseBody> Inner for Adapter<S, S::Error>
where
    S: Service<Request<Body>, Response = Response<ResponseBody>, Future: Send, Error: Send> + Send,
    ResponseBody: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.service.poll_ready(cx).map(|ready| ready.map_err(|error| self.error = Some(error)).is_ok())
    }

    fn call(&mut self, request: Request<Body>) -> BoxFuture<'_, Option<Response<Body>>> {
        Box::pin(async {
            let response = self.service.call(request).await;
            response.map(|response| response.map(Body::new)).map_err(|error| self.error = Some(error)).ok()
        })
    }
}
