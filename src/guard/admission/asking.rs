//! Having a client ask its own user about a held call.
//!
//! A question has a random name that only its client learns: a `requestState`, or in a session the id of a request.
//! It can be answered once. The answer goes to the ticket, as an operator's would.

use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use http::{Response, StatusCode};
use serde_json::{Value, json};

use super::call::Call;
use super::continuation::{Leg, not_handed_out};
use super::form::{Choice, chosen, form};
use crate::approvals::Row;
use crate::error::{Error, Result};
use crate::guard::exchange::{Exchange, Purpose};
use crate::guard::refusal::Refusal;
use crate::key;
use crate::mcp::json::Json;
use crate::mcp::request::{Era, Message};
use crate::mcp::{OWN_ID, json_response, method};
use crate::ownership::{Kind, Origin, Owned};
use crate::store::timely;

const ELICIT: &str = "elicitation/create";
/// The question's key in `inputRequests` and `inputResponses`.
const KEY: &str = "mcp-guard/approval";
/// A form that is closed with no answer changes no ticket, and may be reported to another replica.
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

pub(super) struct Question {
    name: String,
    owned: Owned,
    form: Value,
}

impl Question {
    /// `None` if the hold is not for the client to answer, or the client can't ask.
    pub(super) async fn about(call: &Call<'_>, refusal: &Refusal) -> Result<Option<Self>> {
        let Call { exchange, message, .. } = call;
        let is_first_leg = message.param("requestState").is_none() && message.param("inputResponses").is_none();
        let is_askable = refusal.may_ask_client && is_first_leg && exchange.purpose == Purpose::PlainCall;
        let Some(ticket) = refusal.ticket.as_deref().filter(|_| is_askable) else { return Ok(None) };
        let can_ask = match exchange.era {
            Era::Stateless => message.shows_forms(),
            Era::Session => {
                exchange.origin_of(exchange.own_session()).await?.is_some_and(|session| session.shows_forms)
            }
        };
        let row = if can_ask { timely(exchange.guard.approvals().row(ticket)).await? } else { None };
        let Some(form) = row.and_then(|row| form(&row, call.question.arguments)) else { return Ok(None) };
        let name = own_prefix(exchange) + &hex::encode(key::random::<16>());
        let owned = if exchange.era == Era::Stateless { of_call(call, &name) } else { of_session(exchange, &name) };
        exchange.guard.0.owners.begin(owned, &Origin { ticket: Some(ticket.into()), ..Origin::default() }).await?;
        Ok(Some(Self { name, owned, form }))
    }

    /// In the stateless era it is the call's result, and the client repeats the call with the answer.
    pub(super) fn into_result(self, exchange: &Exchange) -> Response<Body> {
        let requests = json!({ KEY: { "method": ELICIT, "params": self.form } });
        let result = json!({ "resultType": "input_required", "inputRequests": requests, "requestState": self.name });
        let id = exchange.id.as_deref().unwrap_or("null");
        json_response(StatusCode::OK, format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#))
    }

    /// In a session it is a request on the call's stream.
    pub(super) fn request(&self) -> String {
        json!({ "jsonrpc": "2.0", "id": self.name, "method": ELICIT, "params": self.form }).to_string()
    }

    pub(super) fn withdrawal(&self) -> String {
        json!({ "jsonrpc": "2.0", "method": method::CANCELLED, "params": { "requestId": self.name } }).to_string()
    }

    pub(super) async fn is_open(&self, exchange: &Exchange) -> bool {
        !matches!(exchange.origin_of(self.owned).await, Ok(None))
    }

    pub(super) async fn closed(&self, exchange: &Exchange) {
        while self.is_open(exchange).await {
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
    }
}

/// Whether this guard made up the id or state. One that stands behind it has another key.
pub(super) fn is_own_name(name: Json<'_>, exchange: &Exchange) -> bool {
    name.as_str().is_some_and(|name| name.starts_with(OWN_ID) && name.starts_with(&own_prefix(exchange)))
}

/// Takes the answer that a repeated call brings, and gives its ticket.
pub(super) async fn take_from_call(call: &Call<'_>, state: Json<'_>) -> Result<String, Box<Refusal>> {
    let result = call.message.param("inputResponses").and_then(|responses| responses.get(KEY));
    take(call.exchange, of_call(call, &state.as_str().unwrap_or_default()), result).await?.ok_or_else(not_handed_out)
}

/// Takes a client's message if it answers the guard's request. The server never hears of that.
pub(in crate::guard) async fn take_answer(exchange: &Exchange, message: &Message<'_>) -> Option<Response<Body>> {
    let id = message.root.get("id").filter(|&id| is_own_name(id, exchange))?.as_str()?;
    Some(match take(exchange, of_session(exchange, &id), message.root.get("result")).await {
        Ok(_) => StatusCode::ACCEPTED.into_response(),
        Err(error) => exchange.stop(&Box::<Refusal>::from(error)).into_response(),
    })
}

/// `None` if there is no such question any more.
async fn take(exchange: &Exchange, question: Owned, result: Option<Json<'_>>) -> Result<Option<String>> {
    let Some(ticket) = exchange.origin_of(question).await?.and_then(|origin| origin.ticket.clone()) else {
        return Ok(None);
    };
    let is_own = |row: &Row| row.token_id.as_ref() == exchange.caller.token().map(|token| &token.id);
    let Some(row) = timely(exchange.guard.approvals().row(&ticket)).await?.filter(is_own) else { return Ok(None) };
    let is_heeded = exchange.config.settings().approval.ask_client;
    if let Some(choice) = result.filter(|_| is_heeded).and_then(|result| chosen(result, &row)) {
        match timely(answer(exchange, &ticket, choice)).await {
            // Someone else has answered first, or policy no longer allows that answer.
            Ok(()) | Err(Error::Conflict(_) | Error::Invalid(_)) => {}
            Err(error) => return Err(error),
        }
    }
    // Only now, or a call that waits would take the question for unanswered.
    exchange.guard.0.owners.end(question).await?;
    Ok(Some(ticket))
}

async fn answer(Exchange { guard, caller, .. }: &Exchange, ticket: &str, choice: Choice) -> Result<()> {
    let by = format!("{} (in the client)", caller.subject().or(caller.agent()).unwrap_or("a caller"));
    match choice {
        Choice::Once => guard.approve(ticket, &by, None).await.map(drop),
        Choice::Grant(grant) => guard.grant(ticket, grant, &by, None).await.map(drop),
        Choice::No => guard.reject(ticket, &by, None).await.map(drop),
    }
}

fn own_prefix(exchange: &Exchange) -> String {
    format!("{OWN_ID}{}-", &exchange.store().key.fingerprint(&[b"questions"])[..8])
}

fn of_call(Call { exchange, message, body, .. }: &Call<'_>, name: &str) -> Owned {
    let key = &exchange.store().key;
    exchange.owned(Kind::Question, (Leg::of(message, body, key).continuation_id(None, key) + name).as_bytes())
}

fn of_session(exchange: &Exchange, name: &str) -> Owned {
    exchange.owned(Kind::Question, &[&exchange.own_session().digest, name.as_bytes()].concat())
}
