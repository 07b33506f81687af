use super::LONGEST_NOTE;
use crate::approvals::{Ticket, TicketState};
use crate::error::Result;
use crate::guard::Guard;

/// # Approvals
impl Guard {
    /// The calls that await an answer, oldest first.
    pub async fn pending(&self) -> Result<Vec<Ticket>> {
        self.approvals().pending().await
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
        self.answer(ticket, TicketState::Approved, by, reason).await
    }

    /// Refuses the held call, and has the agent told the reason. It also withdraws an approval that is not yet used.
    pub async fn reject(&self, ticket: &str, by: &str, reason: Option<&str>) -> Result<Ticket> {
        self.answer(ticket, TicketState::Rejected, by, reason).await
    }

    async fn answer(&self, ticket: &str, answer: TicketState, by: &str, reason: Option<&str>) -> Result<Ticket> {
        let note = reason.and_then(|reason| self.operator_text(reason, LONGEST_NOTE));
        self.approvals().answer(ticket, answer, &self.operator_name(by)?, note.as_deref()).await
    }
}
