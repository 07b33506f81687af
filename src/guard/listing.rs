//! Asking the server for its tools, when a call comes before a list or after a stale one.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use quick_cache::sync::Cache;
use tokio::sync::{Mutex, Semaphore};

use crate::clock::{self, Micros, SECOND};
use crate::guard::exchange::Exchange;
use crate::guard::gate::Gate;
use crate::guard::refusal::{Cause, Refusal};
use crate::guard::reply::Lists;
use crate::key::{self, Digest};
use crate::mcp::json::{Json, Kind, write_canonical_object};
use crate::mcp::reply::{self, BodyError, Events, Reply};
use crate::mcp::request::{Era, Message};
use crate::mcp::{code, header, meta, method};
use crate::policy::Code;

const LISTS_AT_ONCE: usize = 8;
const MOST_PAGES: usize = 2000;
/// Just under the minute after which clients give up.
const PATIENCE: Duration = Duration::from_secs(55);
/// A caller can make up any number of names, so a name that is missing causes a list only this often.
const BETWEEN_LISTS: Micros = SECOND;

/// When, and in which epoch, each session's tools were last asked for. Its calls take turns, and share the answer.
pub(in crate::guard) struct Listings {
    by_session: Cache<Digest, Arc<Mutex<(Micros, u64)>>>,
    /// When a long list goes stale, every caller would otherwise fetch it at the same time.
    at_once: Semaphore,
}

impl Listings {
    pub(in crate::guard) fn new() -> Self {
        Self { by_session: Cache::new(2000), at_once: Semaphore::new(LISTS_AT_ONCE) }
    }
}

pub(super) fn has_fresh_definition(exchange: &Exchange, tool: &str) -> bool {
    let recheck = clock::seconds(exchange.config.settings().tool_integrity.recheck_seconds);
    exchange.server.catalogue.is_fresh(tool, exchange.store().clock.now() - recheck)
}

/// Lists the tools as this call's client would, and says whether `tool` is among them.
pub(super) async fn is_listed(
    exchange: &Exchange,
    tool: &str,
    head: &Parts,
    call: &Message<'_>,
    gate: &mut Gate<'_>,
) -> Result<bool, Box<Refusal>> {
    let turn = exchange
        .server
        .listings
        .by_session
        .get_or_insert_with(&exchange.own_session().digest, || Ok::<_, Box<Refusal>>(Arc::default()))?;
    let mut last = turn.lock().await;
    let _room = exchange.server.listings.at_once.acquire().await;
    if has_fresh_definition(exchange, tool) {
        return Ok(true);
    }
    let (now, epoch, catalogue) =
        (exchange.store().clock.now(), exchange.server.catalogue.epoch(), &exchange.server.catalogue);
    if now < last.0 + BETWEEN_LISTS && epoch == last.1 && !catalogue.is_fresh(tool, last.0 - 1) {
        return Ok(false);
    }
    let listed = tokio::time::timeout(PATIENCE, list_all_pages(exchange, tool, epoch, (head, call), gate)).await;
    let policy = exchange.config.policy();
    let needs_list = policy.has_agents() || policy.enforces_pins(exchange.server.is_upstream);
    let listed = match listed.unwrap_or_else(|_| Err(server_failure("it did not answer in time"))) {
        Err(failure) if needs_list || matches!(failure.cause, Cause::Database(_)) => return Err(failure),
        listed => listed.unwrap_or(false),
    };
    *last = (now, epoch);
    Ok(listed)
}

async fn list_all_pages(
    exchange: &Exchange,
    tool: &str,
    epoch: u64,
    like: (&Parts, &Message<'_>),
    gate: &mut Gate<'_>,
) -> Result<bool, Box<Refusal>> {
    let (mut cursor, mut listed) = (None, false);
    for _ in 0..MOST_PAGES {
        let response = gate.send(list_request(like, cursor.as_deref())).await;
        let status = response.status();
        let answer = answer_in(exchange, response).await;
        let document = answer.as_ref().map(|answer| reply::parse(answer, exchange.config.settings().limits.max_depth));
        let reply = match &document {
            Ok(Ok(document)) => Some(Reply::new(document.root())),
            _ => None,
        };
        let Some(result) = reply.and_then(|reply| reply.result).filter(|result| result.get("tools").is_some()) else {
            let unread = document.as_ref().map_or_else(|error| Some(*error), |document| document.as_ref().err());
            return explain_failure(exchange, status, reply.and_then(|reply| reply.error), unread);
        };
        listed |=
            Lists { exchange, epoch }.observe_tools(result).await?.iter().flatten().any(|listed| listed.name == tool);
        cursor = result
            .get("nextCursor")
            .filter(|cursor| cursor.kind() == Kind::String)
            .map(|cursor| cursor.raw().to_owned());
        if cursor.is_none() {
            return Ok(listed);
        }
    }
    Err(server_failure("its list has no end"))
}

async fn answer_in(exchange: &Exchange, response: Response<Body>) -> Result<Bytes, BodyError> {
    let ((head, body), limits) = (response.into_parts(), exchange.config.settings().limits);
    if !header::is_plain_utf8(&head.headers) {
        return Err(BodyError::Encoded);
    }
    if !reply::is_event_stream(&head.headers) {
        return reply::collect(body, limits.max_message_bytes).await;
    }
    let mut events = Events::new(body, limits.max_message_bytes);
    while let Some(event) = events.next().await? {
        let data = event.data();
        if reply::parse(&data, limits.max_depth).is_ok_and(|message| Reply::new(message.root()).is_answer()) {
            return Ok(data.into_owned().into());
        }
    }
    Err(BodyError::Broken)
}

/// A server with no such method has no tools. Its 4xx is about the call's own headers or
/// session, and the client must see it to recover.
fn explain_failure(
    exchange: &Exchange,
    status: StatusCode,
    error: Option<Json<'_>>,
    unread: Option<&BodyError>,
) -> Result<bool, Box<Refusal>> {
    if error.and_then(|error| error.get("code")?.raw().parse().ok()) == Some(code::METHOD_NOT_FOUND) {
        return Ok(false);
    }
    let said = error.and_then(|error| error.get_str("message"));
    let said = said.as_deref().map(|said| exchange.config.redactor().storable(said, 500).into_owned());
    let why = said.or_else(|| unread.filter(|_| status.is_success()).map(ToString::to_string));
    let failure = server_failure(&why.unwrap_or_else(|| format!("it answered {status} with no list")));
    let fallback = || serde_json::json!({ "code": code::INVALID_REQUEST, "message": failure.text }).to_string();
    let relayed = status
        .is_client_error()
        .then(|| (status, error.map_or_else(fallback, |error| exchange.config.redactor().without_secrets(error))));
    Err(failure.because(Cause::Server(relayed)))
}

fn server_failure(why: &str) -> Box<Refusal> {
    let text = format!("The call was not run, because the server's tools could not be listed: {why}");
    Refusal::new(Code::Unavailable, text).because(Cause::Server(None))
}

/// A `tools/list` with the call's headers, extensions, era and session.
fn list_request((head, call): (&Parts, &Message<'_>), cursor: Option<&str>) -> Request<Body> {
    let mut params = Vec::from_iter(cursor.map(|cursor| format!(r#""cursor":{cursor}"#)));
    if let Some(declared) = call.param("_meta").filter(|_| call.era == Era::Stateless) {
        let about_client = [meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES, meta::CLIENT_INFO];
        let mut member = String::from(r#""_meta":"#);
        write_canonical_object(&mut member, declared.members().filter(|(key, _)| about_client.contains(&&**key)));
        params.push(member);
    }
    let (id, params) = (hex::encode(key::random::<8>()), params.join(","));
    let body = format!(r#"{{"jsonrpc":"2.0","id":"mcp-guard-{id}","method":"tools/list","params":{{{params}}}}}"#);

    let mut head = head.clone();
    let mirrors = head.headers.keys().filter(|name| name.as_str().starts_with(header::PARAM_PREFIX)).cloned();
    for name in mirrors.chain([header::NAME, TRANSFER_ENCODING]).collect::<Vec<_>>() {
        head.headers.remove(name);
    }
    if let Some(method) = head.headers.get_mut(header::METHOD) {
        *method = HeaderValue::from_static(method::LIST_TOOLS);
    }
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    Request::from_parts(head, body.into())
}
