//! Keeping a held call open until a person has answered its ticket.

use std::time::Duration;

use http::request::Parts;
use tokio::time::Instant;

use crate::guard::claim::Claim;
use crate::guard::exchange::Exchange;
use crate::guard::refusal::Refusal;
use crate::guard::request::Expiry;
use crate::identity::Departure;
use crate::policy::Code;
use crate::store::timely;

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

    /// `true` means that the refusal was a hold, its ticket has been answered, and its caller is still there.
    pub(super) async fn for_answer(
        &mut self,
        refusal: &Refusal,
        Exchange { guard, config, caller, .. }: &Exchange,
        claim: &Claim,
        head: &Parts,
    ) -> bool {
        let patience = Duration::from_secs(config.settings().approval.wait_seconds.into());
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + patience);
        let is_held = refusal.code == Code::PendingApproval && Instant::now() < deadline;
        let Some(ticket) = refusal.ticket.as_deref().filter(|_| is_held) else { return false };
        self.ticket = Some(ticket.into());
        let answered = async {
            let mut changes = guard.store().revisions.approvals_changed.subscribe();
            while !timely(guard.approvals().is_answered(ticket)).await.unwrap_or(false) {
                let _ = changes.changed().await;
            }
            guard.still_admits(caller, Expiry::Counts).await
        };
        let client = head.extensions.get::<Departure>().cloned().unwrap_or_default();
        tokio::select! {
            biased;
            () = client.0.cancelled() => false,
            _ = claim.call.cancelled.wait() => false,
            is_valid = answered => is_valid,
            () = tokio::time::sleep_until(deadline) => false,
        }
    }
}
