//! Calls that need a person's approval.

use std::sync::Arc;

use super::decided::{Decided, Ruling};
use super::record::stored_arguments;
use crate::approvals::{Opened, Row, TicketState};
use crate::clock;
use crate::guard::exchange::Exchange;
use crate::guard::refusal::Refusal;
use crate::mcp::json::Json;
use crate::notify::Notice;
use crate::ownership::Origin;
use crate::policy::{Code, Verdict};
use crate::reservation::Reservation;
use crate::store::{LONGEST_NAME, timely};

/// The approved ticket that the call may run on, or `None` if it needs none.
pub(super) async fn find(decided: &mut Decided<'_>, origin: &Origin) -> Result<Option<String>, Box<Refusal>> {
    let ruling @ Ruling { decision, known, .. } = decided.ruling();
    let is_current = |revision| !decision.is_bound_to_context() || revision == known.context_revision;
    if decision.verdict != Verdict::RequireApproval || origin.approved_at.is_some_and(is_current) {
        return Ok(None);
    }
    if !decided.is_enforced() {
        return decided.object(Refusal::of(decision)).map(|()| None);
    }
    Box::pin(approved(ruling, origin)).await.map(Some)
}

/// `None` if another call was quicker.
pub(super) async fn spend(
    Ruling { call, known, .. }: &Ruling<'_>,
    ticket: &str,
    origin: &mut Origin,
) -> Result<Option<Reservation>, Box<Refusal>> {
    let (Exchange { guard, config, .. }, question) = (call.exchange, &call.question);
    let (approvals, ticket) = (Arc::clone(&guard.0.approvals), ticket.to_owned());
    let take = async move {
        let is_spent = approvals.spend(&ticket).await?;
        Ok(is_spent.then_some(move || {
            let (approvals, ticket) = (Arc::clone(&approvals), ticket.clone());
            async move { approvals.restore(&ticket).await.map(drop) }
        }))
    };
    let approval = guard.0.reservations.reserve(take).await?;
    if approval.is_some() {
        // The labels that this very call adds are no news to the approver.
        let mut own_labels = config.policy().context.labels_added_by(question.kind, question.target());
        let adds_one = own_labels.any(|label| !known.facts.labels.contains(label));
        origin.approved_at = Some(known.context_revision + i64::from(adds_one));
    }
    Ok(approval)
}

async fn approved(ruling: &Ruling<'_>, origin: &Origin) -> Result<String, Box<Refusal>> {
    let (call, guard) = (ruling.call, &ruling.call.exchange.guard);
    if origin.legs == 0 && call.message.param("inputResponses").is_some() {
        return Err(Refusal::new(Code::Denied, "The server has asked for no input. Call without `inputResponses`."));
    }
    guard.0.reservations.refunded().await;
    let fingerprint = fingerprint(ruling);
    let (row, is_new) = match timely(guard.approvals().standing(&fingerprint)).await? {
        Some(row) => (row, false),
        None => open(ruling, fingerprint).await?,
    };
    let ticket = &row.ticket;
    let mut refusal = Refusal::of(&ruling.decision).with_ticket(ticket);
    refusal.opened_ticket = is_new;
    match guard.approvals().state_of(&row) {
        TicketState::Approved => return Ok(row.ticket),
        TicketState::Rejected => {
            let why = row.note.as_ref().map_or(".".into(), |note| format!(": {note}"));
            refusal.code = Code::ApprovalRejected;
            refusal.text = format!("A person rejected this call to {}{why}\nDo not repeat it.", call.question.name);
        }
        _ => {
            let next = "It has not run. Tell the user, and repeat exactly the same call once it has been approved.";
            refusal.text = format!("{}\nIt is held under ticket {ticket}. {next}", refusal.text);
        }
    }
    Err(refusal)
}

/// Key order, spacing, the id and `_meta` don't matter. Every digit does.
fn fingerprint(Ruling { call, decision, known, .. }: &Ruling<'_>) -> String {
    let arguments = call.question.arguments.map_or_else(|| "{}".into(), Json::canonical);
    let revision = if decision.is_bound_to_context() { known.context_revision } else { -1 };
    let (caller, server, tool) = (call.exchange.caller.id(), call.question.server, call.question.name);
    let parts = [
        b"approval 1",
        &caller.0[..],
        server.as_bytes(),
        tool.as_bytes(),
        arguments.as_bytes(),
        &revision.to_be_bytes(),
    ];
    call.exchange.store().key.fingerprint(&parts)
}

async fn open(ruling: &Ruling<'_>, fingerprint: String) -> Result<(Row, bool), Box<Refusal>> {
    let Ruling { call, decision, .. } = ruling;
    let Exchange { guard, config, caller, .. } = call.exchange;
    let (settings, approvals) = (config.settings(), guard.approvals());
    let arguments = stored_arguments(call, Some(ruling), usize::MAX);
    let row = Row {
        fingerprint,
        caller: caller.id().to_string(),
        agent: caller.agent().map(Into::into),
        subject: caller.subject().map(Into::into),
        server: call.question.server.into(),
        tool: config.redactor().storable(call.question.name, LONGEST_NAME).into(),
        arguments: arguments.map_or_else(|| "{}".into(), |stored| stored.json.get().into()),
        reason: config.redactor().storable(&decision.to_string(), 4000).into(),
        rule: decision.rule.clone(),
        ttl_us: clock::seconds(decision.approval_ttl_seconds.unwrap_or(settings.approval.ttl_seconds)),
        ..Row::default()
    };
    let most = settings.limits.max_open_tickets;
    match timely(approvals.open(row, most)).await? {
        Opened::New(row) => {
            guard.announce(Notice::Held(approvals.to_ticket(row.clone())?.into()));
            Ok((row, true))
        }
        Opened::Already(row) => Ok((row, false)),
        Opened::TooMany => Err(Refusal::new(
            Code::RateLimited,
            format!("This caller has {most} calls awaiting approval. Wait for an answer to those."),
        )),
    }
}
