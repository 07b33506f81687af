//! Keeps web pages away from the proxy, unless their origin is allowed: `Host`, `Origin` and CORS.

use axum::body::Body;
use http::header::{self, HeaderValue};
use http::{HeaderMap, Response, StatusCode};
use url::Url;

use crate::host_header::{cannot_be_rebound, without_port};
use crate::settings::ServeSettings;

const ANY: &str = "*";

pub(super) struct Access {
    /// Each with a port, or without one to mean any.
    hosts: Vec<String>,
    origins: Vec<String>,
}

impl Access {
    pub(super) fn new(settings: &ServeSettings) -> Self {
        let public_host = settings.public_url.iter().filter_map(|url| Some(Url::parse(url).ok()?.host_str()?.into()));
        Self {
            hosts: settings.allowed_hosts.iter().cloned().chain(public_host).collect(),
            origins: settings.allowed_origins.iter().chain(&settings.public_url).map(|url| origin_of(url)).collect(),
        }
    }

    /// The origin that the reply must name, if the request has one, or else why it is refused.
    pub(super) fn check(&self, headers: &HeaderMap) -> Result<Option<HeaderValue>, &'static str> {
        let host = sole(headers, header::HOST)
            .filter(|host| self.allows_host(host))
            .ok_or("This Host is not allowed. The operator can add it to serve.allowed_hosts.")?;
        let Some(origin) = headers.get(header::ORIGIN) else { return Ok(None) };
        match sole(headers, header::ORIGIN) {
            Some(text) if self.allows_origin(text, host) => Ok(Some(origin.clone())),
            _ => Err("This Origin is not allowed. The operator can add it to serve.allowed_origins."),
        }
    }

    fn allows_host(&self, host: &str) -> bool {
        cannot_be_rebound(host)
            || self.hosts.iter().any(|allowed| {
                allowed == ANY || allowed.eq_ignore_ascii_case(host) || allowed.eq_ignore_ascii_case(without_port(host))
            })
    }

    fn allows_origin(&self, origin: &str, host: &str) -> bool {
        // With any host allowed, a rebound name would be its own origin too.
        let own =
            || cannot_be_rebound(host) && origin.split_once("://").is_some_and(|(_, authority)| authority == host);
        own() || self.origins.iter().any(|allowed| allowed == ANY || allowed.eq_ignore_ascii_case(origin))
    }
}

/// The answer to a browser that asks what it may send.
pub(super) fn preflight(request: &HeaderMap) -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE"));
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    // The names of the `Mcp-Param-*` headers depend on the tool.
    if let Some(wanted) = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, wanted.clone());
    }
    response
}

/// Lets a page from `origin` read a response.
pub(super) fn share_with(origin: HeaderValue, response: &mut HeaderMap) {
    let exposed = HeaderValue::from_static("Mcp-Session-Id, MCP-Protocol-Version, WWW-Authenticate, Retry-After");
    response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    response.append(header::VARY, HeaderValue::from_static("Origin"));
}

fn sole(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

/// As a browser writes it. `Url::origin` would make `null` of the schemes that editors and extensions use.
fn origin_of(url: &str) -> String {
    Url::parse(url).map_or_else(|_| url.to_owned(), |url| format!("{}://{}", url.scheme(), url.authority()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(hosts: &[&str], origins: &[&str]) -> Access {
        Access::new(&ServeSettings {
            allowed_hosts: hosts.iter().map(ToString::to_string).collect(),
            allowed_origins: origins.iter().map(ToString::to_string).collect(),
            public_url: Some("https://public.example/mcp".into()),
            ..ServeSettings::default()
        })
    }

    #[test]
    fn a_host_is_an_address_or_a_listed_name() {
        let access = access(&["any.example", "one.example:8443"], &[]);
        for host in
            ["LOCALHOST:1", "127.0.0.1", "[::1]:80", "[::1]", "any.example:9", "one.example:8443", "public.example"]
        {
            assert!(access.allows_host(host), "{host}");
        }
        for host in ["", "localhost.evil.example", "127.0.0.1.evil.example", "one.example", "localhost:x@evil.example"]
        {
            assert!(!access.allows_host(host), "{host}");
        }
    }

    #[test]
    fn an_origin_is_the_proxy_itself_or_listed() {
        let access = access(&["*"], &["HTTPS://App.example:443/", "vscode-webview://abc"]);
        for origin in ["http://localhost:8080", "https://app.example", "vscode-webview://abc", "https://public.example"]
        {
            assert!(access.allows_origin(origin, "localhost:8080"), "{origin}");
        }
        for origin in ["null", "http://localhost:3000", "http://app.example", "https://app.example.evil.example"] {
            assert!(!access.allows_origin(origin, "localhost:8080"), "{origin}");
        }
        assert!(!access.allows_origin("http://rebound.example", "rebound.example"));
    }
}
