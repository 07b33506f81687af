//! What a request is told when it meets one of an upstream's budgets, or its deadline.

use std::time::Duration;

use axum::body::Body;
use http::{Response, StatusCode};
use serde_json::json;

use crate::mcp::{NotSent, Overload, code, error_message, json_response};
use crate::policy::Code;
use crate::telemetry::count_overload;

/// How long a request waits for room in a budget.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

impl Overload {
    /// Counts it in the metrics.
    pub(super) fn met(limit: &'static str, reason: impl Into<String>) -> Self {
        count_overload(limit);
        Self { limit, reason: reason.into() }
    }

    pub(super) fn message(&self, id: Option<&str>) -> String {
        error_message(id, code::INTERNAL_ERROR, &self.reason, Some(json!({ "code": Code::Unavailable })))
    }

    pub(super) fn response(self, status: StatusCode, id: Option<&str>) -> Response<Body> {
        let mut response = json_response(status, self.message(id));
        response.extensions_mut().insert(self);
        response
    }

    /// For a request that the server never got.
    pub(super) fn refusal(self, id: Option<&str>) -> Response<Body> {
        NotSent::mark(self.response(StatusCode::SERVICE_UNAVAILABLE, id))
    }
}
