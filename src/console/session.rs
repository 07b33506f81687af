//! Who is asking: a bearer token, or a browser's session.
//!
//! A session is a sealed cookie that names a token, so it works on every replica and ends with that token.
//! The database knows only of those that were signed out early.
//! Browsers send a cookie to every port of a host, perhaps to a server that an agent runs. So the cookie only
//! reads. To act takes the session's key too, which the browser keeps for this origin alone.

use axum::extract::State;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, Method, StatusCode};
use serde::Deserialize;
use serde_json::json;
use subtle::ConstantTimeEq;

use super::gate::{Answer, Place, Problem};
use super::{Console, Shared, api};
use crate::error::Result;
use crate::identity::{bearer_token, token_digest};
use crate::key::{self, Digest};

const LIFETIME_SECONDS: i64 = 12 * 60 * 60;
const KEY_HEADER: &str = "x-console-key";

#[derive(Deserialize)]
pub(super) struct SignIn {
    token: String,
}

/// What a cookie with a good seal says.
struct Session {
    token: Digest,
    expiry: i64,
    id: String,
}

pub(super) async fn sign_in(
    State(console): Shared,
    place: Extension<Place>,
    headers: HeaderMap,
    Json(form): Json<SignIn>,
) -> Answer {
    let refused = || {
        console.guard.count_failed_authentication("console_sign_in");
        Problem(StatusCode::UNAUTHORIZED, "That is not an operator's token, or it has expired or been revoked.".into())
    };
    let token = token_digest(form.token.trim()).ok_or_else(refused)?;
    let operator = console.holder_of(token).await?.ok_or_else(refused)?;
    console.guard.record_sign_in(&operator).await?;
    // The new cookie replaces the old, which could then never be signed out.
    console.end_sessions(&place, &headers).await?;

    let expiry = console.guard.now().as_second() + LIFETIME_SECONDS;
    let session = format!("{}.{expiry}.{}", hex::encode(token), hex::encode(key::random::<8>()));
    let cookie = console.cookie(&place, &format!("{session}.{}", console.seal("cookie", &session)), LIFETIME_SECONDS);
    let answer = json!({ "operator": operator, "key": console.seal("key", &session) });
    Ok(([(SET_COOKIE, cookie)], api::reply(answer)).into_response())
}

pub(super) async fn sign_out(State(console): Shared, place: Extension<Place>, headers: HeaderMap) -> Answer {
    console.end_sessions(&place, &headers).await?;
    Ok(([(SET_COOKIE, console.cookie(&place, "", 0))], api::reply(json!({}))).into_response())
}

impl Console {
    pub(super) async fn operator_of(
        &self,
        place: &Place,
        method: &Method,
        headers: &HeaderMap,
    ) -> Result<Option<String>> {
        if let Some(token) = bearer_token(headers).and_then(token_digest)
            && let Some(operator) = self.holder_of(token).await?
        {
            return Ok(Some(operator));
        }
        let key = headers.get(KEY_HEADER).and_then(|key| key.to_str().ok()).unwrap_or_default();
        let key = (!method.is_safe()).then_some(key);
        // A GET has no `Origin`, so it may have come through the public URL whatever its `Host`.
        let sessions = [place.site.as_deref(), None].map(|site| self.sessions(site, headers, key));
        for session in sessions.into_iter().flatten() {
            if let Some(operator) = self.operator_in(&session).await? {
                return Ok(Some(operator));
            }
        }
        Ok(None)
    }

    async fn end_sessions(&self, place: &Place, headers: &HeaderMap) -> Result<()> {
        for session in self.sessions(place.site.as_deref(), headers, None) {
            if let Some(operator) = self.operator_in(&session).await? {
                self.guard.end_session(&session.id, session.expiry, &operator).await?;
            }
        }
        Ok(())
    }

    async fn operator_in(&self, session: &Session) -> Result<Option<String>> {
        if self.guard.has_session_ended(&session.id).await? { Ok(None) } else { self.holder_of(session.token).await }
    }

    async fn holder_of(&self, token: Digest) -> Result<Option<String>> {
        match &self.launch {
            Some((launch, operator)) if launch.ct_eq(&token).into() => Ok(Some(operator.clone())),
            _ => self.guard.operator_with_token(token).await,
        }
    }

    /// The sessions in a site's cookies. A `key`, where one is needed, must be that session's.
    fn sessions(&self, site: Option<&str>, headers: &HeaderMap, key: Option<&str>) -> Vec<Session> {
        let name = self.cookie_name(site);
        let cookies = headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        let cookies = cookies.filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().split_once('='));
        cookies.filter(|cookie| cookie.0 == name).filter_map(|(_, value)| self.session_in(value, key)).collect()
    }

    fn session_in(&self, cookie: &str, key: Option<&str>) -> Option<Session> {
        let (session, seal) = cookie.rsplit_once('.')?;
        let matches = |purpose, given: &str| self.seal(purpose, session).as_bytes().ct_eq(given.as_bytes()).into();
        let mut parts = session.split('.');
        let (token, expiry) = (hex::FromHex::from_hex(parts.next()?).ok()?, parts.next()?.parse::<i64>().ok()?);
        let (is_live, id) = (self.guard.now().as_second() < expiry, parts.next()?.into());
        (is_live && matches("cookie", seal) && key.is_none_or(|key| matches("key", key))).then_some(Session {
            token,
            expiry,
            id,
        })
    }

    fn seal(&self, purpose: &str, session: &str) -> String {
        hex::encode(self.guard.seal_for_console(purpose, session))
    }

    /// Consoles on different ports of one host keep out of each other's way.
    fn cookie_name(&self, site: Option<&str>) -> String {
        format!("mcp-guard-{}", &self.seal("name", site.unwrap_or_default())[..8])
    }

    fn cookie(&self, place: &Place, value: &str, seconds: i64) -> String {
        let path = if place.base.is_empty() { "/" } else { &place.base };
        let secure = if place.is_https { "; Secure" } else { "" };
        let name = self.cookie_name(place.site.as_deref());
        format!("{name}={value}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
    }
}
