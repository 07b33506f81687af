//! Why a client's request came to nothing.

use http::StatusCode;

use crate::mcp::json::{Document, Json, Strictness};
use crate::mcp::reply::BodyError;

/// It reads as a clause about the server, such as "its list has no end", and never quotes the server.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub(crate) struct Failure {
    reason: String,
    /// The status of the response that failed.
    pub(crate) status: Option<StatusCode>,
    /// The server's JSON-RPC error object, as it was written. It may hold secrets.
    pub(crate) error: Option<String>,
}

impl Failure {
    pub(super) fn endless_list() -> Self {
        Self { reason: "its list has no end".into(), status: None, error: None }
    }

    /// An answer that lacks what was `wanted`.
    pub(super) fn lacking(wanted: &str, status: StatusCode, error: Option<Json<'_>>) -> Self {
        let reason = format!("it answered {status} with no {wanted}");
        Self { reason, status: Some(status), error: error.map(|error| error.raw().into()) }
    }

    /// A response with no answer in it. Under an error status, that says more than its body's fault does.
    pub(super) fn unreadable(wanted: &str, status: StatusCode, fault: &BodyError) -> Self {
        let failure = Self::lacking(wanted, status, None);
        if status.is_success() { Self { reason: fault.to_string(), ..failure } } else { failure }
    }

    /// The message in the server's error. It may hold secrets.
    pub(crate) fn message(&self) -> Option<String> {
        Some(self.parsed_error()?.root().get_str("message")?.into_owned())
    }

    pub(super) fn code(&self) -> Option<i32> {
        self.parsed_error()?.root().get("code")?.raw().parse().ok()
    }

    fn parsed_error(&self) -> Option<Document<'_>> {
        Document::from_bytes(self.error.as_ref()?.as_bytes(), Strictness::STORED).ok()
    }
}
