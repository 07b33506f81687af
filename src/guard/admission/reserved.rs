//! The second step: the quota, approval and continuation that a call takes.

use super::continuation::Continuation;
use super::decided::{Decided, Ruling};
use super::ticket;
use crate::guard::refusal::Refusal;
use crate::limits::Charge;
use crate::ownership::Origin;
use crate::policy::{Question, TargetKind, Verdict};
use crate::reservation::Reservation;

/// A call that has all that it needs. Dropping it gives that back.
pub(super) struct Reserved<'a> {
    decided: Decided<'a>,
    origin: Origin,
    ticket: Option<String>,
    taken: Taken,
}

pub(super) struct Taken([Option<Reservation>; 3]);

impl<'a> Decided<'a> {
    pub(super) async fn reserve(mut self) -> Result<Reserved<'a>, Box<Refusal>> {
        let ruling = self.ruling();
        let continuation = Continuation::of(ruling.call).await?;
        let mut origin = continuation.as_ref().map(Continuation::next_leg).unwrap_or_default();
        let earlier_leg = origin.call;
        let take = async {
            let (quota, approval, ticket) = loop {
                let approved = ticket::find(&mut self, &origin).await?;
                let quota = charge(&mut self, &origin).await?;
                let Some(approved) = approved else { break (quota, None, None) };
                // Another call may have spent the approval meanwhile. This one is then held anew.
                if let Some(approval) = Box::pin(ticket::spend(ruling, &approved, &mut origin)).await? {
                    break (quota, Some(approval), Some(approved));
                }
            };
            let leg = match &continuation {
                Some(continuation) => Some(Box::pin(continuation.spend(ruling.call)).await?),
                None => None,
            };
            Ok::<_, Box<Refusal>>((Taken([quota, approval, leg]), ticket))
        };
        let (taken, ticket) = take.await.map_err(|refusal| refusal.continuing(earlier_leg))?;
        Ok(Reserved { decided: self, origin, ticket, taken })
    }
}

impl<'a> Reserved<'a> {
    pub(super) fn decided(&self) -> &Decided<'a> {
        &self.decided
    }

    /// What the call's earlier legs were granted.
    pub(super) fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The ticket that it runs on.
    pub(super) fn ticket(&self) -> Option<&str> {
        self.ticket.as_deref()
    }

    pub(super) fn into_parts(self) -> (Origin, Taken) {
        (self.origin, self.taken)
    }
}

impl Taken {
    pub(super) fn keep(self) {
        self.0.into_iter().flatten().for_each(Reservation::keep);
    }
}

async fn charge(decided: &mut Decided<'_>, origin: &Origin) -> Result<Option<Reservation>, Box<Refusal>> {
    let Ruling { call, known, decision, .. } = decided.ruling();
    let (exchange, question) = (call.exchange, &call.question);
    let is_counted = question.kind == TargetKind::Tool && origin.legs == 0 && decision.verdict != Verdict::Deny;
    let Some((limit, name)) = exchange.config.policy().limit_on(question, &known.facts).filter(|_| is_counted) else {
        return Ok(None);
    };
    let counted_as = Question { name, ..*question }.target();
    let charge = Charge::new(exchange.caller.id(), counted_as, limit, exchange.store().clock.now());
    match exchange.guard.0.limiter.take(charge).await? {
        Ok(quota) => Ok(Some(quota)),
        Err(wait) => decided.object(Refusal::over_limit(question.name, limit, wait)).map(|()| None),
    }
}
