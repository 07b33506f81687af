//! The later legs of a multi round-trip call. One counts only if the guard saw the server ask for it, and only once.

use http::StatusCode;

use super::admit::Attempt;
use crate::guard::refusal::{Cause, Refusal};
use crate::key::Key;
use crate::mcp::code;
use crate::mcp::json::{Json, Kind as JsonKind};
use crate::mcp::request::Message;
use crate::ownership::{Kind, Origin, Owned};
use crate::policy::Code;

/// After this many legs, the next needs quota and approval like a new call.
const MOST_LEGS: u32 = 16;

/// What the next leg of `call` is known by, given the state that the server handed out.
pub(in crate::guard) fn continuation_id(call: &Message<'_>, state: Option<Json<'_>>, key: &Key) -> String {
    let state = state.filter(|state| state.kind() != JsonKind::Null);
    let [arguments, state] = [call.arguments(), state].map(|value| value.map_or_else(|| "{}".into(), Json::canonical));
    let name = call.name().unwrap_or_default();
    key.fingerprint(&[
        b"continuation 1",
        call.method.as_bytes(),
        name.as_bytes(),
        arguments.as_bytes(),
        state.as_bytes(),
    ])
}

impl Attempt<'_> {
    /// Takes over what the earlier leg was granted, if there was one.
    pub(super) async fn continuation(&mut self) -> Result<Option<Owned>, Box<Refusal>> {
        let state = self.message.param("requestState").filter(|state| state.kind() != JsonKind::Null);
        if state.is_none() && self.message.param("inputResponses").is_none() {
            return Ok(None);
        }
        let id = continuation_id(self.message, state, &self.exchange.store().key);
        let owned = self.exchange.owned(Kind::Continuation, id.as_bytes());
        match self.exchange.origin_of(owned).await? {
            Some(earlier) => {
                let is_fresh = earlier.legs + 1 < MOST_LEGS;
                self.origin = if is_fresh {
                    Origin { legs: earlier.legs + 1, ..Origin::clone(&earlier) }
                } else {
                    Origin::default()
                };
                Ok(Some(owned))
            }
            None if state.is_some() => Err(not_handed_out()),
            None => Ok(None),
        }
    }

    pub(super) async fn spend_continuation(&self, continuation: Option<Owned>) -> Result<(), Box<Refusal>> {
        match continuation {
            Some(owned) if !self.exchange.guard.0.owners.spend(owned).await? => Err(not_handed_out()),
            _ => Ok(()),
        }
    }
}

fn not_handed_out() -> Box<Refusal> {
    let text = "This continues no call of this caller's, or has been used. Start the call again.";
    Refusal::new(Code::Denied, text).because(Cause::Protocol(StatusCode::OK, code::INVALID_PARAMS))
}
