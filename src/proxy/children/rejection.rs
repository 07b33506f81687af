//! Why a request does not get to a child.

use axum::body::Body;
use http::{Response, StatusCode};

use super::headers::BadHeader;
use crate::mcp::{NotSent, Overload, code, error_response};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Rejection {
    #[error("This session has ended. Send `initialize` to begin a new one.")]
    NoSuchSession,
    #[error("Without a session only POST is allowed.")]
    NeedsSession,
    #[error("This session has a stream open already.")]
    AlreadyListening,
    #[error("There is nothing to resume after this Last-Event-ID.")]
    NothingToResume,
    #[error("Callers share this server, so a session can't subscribe to its resources.")]
    NoSubscriptions,
    #[error("{}", .0.reason)]
    Overload(Overload),
    #[error(transparent)]
    BadHeader(#[from] BadHeader),
}

impl Rejection {
    pub(super) fn no_child() -> Self {
        let reason = "This upstream has no child free for this caller. Try again later. The operator can raise its \
                      `max_children` or, if the server keeps no state, set `isolation = \"none\"`.";
        Self::Overload(Overload::met("upstreams.max_children", reason))
    }

    pub(super) fn too_many_unanswered() -> Self {
        let reason = "The upstream has too many requests unanswered (limits.max_open_streams). Try again later.";
        Self::Overload(Overload::met("limits.max_open_streams", reason))
    }

    pub(super) fn not_reading() -> Self {
        let reason = "The upstream has too much input still to read, so this request did not run. Try again later.";
        Self::Overload(Overload::met("child_input", reason))
    }

    pub(super) fn response(self, id: Option<&str>) -> Response<Body> {
        let (status, code) = match self {
            Self::BadHeader(header) => return header.response(id),
            Self::Overload(overload) => return overload.refusal(id),
            Self::NoSuchSession => (StatusCode::NOT_FOUND, code::INVALID_REQUEST),
            Self::NeedsSession => (StatusCode::METHOD_NOT_ALLOWED, code::INVALID_REQUEST),
            Self::AlreadyListening => (StatusCode::CONFLICT, code::INVALID_REQUEST),
            Self::NothingToResume => (StatusCode::BAD_REQUEST, code::INVALID_REQUEST),
            Self::NoSubscriptions => (StatusCode::OK, code::METHOD_NOT_FOUND),
        };
        NotSent::mark(error_response(status, id, code, &self.to_string()))
    }
}
