//! What an HTTP server must check in a request's headers. A child never sees them, so it is done here.
//!
//! Without this, a router or firewall in front could be shown one thing while the child is told another.

use axum::body::Body;
use http::{HeaderMap, HeaderName, Response, StatusCode};
use serde_json::json;

use super::launcher::Launcher;
use crate::mcp::json::Json;
use crate::mcp::reply::Reply;
use crate::mcp::request::Message;
use crate::mcp::{NotSent, code, error_message, header, json_response, meta, method, version};
use crate::proxy::mirror::Mirrors;

pub(super) const SESSION_VERSIONS: [&str; 4] = [version::SESSION, "2025-06-18", "2025-03-26", "2024-11-05"];

/// Why the headers are refused, with HTTP 400.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum BadHeader {
    #[error("The {0} header is missing, malformed or contradicts the body.")]
    Mismatch(HeaderName),
    #[error("In this protocol version a request needs `{0}` in its `_meta`.")]
    MetaLacks(&'static str),
    #[error("This protocol version is not supported.")]
    UnknownVersion { requested: String, supported: Vec<String> },
}

/// What one child has said that bears on headers.
#[derive(Default)]
pub(super) struct Declared {
    /// The version in its answer to `initialize`.
    pub(super) session_version: Option<String>,
    pub(super) mirrors: Mirrors,
}

impl Declared {
    pub(super) fn learn(&mut self, message: Reply<'_>, launcher: &Launcher) {
        self.mirrors.follow(message);
        let Some(result) = message.result else { return };
        if self.session_version.is_none() {
            self.session_version = result.get_str("protocolVersion").map(Into::into);
        }
        if let Some(versions) = result.get("supportedVersions") {
            *launcher.discovered_versions.lock() = versions.items().filter_map(Json::as_str).map(Into::into).collect();
        }
    }
}

/// Checks a message of the stateless era, but for its `Mcp-Param-*`. `discovered` are the versions that a child has
/// offered. That `Mcp-Method` and `Mcp-Name` agree with the body is settled when a [`Message`] is read.
pub(super) fn check_stateless(
    headers: &HeaderMap,
    message: &Message<'_>,
    discovered: &[String],
) -> Result<(), BadHeader> {
    let declared = message.param("_meta").and_then(|meta| meta.get_str(meta::PROTOCOL_VERSION)).unwrap_or_default();
    if headers.get(header::PROTOCOL_VERSION).is_some_and(|named| named != &*declared) {
        return Err(BadHeader::Mismatch(header::PROTOCOL_VERSION));
    }
    // The protocol asks no headers of a notification.
    if message.id.is_none() {
        return Ok(());
    }
    let mut required =
        [header::PROTOCOL_VERSION, header::METHOD].into_iter().chain(message.name().map(|_| header::NAME));
    if let Some(missing) = required.find(|name| !headers.contains_key(name)) {
        return Err(BadHeader::Mismatch(missing));
    }
    if message.capabilities().is_none() {
        return Err(BadHeader::MetaLacks(meta::CLIENT_CAPABILITIES));
    }
    // Discovery runs nothing, and is how a child offers a version that is newer than the guard.
    if message.method == method::DISCOVER {
        return Ok(());
    }
    let others = discovered.iter().map(String::as_str).filter(|offered| *offered != version::STATELESS);
    one_of(&declared, [version::STATELESS].into_iter().chain(others))
}

/// Checks any other request. `message` is its body, and `agreed` the version of its session.
pub(super) fn check_in_session(
    headers: &HeaderMap,
    message: Option<&Message<'_>>,
    agreed: Option<&str>,
) -> Result<(), BadHeader> {
    let Some(named) = headers.get(header::PROTOCOL_VERSION) else { return Ok(()) };
    let named = String::from_utf8_lossy(named.as_bytes());
    if named == version::STATELESS && agreed != Some(version::STATELESS) {
        // A stateless client's notifications have no `_meta`, and so look like the session era's.
        let is_request = message.is_some_and(|message| message.id.is_some());
        return if is_request { Err(BadHeader::MetaLacks(meta::PROTOCOL_VERSION)) } else { Ok(()) };
    }
    one_of(&named, agreed.filter(|agreed| !SESSION_VERSIONS.contains(agreed)).into_iter().chain(SESSION_VERSIONS))
}

fn one_of<'a>(requested: &str, supported: impl Iterator<Item = &'a str> + Clone) -> Result<(), BadHeader> {
    if supported.clone().any(|version| version == requested) {
        return Ok(());
    }
    Err(BadHeader::UnknownVersion { requested: requested.into(), supported: supported.map(Into::into).collect() })
}

impl BadHeader {
    pub(super) fn response(&self, id: Option<&str>) -> Response<Body> {
        let (code, data) = match self {
            Self::Mismatch(_) => (code::HEADER_MISMATCH, None),
            Self::MetaLacks(_) => (code::INVALID_PARAMS, None),
            Self::UnknownVersion { requested, supported } => {
                (code::UNSUPPORTED_VERSION, Some(json!({ "requested": requested, "supported": supported })))
            }
        };
        NotSent::mark(json_response(StatusCode::BAD_REQUEST, error_message(id, code, &self.to_string(), data)))
    }
}
