//! MCP on the wire. Nothing here knows about policy.

pub(crate) mod client;
pub(crate) mod header;
pub(crate) mod json;
mod names;
pub(crate) mod reply;
pub(crate) mod request;
mod response;
pub(crate) mod sse;

pub(crate) use names::{code, meta, method, version};
pub(crate) use response::{error_message, error_response, json_response, tool_error_message};

/// Starts the ids of the requests that the guard makes among a client's own.
pub(crate) const OWN_ID: &str = "mcp-guard-";

/// Where RFC 9728 puts a protected resource's metadata.
pub(crate) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
