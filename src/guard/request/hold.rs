//! Calls that need a person's approval.

use std::time::Duration;

use tokio::time::Instant;

use super::admit::Attempt;
use crate::approvals::{Opened, Row, TicketState};
use crate::clock;
use crate::guard::exchange::Exchange;
use crate::guard::refusal::Refusal;
use crate::identity::Departure;
use crate::mcp::json::Json;
use crate::notify::Notice;
use crate::policy::{Code, Verdict};
use crate::settings::Mode;
use crate::store::timely;

impl Attempt<'_> {
    /// The approved ticket that the call may run on, or `None` if it needs none.
    pub(super) async fn approval(&mut self) -> Result<Option<String>, Box<Refusal>> {
        let is_current = |revision| !self.decision.is_bound_to_context() || revision == self.context_revision;
        if self.decision.verdict != Verdict::RequireApproval || self.origin.approved_at.is_some_and(is_current) {
            return Ok(None);
        }
        if self.exchange.config.settings().mode == Mode::Shadow {
            return self.object(Refusal::of(&self.decision)).map(|()| None);
        }
        Box::pin(self.find_approval()).await.map(Some)
    }

    /// Whether the call may go on: it needed no approval, or has now spent it.
    pub(super) async fn spend(&mut self, approved: Option<String>) -> Result<bool, Box<Refusal>> {
        let Some(ticket) = approved else { return Ok(true) };
        if timely(self.exchange.guard.approvals().spend(&ticket)).await? {
            self.spent_ticket = Some(ticket);
            // The labels that this very call adds are no news to the approver.
            let mut own_labels =
                self.exchange.config.policy().context.labels_added_by(self.question.kind, self.question.target());
            self.origin.approved_at =
                Some(self.context_revision + i64::from(own_labels.any(|label| !self.facts.labels.contains(label))));
        }
        Ok(self.spent_ticket.is_some())
    }

    async fn find_approval(&mut self) -> Result<String, Box<Refusal>> {
        let (approvals, name) = (self.exchange.guard.approvals(), self.question.name);
        if self.origin.legs == 0 && self.message.param("inputResponses").is_some() {
            return Err(Refusal::new(
                Code::Denied,
                "The server has asked for no input. Call without `inputResponses`.",
            ));
        }
        let fingerprint = self.fingerprint();
        let row = match timely(approvals.standing(&fingerprint)).await? {
            Some(row) => row,
            None => self.open_ticket(fingerprint).await?,
        };
        let ticket = &row.ticket;
        let mut refusal = Refusal::of(&self.decision).with_ticket(ticket);
        match approvals.state_of(&row) {
            TicketState::Approved => return Ok(row.ticket),
            TicketState::Rejected => {
                let why = row.note.as_ref().map_or(".".into(), |note| format!(": {note}"));
                refusal.code = Code::ApprovalRejected;
                refusal.text = format!("A person rejected this call to {name}{why}\nDo not repeat it.");
            }
            _ => {
                let next = "It has not run. Tell the user, and repeat exactly the same call once it has been approved.";
                refusal.text = format!("{}\nIt is held under ticket {ticket}. {next}", refusal.text);
            }
        }
        Err(refusal)
    }

    /// Key order, spacing, the id and `_meta` don't matter. Every digit does.
    fn fingerprint(&self) -> String {
        let arguments = self.question.arguments.map_or_else(|| "{}".into(), Json::canonical);
        let revision = if self.decision.is_bound_to_context() { self.context_revision } else { -1 };
        let (caller, server, tool) = (self.exchange.caller.id(), self.question.server, self.question.name);
        let parts = [
            b"approval 1",
            &caller.0[..],
            server.as_bytes(),
            tool.as_bytes(),
            arguments.as_bytes(),
            &revision.to_be_bytes(),
        ];
        self.exchange.store().key.fingerprint(&parts)
    }

    async fn open_ticket(&mut self, fingerprint: String) -> Result<Row, Box<Refusal>> {
        let Exchange { guard, config, caller, .. } = self.exchange;
        let (settings, approvals) = (config.settings(), guard.approvals());
        let row = Row {
            fingerprint,
            caller: caller.id().to_string(),
            agent: caller.agent().map(Into::into),
            subject: caller.subject().map(Into::into),
            server: self.question.server.into(),
            tool: self.stored_name().into(),
            arguments: self.stored_arguments(usize::MAX).map_or_else(|| "{}".into(), |stored| stored.json.get().into()),
            reason: config.redactor().storable(&self.decision.to_string(), 4000).into(),
            rule: self.decision.rule.clone(),
            ttl_us: clock::seconds(self.decision.approval_ttl_seconds.unwrap_or(settings.approval.ttl_seconds)),
            ..Row::default()
        };
        match timely(approvals.open(row, settings.limits.max_open_tickets)).await? {
            Opened::New(row) => {
                self.opened_a_ticket = true;
                guard.announce(Notice::Held(approvals.to_ticket(row.clone())?.into()));
                Ok(row)
            }
            Opened::Already(row) => Ok(row),
            Opened::TooMany => {
                let most = settings.limits.max_open_tickets;
                Err(Refusal::new(
                    Code::RateLimited,
                    format!("This caller has {most} calls awaiting approval. Wait for an answer to those."),
                ))
            }
        }
    }
}

impl Exchange {
    pub(super) fn patience(&self) -> Duration {
        Duration::from_secs(self.config.settings().approval.wait_seconds.into())
    }

    /// Keeps a held call open. `true` means that its ticket has been answered and its caller is still there.
    pub(super) async fn await_answer(&self, refusal: &Refusal, deadline: Instant, client: Option<&Departure>) -> bool {
        let is_held = refusal.code == Code::PendingApproval && Instant::now() < deadline;
        let Some(ticket) = refusal.ticket.as_deref().filter(|_| is_held) else { return false };
        let answered = async {
            let mut changes = self.store().revisions.approvals_changed.subscribe();
            while !timely(self.guard.approvals().is_answered(ticket)).await.unwrap_or(false) {
                let _ = changes.changed().await;
            }
            self.guard.0.identities.is_still_valid(&self.caller, self.guard.config().credentials()).await
        };
        let client = client.cloned().unwrap_or_default();
        tokio::select! {
            biased;
            () = client.0.cancelled() => false,
            _ = self.call.cancelled.wait() => false,
            is_valid = answered => is_valid,
            () = tokio::time::sleep_until(deadline) => false,
        }
    }
}
