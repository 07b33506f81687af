//! Keeping a held call open until a person has answered its ticket.

use std::time::Duration;

use http::request::Parts;
use tokio::time::{Instant, sleep_until, timeout};

use super::asking::Question;
use crate::guard::claim::Claim;
use crate::guard::exchange::Exchange;
use crate::guard::interim::Interim;
use crate::guard::refusal::Refusal;
use crate::guard::request::Expiry;
use crate::identity::Departure;
use crate::policy::Code;
use crate::store::timely;

/// How long a call stays open while its client shows a form. An answer that comes later still counts.
const PATIENCE_WITH_USER: Duration = Duration::from_secs(600);

/// One call's wait, across all the tickets that it is given.
#[derive(Default)]
pub(super) struct Wait {
    deadline: Option<Instant>,
    ticket: Option<String>,
}

impl Wait {
    /// The ticket whose answer ended the last wait. The call acts on that answer, whatever has changed meanwhile.
    pub(super) fn answered(&self) -> Option<&str> {
        self.ticket.as_deref()
    }

    /// For a call that brings its user's answer to this ticket.
    pub(super) fn resume(&mut self, ticket: String) {
        self.ticket = Some(ticket);
    }

    /// `true` means that the refusal was a hold, its ticket has been answered, and its caller is still there.
    pub(super) async fn for_answer(
        &mut self,
        (refusal, question): (&Refusal, Option<&Question>),
        exchange: &Exchange,
        claim: &Claim,
        head: &Parts,
    ) -> bool {
        let Exchange { guard, config, caller, .. } = exchange;
        let patience = Duration::from_secs(config.settings().approval.wait_seconds.into());
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + patience);
        let asking = question.zip(head.extensions.get::<Interim>());
        let is_held = refusal.code == Code::PendingApproval && (Instant::now() < deadline || asking.is_some());
        let Some(ticket) = refusal.ticket.as_deref().filter(|_| is_held) else { return false };
        self.ticket = Some(ticket.into());
        let is_answered = async || timely(guard.approvals().is_answered(ticket)).await.unwrap_or(false);
        let answered = async {
            let mut changes = guard.store().revisions.approvals_changed.subscribe();
            while !is_answered().await {
                let _ = changes.changed().await;
            }
        };
        let overdue = async {
            if let Some((question, interim)) = asking {
                interim.send(question.request(), exchange.id.as_deref());
                let _ = timeout(PATIENCE_WITH_USER, question.closed(exchange)).await;
            }
            sleep_until(deadline).await;
        };
        let client = head.extensions.get::<Departure>().cloned().unwrap_or_default();
        let is_answered = tokio::select! {
            biased;
            () = client.0.cancelled() => false,
            _ = claim.call.cancelled.wait() => false,
            () = answered => true,
            () = overdue => asking.is_some() && is_answered().await,
        };
        if let Some((question, interim)) = asking.filter(|_| is_answered)
            && question.is_open(exchange).await
        {
            interim.send(question.withdrawal(), exchange.id.as_deref());
        }
        is_answered && guard.still_admits(caller, Expiry::Counts).await
    }
}
