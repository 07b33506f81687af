//! Checks on tokens and `[jwt]`.

use std::collections::HashMap;

use super::endpoints::http_url;
use crate::outbound::is_loopback;
use crate::settings::problem::{KeyPath, Problems};
use crate::settings::{JwtSettings, Settings};

const MIN_TOKEN_LENGTH: usize = 8;
const MIN_HMAC_BYTES: usize = 32;

pub(super) fn check(settings: &Settings, problems: &mut Problems) {
    let mut owners = HashMap::new();
    for (name, agent) in &settings.agents {
        let at = KeyPath::new("agents").key(name);
        problems.require(!name.trim().is_empty(), at.clone(), "an agent needs a name");
        let Some(token) = agent.token.as_ref().map(|token| token.expose()) else { continue };
        let message = if token.is_empty() {
            "the token is empty; give one, or leave the key out".into()
        } else if token.len() < MIN_TOKEN_LENGTH {
            format!("a token needs at least {MIN_TOKEN_LENGTH} characters; `openssl rand -hex 32` makes a good one")
        } else if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            "a token is ASCII with no spaces, and is written without the word `Bearer`".into()
        } else if let Some(owner) = owners.insert(token, name) {
            format!("agent `{owner}` has the same token; each agent needs its own")
        } else {
            continue;
        };
        problems.add(at.key("token"), message);
    }
    if let Some(jwt) = &settings.jwt {
        check_jwt(jwt, problems);
    }
}

fn check_jwt(jwt: &JwtSettings, problems: &mut Problems) {
    let at = KeyPath::new("jwt");
    for (key, value) in [("issuer", &jwt.issuer), ("audience", &jwt.audience), ("agent_claim", &jwt.agent_claim)] {
        problems.require(!value.trim().is_empty(), at.key(key), "must not be empty");
    }
    let sources = [jwt.jwks_url.is_some(), jwt.secret.is_some(), jwt.public_key_file.is_some()];
    problems.require(
        sources.into_iter().filter(|&given| given).count() == 1,
        at.clone(),
        "give exactly one of `jwks_url`, `secret` and `public_key_file`",
    );
    problems.require(
        jwt.secret.as_ref().is_none_or(|secret| secret.expose().len() >= MIN_HMAC_BYTES),
        at.key("secret"),
        format_args!("needs at least {MIN_HMAC_BYTES} bytes; `openssl rand -hex 32` makes a good one"),
    );
    if let Some(url) = jwt.jwks_url.as_ref().and_then(|url| problems.check(at.key("jwks_url"), http_url(url))) {
        problems.require(
            url.scheme() == "https" || is_loopback(&url),
            at.key("jwks_url"),
            "must be https unless it is on this machine, or anyone on the way could supply keys",
        );
    }
}
