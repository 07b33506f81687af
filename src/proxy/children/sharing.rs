//! A child that serves many callers (`isolation = "none"`).
//!
//! The guard is its one client, and declares no capabilities. A caller gets only what names a request of its own,
//! and the bare news that a list has changed.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use serde_json::json;

use super::Rejection;
use super::backlog::EventId;
use super::budgets::Account;
use super::key::Key;
use super::stream::{Delivery, Inbox, Outlet, Parcel};
use crate::mcp::json::{Edits, Json};
use crate::mcp::{code, error_message, method};
use crate::proxy::lines::line;

const GREETING_ID: &str = "mcp-guard-greeting";
const NEWS: [&str; 3] =
    [method::TOOLS_CHANGED, "notifications/prompts/list_changed", "notifications/resources/list_changed"];

#[derive(Default)]
pub(super) struct Sharing {
    /// The version that the guard asks for. `None` in the stateless era, which has no handshake.
    version: Option<&'static str>,
    /// The `result` or the `error` with which the child answered.
    welcome: Option<Result<String, String>>,
    /// Each session's GET stream, and its number.
    listeners: HashMap<Key, (u64, Outlet)>,
}

impl Sharing {
    pub(super) fn new(version: Option<&'static str>) -> Self {
        Self { version, ..Self::default() }
    }

    /// The one `initialize` that each process gets.
    pub(super) fn greeting(&self) -> Option<Bytes> {
        let client = json!({ "name": "mcp-guard-shared", "version": env!("CARGO_PKG_VERSION") });
        let params = json!({ "protocolVersion": self.version?, "capabilities": {}, "clientInfo": client });
        let request = json!({ "jsonrpc": "2.0", "id": GREETING_ID, "method": method::INITIALIZE, "params": params });
        Some(line(&request.to_string()))
    }

    /// The answer to a client's `initialize`, and its error code.
    pub(super) fn welcome(&self, id: &str) -> (String, Option<i32>) {
        let failed = Some(code::INTERNAL_ERROR);
        match &self.welcome {
            Some(Ok(result)) => (format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#), None),
            Some(Err(error)) => (format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#), failed),
            None => (error_message(Some(id), code::INTERNAL_ERROR, "The upstream began no session.", None), failed),
        }
    }

    /// Deals with a message that concerns every session. `None` for any other.
    pub(super) fn hear(&mut self, message: Json<'_>) -> Option<Vec<Parcel>> {
        self.version?;
        if message.get_str("id").as_deref() == Some(GREETING_ID) {
            let error = || message.get("error").map(|error| Err(error.raw().into()));
            self.welcome = message.get("result").map(|result| Ok(without_private_streams(result))).or_else(error);
            return Some(Vec::new());
        }
        let name = message.get_str("method").filter(|name| NEWS.contains(&&**name))?;
        let news = Delivery::aside(format!(r#"{{"jsonrpc":"2.0","method":"{name}"}}"#));
        Some(self.listeners.values().filter_map(|(stream, outlet)| outlet.parcel(*stream, news.clone())).collect())
    }

    pub(super) fn listen(
        &mut self,
        last: Option<EventId>,
        stream: u64,
        session: &Key,
        account: Account,
    ) -> Result<Inbox, Rejection> {
        self.listeners.retain(|_, (_, outlet)| outlet.is_connected());
        if last.is_some() {
            return Err(Rejection::NothingToResume);
        } else if self.listeners.contains_key(session) {
            return Err(Rejection::AlreadyListening);
        }
        let (outlet, inbox) = Inbox::open(stream, VecDeque::new(), account);
        self.listeners.insert(session.clone(), (stream, outlet));
        Ok(inbox)
    }

    pub(super) fn disconnect(&mut self, is_meant: impl Fn(&Key, u64) -> bool) {
        self.listeners.retain(|session, (stream, _)| !is_meant(session, *stream));
    }
}

/// Goes in place of a client's `initialize`. Once it is answered, a process is running and has been greeted.
pub(super) fn ping(id: &str) -> Bytes {
    line(&format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"ping"}}"#))
}

/// The answer to a child's own request: there is no telling which caller it is for.
pub(super) fn refusal(from_child: Json<'_>) -> Option<String> {
    let (name, id) = (from_child.get_str("method")?, from_child.get("id")?.raw());
    Some(match &*name {
        "ping" => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{}}}}"#),
        _ => error_message(Some(id), code::METHOD_NOT_FOUND, "Callers share this server, so none can be asked.", None),
    })
}

/// Log lines and a resource's updates name no request, so clients are not offered them.
fn without_private_streams(result: Json<'_>) -> String {
    let mut edits = Edits::default();
    if let Some(capabilities) = result.get("capabilities").filter(|capabilities| capabilities.is_object()) {
        edits.retain_members(capabilities, |name| name != "logging");
        if let Some(subscribe) = capabilities.get("resources").and_then(|resources| resources.get("subscribe")) {
            edits.replace(subscribe.span(), "false");
        }
    }
    edits.apply(result).into_owned()
}
