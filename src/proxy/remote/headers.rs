//! The headers that cross the proxy.

use http::header::{ACCEPT, ACCEPT_LANGUAGE, CONNECTION, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName};

use crate::mcp::header;

/// Keeps MCP's own headers, content negotiation, trace context and those that the operator has `forwarded`.
/// Any other may be a credential that a client or a proxy in front meant for the guard alone.
pub(super) fn filter_request(headers: &mut HeaderMap, forwarded: &[HeaderName]) {
    retain(headers, |name| {
        header::is_mcp(name)
            || [ACCEPT, ACCEPT_LANGUAGE, CONTENT_TYPE, CONTENT_ENCODING].contains(name)
            || matches!(name.as_str(), "traceparent" | "tracestate" | "baggage")
            || forwarded.contains(name)
    });
}

/// Removes what a client would apply to the guard's origin, though it is about the upstream's.
pub(super) fn filter_response(headers: &mut HeaderMap) {
    retain(headers, |name| {
        !matches!(name.as_str(), "set-cookie" | "www-authenticate" | "alt-svc" | "strict-transport-security")
            && !name.as_str().starts_with("access-control-")
    });
}

/// Keeps the headers that are `wanted`, unless they belong to one connection.
fn retain(headers: &mut HeaderMap, wanted: impl Fn(&HeaderName) -> bool) {
    let listed = headers.get_all(CONNECTION);
    let is_listed = |name: &HeaderName| {
        let mut names = listed.iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
        names.any(|listed| listed.trim_ascii().eq_ignore_ascii_case(name.as_ref()))
    };
    // The layer has acted on these, so the other side must see them too.
    let is_protocol = |name: &HeaderName| header::is_mcp(name) || name.as_str().starts_with("content-");
    let stops_here =
        |name: &HeaderName| !wanted(name) || header::is_hop_by_hop(name) || (is_listed(name) && !is_protocol(name));
    for name in Vec::from_iter(headers.keys().filter(|name| stops_here(name)).cloned()) {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connection_removes_the_headers_it_names_but_not_the_protocols() {
        let mut headers: HeaderMap = [
            ("connection", "X-Hop, Mcp-Session-Id,content-type"),
            ("x-hop", "1"),
            ("mcp-session-id", "s"),
            ("content-type", "application/json"),
        ]
        .into_iter()
        .map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()))
        .collect();
        filter_request(&mut headers, &[HeaderName::from_static("x-hop")]);
        let mut left: Vec<_> = headers.keys().map(HeaderName::as_str).collect();
        left.sort_unstable();
        assert_eq!(left, ["content-type", "mcp-session-id"]);
    }
}
