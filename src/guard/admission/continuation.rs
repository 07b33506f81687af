//! The later legs of a multi round-trip call. One counts only if the guard saw the server ask for it, and only once.

use std::sync::Arc;

use http::StatusCode;

use super::call::Call;
use crate::guard::refusal::{Cause, Refusal};
use crate::key::{Key, PartialFingerprint};
use crate::mcp::code;
use crate::mcp::json::{Json, Kind as JsonKind};
use crate::mcp::request::Message;
use crate::ownership::{Kind, Origin, Owned};
use crate::policy::Code;
use crate::reservation::Reservation;

/// After this many legs, the next needs quota and approval like a new call.
const MOST_LEGS: u32 = 16;

/// What all legs of a call have in common, as a digest, so that an open call need not keep its request.
pub(in crate::guard) struct Leg(PartialFingerprint);

impl Leg {
    pub(in crate::guard) fn of(call: &Message<'_>, key: &Key) -> Self {
        let (name, arguments) = (call.name().unwrap_or_default(), canonical(call.arguments()));
        Self(key.begin_fingerprint(&[b"continuation 1", call.method.as_bytes(), name.as_bytes(), arguments.as_bytes()]))
    }

    /// What the next leg is known by, given the state that the server handed out.
    pub(in crate::guard) fn continuation_id(&self, state: Option<Json<'_>>) -> String {
        self.0.finish(&[canonical(state.filter(|state| state.kind() != JsonKind::Null)).as_bytes()])
    }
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
    pub(super) async fn of(Call { exchange, message, .. }: &Call<'_>) -> Result<Option<Self>, Box<Refusal>> {
        let state = message.param("requestState").filter(|state| state.kind() != JsonKind::Null);
        if state.is_none() && message.param("inputResponses").is_none() {
            return Ok(None);
        }
        let id = Leg::of(message, &exchange.store().key).continuation_id(state);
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

fn not_handed_out() -> Box<Refusal> {
    let text = "This continues no call of this caller's, or has been used. Start the call again.";
    Refusal::new(Code::Denied, text).because(Cause::Protocol(StatusCode::OK, code::INVALID_PARAMS))
}
