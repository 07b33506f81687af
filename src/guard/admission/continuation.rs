//! The later legs of a multi round-trip call. One counts only if the guard saw the server ask for it, and only once.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;

use super::call::Call;
use crate::guard::refusal::{Cause, Refusal};
use crate::key::{Key, PartialFingerprint};
use crate::mcp::code;
use crate::mcp::json::{Document, Json, Kind as JsonKind, Strictness};
use crate::mcp::request::Message;
use crate::ownership::{Kind, Origin, Owned};
use crate::policy::Code;
use crate::reservation::Reservation;

/// After this many legs, the next needs quota and approval like a new call.
const MOST_LEGS: u32 = 16;

/// An open call keeps a request of up to this size. Few calls are continued, so most never need its digest.
const LARGEST_KEPT: usize = 128 << 10;

/// What all legs of a call have in common.
pub(in crate::guard) enum Leg {
    Kept { method: Box<str>, name: Box<str>, arguments: Bytes },
    Digested(Box<PartialFingerprint>),
}

impl Leg {
    /// `call` was read from `body`.
    pub(in crate::guard) fn of(call: &Message<'_>, body: &Bytes, key: &Key) -> Self {
        let name = call.name().unwrap_or_default();
        if body.len() > LARGEST_KEPT {
            return Self::Digested(digest((&call.method, name), call.arguments(), key).into());
        }
        let arguments = call.arguments().map(|it| body.slice_ref(it.raw().as_bytes())).unwrap_or_default();
        Self::Kept { method: call.method.as_ref().into(), name: name.into(), arguments }
    }

    /// What the next leg is known by, given the state that the server handed out.
    pub(in crate::guard) fn continuation_id(&self, state: Option<Json<'_>>, key: &Key) -> String {
        let state = canonical(state.filter(|state| state.kind() != JsonKind::Null));
        match self {
            Self::Digested(digest) => digest.finish(&[state.as_bytes()]),
            Self::Kept { method, name, arguments } => {
                let arguments = Document::from_bytes(arguments, Strictness::STORED).ok();
                digest((method, name), arguments.as_ref().map(Document::root), key).finish(&[state.as_bytes()])
            }
        }
    }
}

fn digest((method, name): (&str, &str), arguments: Option<Json<'_>>, key: &Key) -> PartialFingerprint {
    key.begin_fingerprint(&[b"continuation 1", method.as_bytes(), name.as_bytes(), canonical(arguments).as_bytes()])
}

fn canonical(value: Option<Json<'_>>) -> String {
    value.map_or_else(|| "{}".into(), Json::canonical)
}

/// A server's request for input that the call answers.
pub(super) struct Continuation {
    owned: Owned,
    earlier: Arc<Origin>,
}

impl Continuation {
    pub(super) async fn of(
        Call { exchange, message, body, own_state, .. }: &Call<'_>,
    ) -> Result<Option<Self>, Box<Refusal>> {
        let state = message.param("requestState").filter(|state| state.kind() != JsonKind::Null);
        if own_state.is_some() || (state.is_none() && message.param("inputResponses").is_none()) {
            return Ok(None);
        }
        let key = &exchange.store().key;
        let id = Leg::of(message, body, key).continuation_id(state, key);
        let owned = exchange.owned(Kind::Continuation, id.as_bytes());
        exchange.guard.0.reservations.refunded().await;
        match exchange.origin_of(owned).await? {
            None if state.is_some() => Err(not_handed_out()),
            earlier => Ok(earlier.map(|earlier| Self { owned, earlier })),
        }
    }

    /// What the call takes over from its earlier leg.
    pub(super) fn next_leg(&self) -> Origin {
        let legs = self.earlier.legs + 1;
        if legs < MOST_LEGS { Origin { legs, ..Origin::clone(&self.earlier) } } else { Origin::default() }
    }

    pub(super) async fn spend(&self, call: &Call<'_>) -> Result<Reservation, Box<Refusal>> {
        let guard = &call.exchange.guard.0;
        let (owners, owned) = (Arc::clone(&guard.owners), self.owned);
        let take = async move {
            let is_spent = owners.spend(owned).await?;
            Ok(is_spent.then_some(move || Arc::clone(&owners).give_back(owned)))
        };
        guard.reservations.reserve(take).await?.ok_or_else(not_handed_out)
    }
}

pub(super) fn not_handed_out() -> Box<Refusal> {
    let text = "This continues no call of this caller's, or has been used. Start the call again.";
    Refusal::new(Code::Denied, text).because(Cause::Protocol(StatusCode::OK, code::INVALID_PARAMS))
}
