//! An inner service that fails, or is not ready, when a test says so.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use axum::body::Body;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tower::Service;

use super::Mock;

/// What [`Rig::faulty_client`](super::Rig::faulty_client) shows in place of the service's error.
pub const INNER_ERROR: StatusCode = StatusCode::IM_A_TEAPOT;

#[derive(Clone, Default)]
pub struct Faults(Arc<(Mutex<State>, Notify)>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Readiness {
    #[default]
    Ready,
    NotReady,
    Broken,
}

#[derive(Default)]
struct State {
    readiness: Readiness,
    waiting: Vec<Waker>,
    failing_method: Option<&'static str>,
}

#[derive(Debug)]
pub struct Failed;

pub struct Faulty {
    server: Mock,
    faults: Faults,
    is_ready: bool,
}

impl Faults {
    pub fn set(&self, readiness: Readiness) {
        let mut state = self.0.0.lock();
        state.readiness = readiness;
        state.waiting.drain(..).for_each(Waker::wake);
    }

    /// Requests of this method get the service's error, and don't reach the server.
    pub fn fail(&self, method: &'static str) {
        self.0.0.lock().failing_method = Some(method);
    }

    /// Resolves when a request has found the service not ready.
    pub async fn is_awaited(&self) {
        self.0.1.notified().await;
    }

    pub(super) fn around(&self, server: Mock) -> Faulty {
        Faulty { server, faults: self.clone(), is_ready: false }
    }
}

/// A clone has yet to be asked whether it is ready.
impl Clone for Faulty {
    fn clone(&self) -> Self {
        self.faults.around(self.server.clone())
    }
}

impl Service<Request<Body>> for Faulty {
    type Response = Response<Body>;
    type Error = Failed;
    type Future = BoxFuture<'static, Result<Response<Body>, Failed>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failed>> {
        let mut state = self.faults.0.0.lock();
        self.is_ready = state.readiness == Readiness::Ready;
        if state.readiness == Readiness::NotReady {
            state.waiting.push(cx.waker().clone());
            self.faults.0.1.notify_one();
            return Poll::Pending;
        }
        Poll::Ready(if self.is_ready { Ok(()) } else { Err(Failed) })
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        assert!(std::mem::take(&mut self.is_ready), "the service was called before it was ready");
        let (mut server, failing_method) = (self.server.clone(), self.faults.0.0.lock().failing_method);
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            let message: Value = serde_json::from_slice(&body).unwrap_or_default();
            if failing_method.is_some_and(|method| message["method"] == method) {
                return Err(Failed);
            }
            Ok(server.call(Request::from_parts(head, body.into())).await.unwrap())
        })
    }
}
