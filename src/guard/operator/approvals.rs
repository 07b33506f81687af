use super::LONGEST_NOTE;
use crate::approvals::{Ticket, TicketState};
use crate::error::Result;
use crate::guard::Guard;

/// # Approvals
impl Guard {
    /// The first page of the calls that await an answer: 16 MiB, which is thousands of ordinary tickets.
    ///
    /// The oldest come first, except that those with more than 64 KiB of arguments follow all others.
    pub async fn pending(&self) -> Result<Vec<Ticket>> {
        self.approvals().page(TicketState::Pending, None).await
    }

    /// The page that follows this ticket. After the last ticket it is empty.
    pub async fn pending_after(&self, ticket: &str) -> Result<Vec<Ticket>> {
        self.approvals().page(TicketState::Pending, Some(ticket)).await
    }

    /// The first page of the approved calls that have not run yet. [`Self::reject`] withdraws one.
    pub async fn unused_approvals(&self) -> Result<Vec<Ticket>> {
        self.approvals().page(TicketState::Approved, None).await
    }

    /// An open ticket with its arguments as they were sent, secrets and all. This is recorded.
    pub async fn reveal(&self, ticket: &str, by: &str) -> Result<Ticket> {
        self.approvals().reveal(ticket, &self.operator_name(by)?).await
    }

    #[cfg(feature = "cli")]
    pub(crate) async fn pending_ids(&self) -> Result<Vec<String>> {
        self.approvals().pending_ids().await
    }

    #[cfg(feature = "console")]
    pub(crate) async fn count_pending(&self) -> Result<u64> {
        self.approvals().count_pending().await
    }

    /// One ticket, in any state. Tickets are forgotten a few days after they lapse.
    pub async fn ticket(&self, ticket: &str) -> Result<Ticket> {
        self.approvals().get(ticket).await
    }

    /// Lets the held call run once, when it comes again or at once if it is waiting.
    pub async fn approve(&self, ticket: &str, by: &str, reason: Option<&str>) -> Result<Ticket> {
        self.answer(ticket, (None, TicketState::Approved), by, reason).await
    }

    /// Refuses the held call, and has the agent told the reason. It also withdraws an approval that is not yet used.
    pub async fn reject(&self, ticket: &str, by: &str, reason: Option<&str>) -> Result<Ticket> {
        self.answer(ticket, (None, TicketState::Rejected), by, reason).await
    }

    /// `answer` is the state that the person saw, if that is known, and the one that they want.
    pub(crate) async fn answer(
        &self,
        ticket: &str,
        answer: (Option<TicketState>, TicketState),
        by: &str,
        reason: Option<&str>,
    ) -> Result<Ticket> {
        let note = reason.and_then(|reason| self.operator_text(reason, LONGEST_NOTE));
        self.approvals().answer(ticket, answer, &self.operator_name(by)?, note.as_deref()).await
    }
}
