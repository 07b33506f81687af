//! The service that the layer makes. It only adapts types: the work is in `guard::pipeline`.

use std::task::{Context, Poll};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use parking_lot::Mutex;
use tower::{BoxError, Service, ServiceExt};

use super::McpGuardLayer;
use crate::guard::{Inner, Interims, inner_failure};
use crate::mcp::client::Transport;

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
        let (layer, mut request) = (self.layer.clone(), request.map(Body::new));
        let interims = layer.may_ask_clients().then(|| Interims::of(&mut request));
        let mut inner = Adapter(Mutex::new(Adapted { service: self.inner.clone(), error: None }));
        let call = Box::pin(async move {
            if layer.is_idle() {
                return Ok(inner.0.into_inner().service.oneshot(request).await?.map(Body::new));
            }
            let response = match layer.opened().await {
                Ok((guard, server)) => guard.clone().handle(server.clone(), request, &mut inner).await,
                Err(error) => {
                    tracing::error!("the guard can't open, so requests are refused: {error}");
                    Box::pin(crate::guard::refuse_unavailable(request, error, &layer.0.config)).await
                }
            };
            inner.0.into_inner().error.map_or(Ok(response), Err)
        });
        match interims {
            Some(interims) => Box::pin(interims.around(call)),
            None => call,
        }
    }
}

/// The lock only makes it `Sync`, which a service need not be.
struct Adapter<S, E>(Mutex<Adapted<S, E>>);

struct Adapted<S, E> {
    service: S,
    /// The pipeline is told only that the client's request failed. The error is for the outer layers.
    error: Option<E>,
}

impl<S, ResponseBody> Inner for Adapter<S, S::Error>
where
    S: Service<Request<Body>, Response = Response<ResponseBody>, Future: Send, Error: Send> + Clone + Send,
    ResponseBody: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let Adapted { service, error } = self.0.get_mut();
        service.poll_ready(cx).map(|ready| ready.map_err(|failure| *error = Some(failure)).is_ok())
    }

    fn call(&mut self, request: Request<Body>) -> BoxFuture<'_, Option<Response<Body>>> {
        let Adapted { service, error } = self.0.get_mut();
        Box::pin(async {
            service
                .call(request)
                .await
                .map(|response| response.map(Body::new))
                .map_err(|failure| *error = Some(failure))
                .ok()
        })
    }
}

impl<S, ResponseBody> Transport for Adapter<S, S::Error>
where
    S: Service<Request<Body>, Response = Response<ResponseBody>, Future: Send, Error: Send> + Clone + Send,
    ResponseBody: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    /// On a clone, since a service that has failed may not be used again.
    fn send(&self, request: Request<Body>) -> BoxFuture<'_, Response<Body>> {
        let service = self.0.lock().service.clone();
        Box::pin(async {
            service.oneshot(request).await.map_or_else(|_| inner_failure(), |response| response.map(Body::new))
        })
    }
}
