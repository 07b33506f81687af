//! Turning strangers away, and telling them where to get a token.

use axum::body::Body;
use http::header::{ACCEPT_ENCODING, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};
use serde_json::json;
use url::Url;

use crate::config::Config;
use crate::guard::refusal::{Addressee, Refusal, Stop};
use crate::guard::{Guard, Server};
use crate::identity::{Caller, Recognition, Rejection};
use crate::mcp::request::Unreadable;
use crate::mcp::{self, METADATA_PATH, code, header};

/// Whether a JWT's expiry ends what its caller has open.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::guard) enum Expiry {
    Counts,
    /// A client renews its JWT every few minutes, and is still owed the result of a call that has run.
    Excused,
}

impl Guard {
    /// Whether a caller that was let in may keep what it has open.
    pub(in crate::guard) async fn still_admits(&self, caller: &Caller, expiry: Expiry) -> bool {
        let has_expired = caller.expires_at().is_some_and(|end| end <= self.store().clock.now());
        self.is_open()
            && !(has_expired && expiry == Expiry::Counts)
            && self.0.identities.is_still_valid(caller, self.config().credentials()).await
    }

    /// Finds the caller, and leaves it in the request for the tools.
    pub(in crate::guard) async fn identify(
        &self,
        head: &mut Parts,
        config: &Config,
        server: &Server,
    ) -> Result<Caller, Stop> {
        if let Some(name) = header::repeated(&head.headers) {
            return Err(Unreadable::new(code::INVALID_REQUEST, format!("it has more than one {name} header")).into());
        }
        match self.0.identities.identify(head, config.credentials()).await {
            Ok(caller) => {
                if let Some(Recognition(heard)) = head.extensions.remove() {
                    let _ = heard.set(caller.id());
                }
                head.extensions.insert(caller.clone());
                // The reply must come as text that the guard can read.
                head.headers.remove(ACCEPT_ENCODING);
                Ok(caller)
            }
            Err(Rejection::Unavailable(error)) => {
                let refusal = Box::<Refusal>::from(error);
                self.report(&refusal);
                Err(refusal.response(Addressee { id: None, takes_tool_error: false }).into())
            }
            Err(rejection) => {
                tracing::debug!(
                    has_resolver = self.0.identities.has_resolver(),
                    "a caller was turned away: {rejection}"
                );
                self.count_failed_authentication((&rejection).into());
                Err(challenge(&rejection, config, server).into())
            }
        }
    }
}

fn challenge(rejection: &Rejection, config: &Config, server: &Server) -> Response<Body> {
    let mut challenge = String::from(r#"Bearer realm="mcp-guard""#);
    if !matches!(rejection, Rejection::NoToken | Rejection::NoAgent) {
        challenge += r#", error="invalid_token""#;
    }
    if let Some(url) = metadata_url(config, server) {
        challenge += &format!(r#", resource_metadata="{url}""#);
    }
    let mut response =
        mcp::error_response(StatusCode::UNAUTHORIZED, None, code::UNAUTHENTICATED, &rejection.to_string());
    let challenge = HeaderValue::try_from(challenge).unwrap_or(HeaderValue::from_static("Bearer"));
    response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    response
}

/// The protected-resource metadata of RFC 9728, if `path` asks for it and there is an issuer to name.
pub(super) fn metadata(path: &str, config: &Config) -> Option<Response<Body>> {
    let jwt = config.settings().jwt.as_ref().filter(|_| path.contains(METADATA_PATH))?;
    let metadata = json!({
        "resource": resource(config).map_or(jwt.audience.as_str(), |(text, _)| text),
        "authorization_servers": [jwt.issuer],
        "bearer_methods_supported": ["header"],
    });
    Some(mcp::json_response(StatusCode::OK, metadata.to_string()))
}

/// An in-process layer may see only the paths below its own, so it publishes there.
fn metadata_url(config: &Config, server: &Server) -> Option<Url> {
    let (_, mut url) = resource(config)?;
    let path = url.path().trim_end_matches('/');
    let parts = if server.is_upstream { [METADATA_PATH, path] } else { [path, METADATA_PATH] };
    url.set_path(&parts.concat());
    Some(url)
}

/// The URL by which clients know this server: the audience, if that is one.
fn resource(config: &Config) -> Option<(&str, Url)> {
    let (audience, public_url) = (&config.settings().jwt.as_ref()?.audience, &config.settings().serve.public_url);
    let mut urls = [audience].into_iter().chain(public_url).filter_map(|text| Some((&**text, Url::parse(text).ok()?)));
    urls.find(|(_, url)| url.scheme().starts_with("http"))
}
