//! A ticket, as operators see it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Offer, Row};
use crate::clock::{self, Micros};
use crate::error::Result;

/// A call that was held. Its text comes from an agent: escape it before showing it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Ticket {
    /// What to approve or reject it by.
    pub ticket: String,
    /// Where it stands.
    pub state: TicketState,
    /// `None` for an unidentified caller.
    pub agent: Option<String>,
    /// The user behind the agent, where there is one.
    pub subject: Option<String>,
    /// The stored token that asked. No other can use the approval.
    pub token_id: Option<String>,
    /// That token's name.
    pub token_name: Option<String>,
    /// The id of the caller's context.
    pub context: String,
    /// The upstream, or the in-process server's name.
    pub server: String,
    /// The tool that would run.
    pub tool: String,
    /// Redacted, and never cut short.
    pub arguments: Box<RawValue>,
    /// Some of `arguments` is masked. [`Guard::reveal`](crate::Guard::reveal) shows it.
    pub is_masked: bool,
    /// The longest that a grant for it may last. With 0 it can only be approved once.
    pub max_grant_seconds: u32,
    /// Its arguments name files or folders.
    pub has_paths: bool,
    /// Globs for the folders that its paths are in, for a grant. There are none for a path whose folder is unclear.
    pub suggested_paths: Vec<String>,
    /// The call that was held stays open until then, at most. After that the agent must repeat it.
    pub waits_until: Option<Timestamp>,
    /// Why it was held.
    pub reason: String,
    /// The rule or context rule that held it.
    pub rule: Option<String>,
    /// Everything that held it. An approval satisfies these and no others.
    pub held_by: Vec<String>,
    /// When it was held.
    pub created_at: Timestamp,
    /// When the ticket, or the answer to it, lapses.
    pub expires_at: Timestamp,
    /// Who approved or rejected it.
    pub decided_by: Option<String>,
    /// The reason that they gave.
    pub note: Option<String>,
}

impl Ticket {
    /// It has paths, and no folder to suggest for them.
    #[cfg(any(feature = "cli", feature = "console"))]
    pub(crate) fn lacks_a_folder(&self) -> bool {
        self.has_paths && self.suggested_paths.is_empty()
    }
}

/// Where a ticket stands.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum TicketState {
    /// It awaits an answer.
    Pending,
    /// The call will run when it comes again.
    Approved,
    /// It was answered with a grant, on which its call runs.
    Granted,
    /// The call gets the reason when it comes again.
    Rejected,
    /// The approved call has run.
    Used,
    /// It lapsed before it was answered or used.
    Expired,
}

impl TicketState {
    /// Whether a person can still stop its call.
    pub(super) fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Approved)
    }
}

impl Row {
    /// A ticket from before there were grants offers none.
    pub(crate) fn offer(&self) -> Offer {
        self.offer.as_ref().and_then(|offer| serde_json::from_str(offer).ok()).unwrap_or_default()
    }

    pub(crate) fn state_at(&self, now: Micros) -> TicketState {
        // One from before the clock was set back would otherwise last that much longer.
        let is_live = self.expires_at > now && !clock::is_ahead(self.expires_at.saturating_sub(self.ttl_us), now);
        match self.state.parse() {
            Ok(state @ (TicketState::Used | TicketState::Rejected | TicketState::Granted)) => state,
            Ok(state) if is_live => state,
            _ => TicketState::Expired,
        }
    }

    pub(crate) fn into_ticket(self, now: Micros) -> Result<Ticket> {
        let Offer { is_masked, max_grant_seconds, has_paths, folders, waits_until, .. } = self.offer();
        Ok(Ticket {
            is_masked,
            max_grant_seconds,
            has_paths,
            suggested_paths: folders,
            waits_until: waits_until.map(clock::timestamp),
            state: self.state_at(now),
            held_by: self.read_terms().map(|terms| terms.describe()).unwrap_or_default(),
            ticket: self.ticket,
            agent: self.agent,
            subject: self.subject,
            token_id: self.token_id,
            token_name: self.token_name,
            context: self.caller,
            server: self.server,
            tool: self.tool,
            arguments: RawValue::from_string(self.arguments)?,
            reason: self.reason,
            rule: self.rule,
            created_at: clock::timestamp(self.created_at),
            expires_at: clock::timestamp(self.expires_at),
            decided_by: self.decided_by,
            note: self.note,
        })
    }
}
