//! The credentials that are written in the config.

use std::borrow::Cow;
use std::path::Path;

use url::Url;

use crate::settings::{Secret, Settings, UpstreamSettings};

const WORDS: &[&str] = &["auth", "cookie", "credential", "key", "passw", "secret", "token", "-pat"];

pub(super) fn secrets(settings: &Settings) -> Vec<Cow<'_, str>> {
    let tokens = settings.agents.values().filter_map(|agent| agent.token.as_ref());
    let hooks = settings.approval.notify.iter().flat_map(|hook| hook.secret.iter().chain([&hook.url]));
    let jwt = settings.jwt.iter().filter_map(|jwt| jwt.secret.as_ref());
    let whole = tokens.chain(hooks).chain(jwt).map(|secret| without_scheme(secret.expose()).into());
    whole.chain(settings.upstreams.values().flat_map(of_upstream)).collect()
}

/// These count by their names: masking the value of `LOG_LEVEL` or `HOME` would ruin ordinary results.
fn of_upstream(upstream: &UpstreamSettings) -> Vec<Cow<'_, str>> {
    let tables = upstream.headers.iter().chain(&upstream.env).map(|(name, value)| (&**name, value.expose()));
    let flags = upstream.args.iter().enumerate().filter(|(_, arg)| arg.starts_with('-')).filter_map(|(at, flag)| {
        let next = upstream.args.get(at + 1).filter(|next| !next.starts_with('-'));
        flag.split_once('=').or_else(|| Some((&**flag, &**next?)))
    });
    let named = tables.chain(flags).filter(|(name, value)| is_credential(name, value));
    let mut secrets = Vec::from_iter(named.map(|(_, value)| without_scheme(value).into()));
    if let Some(url) = upstream.url.as_ref().map(Secret::expose).and_then(|url| Url::parse(url).ok()) {
        let in_query = url.query_pairs().filter(|(name, value)| is_credential(name, value));
        secrets.extend(in_query.map(|(_, value)| value.into_owned().into()));
    }
    secrets
}

fn is_credential(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase().replace('_', "-").replace("authorization", "auth").replace("author", "");
    let describes_one = ["-path", "-file", "-dir", "-url", "-sock", "-type", "-mode", "-method"];
    WORDS.iter().any(|word| name.contains(word))
        && !describes_one.iter().any(|end| name.ends_with(end))
        && !(value.starts_with('/') && Path::new(value).exists())
}

fn without_scheme(credential: &str) -> &str {
    let is_scheme = |word: &str| ["bearer", "basic", "token"].iter().any(|scheme| scheme.eq_ignore_ascii_case(word));
    credential.split_once(' ').filter(|(first, _)| is_scheme(first)).map_or(credential, |(_, rest)| rest.trim())
}

#[cfg(test)]
mod tests {
    use crate::Config;

    #[test]
    fn an_upstreams_credentials_are_known_by_their_names() {
        let config = Config::from_toml(
            r#"
            upstreams.a = { url = "https://a.example/?api_key=one&tenant=acme", headers.Authorization = "Bearer two" }
            upstreams.b.command = "b"
            upstreams.b.args = ["--api-key", "three", "--token=four", "--auth-type", "browser", "--no-auth", "-v"]
            upstreams.b.env = { GIT_AUTHOR_NAME = "Jo", GITHUB_PAT = "five", KEY_FILE = "a.pem" }
            "#,
        );
        assert_eq!(super::secrets(config.unwrap().settings()), ["two", "one", "five", "three", "four"]);
    }
}
