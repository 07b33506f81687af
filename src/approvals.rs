//! Tickets for calls that await a person. An approval runs one call once.

use std::sync::Arc;

use jiff::Timestamp;
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect};
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::audit::{About, NewEvent, Trail};
use crate::clock::{self, DAY, Micros};
use crate::error::{Error, Result};
use crate::key;
pub(crate) use crate::store::entities::approvals::Model as Row;
use crate::store::entities::approvals::{Column, Entity};
use crate::store::{self, Store, Topic};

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
    /// The id of the caller's context.
    pub context: String,
    /// The upstream, or the in-process server's name.
    pub server: String,
    /// The tool that would run.
    pub tool: String,
    /// Redacted, and never cut short.
    pub arguments: Box<RawValue>,
    /// Why it was held.
    pub reason: String,
    /// The rule or context rule that held it.
    pub rule: Option<String>,
    /// When it was held.
    pub created_at: Timestamp,
    /// When the ticket, or the answer to it, lapses.
    pub expires_at: Timestamp,
    /// Who approved or rejected it.
    pub decided_by: Option<String>,
    /// The reason that they gave.
    pub note: Option<String>,
}

/// Where a ticket stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum TicketState {
    /// It awaits an answer.
    Pending,
    /// The call will run when it comes again.
    Approved,
    /// The call gets the reason when it comes again.
    Rejected,
    /// The approved call has run.
    Used,
    /// It lapsed before it was answered or used.
    Expired,
}

pub(crate) enum Opened {
    New(Row),
    /// Another thread or process was quicker.
    Already(Row),
    TooMany,
}

pub(crate) struct Approvals {
    store: Arc<Store>,
    trail: Arc<Trail>,
}

impl Approvals {
    pub(crate) fn new(store: Arc<Store>, trail: Arc<Trail>) -> Self {
        Self { store, trail }
    }

    /// The ticket that stands for the call with this fingerprint.
    pub(crate) async fn standing(&self, fingerprint: &str) -> Result<Option<Row>> {
        self.find_standing(&self.store.read(), fingerprint).await
    }

    /// Gives the held call in `row` a ticket.
    pub(crate) async fn open(&self, mut row: Row, most_per_caller: u64) -> Result<Opened> {
        let change = self.store.begin(Topic::Approvals).await?;
        if let Some(standing) = self.find_standing(&change.transaction, &row.fingerprint).await? {
            return Ok(Opened::Already(standing));
        }
        if self.in_state(TicketState::Pending).filter(Column::Caller.eq(&row.caller)).count(&change.transaction).await?
            >= most_per_caller
        {
            return Ok(Opened::TooMany);
        }
        row.ticket = hex::encode(key::random::<5>());
        row.state = TicketState::Pending.to_string();
        row.created_at = self.store.clock.now();
        row.expires_at = row.created_at + row.ttl_us;
        store::insert::<Entity>(&change.transaction, vec![row.clone()], None).await?;
        self.trail.commit(change, Vec::new()).await?;
        Ok(Opened::New(row))
    }

    /// Spends an approval. Of all who race for it, one gets `true`.
    pub(crate) async fn spend(&self, ticket: &str) -> Result<bool> {
        self.advance(ticket, TicketState::Approved, TicketState::Used).await
    }

    /// Gives back an approval whose call was then refused.
    pub(crate) async fn restore(&self, ticket: &str) -> Result<bool> {
        self.advance(ticket, TicketState::Used, TicketState::Approved).await
    }

    /// Approves or rejects. Until the call has run, an approval can still be turned into a rejection.
    pub(crate) async fn answer(
        &self,
        ticket: &str,
        answer: TicketState,
        by: &str,
        note: Option<&str>,
    ) -> Result<Ticket> {
        let change = self.store.begin(Topic::Approvals).await?;
        let mut row = find(&change.transaction, ticket).await?;
        let (state, now) = (self.state_of(&row), self.store.clock.now());
        let is_open =
            state == TicketState::Pending || (state, answer) == (TicketState::Approved, TicketState::Rejected);
        let update = Entity::update_many()
            .col_expr(Column::State, Expr::value(answer.to_string()))
            .col_expr(Column::ExpiresAt, Expr::value(now + row.ttl_us))
            .col_expr(Column::DecidedBy, Expr::value(by))
            .col_expr(Column::Note, Expr::value(note))
            .filter(Column::Ticket.eq(&row.ticket))
            .filter(Column::State.eq(&row.state));
        if !is_open || update.exec(&change.transaction).await?.rows_affected == 0 {
            let state = if is_open { TicketState::Used } else { state };
            let by = row.decided_by.map(|by| format!(", and was answered by {by}")).unwrap_or_default();
            return Err(Error::Conflict(format!("ticket {} is {state}{by}", row.ticket)));
        }
        let detail = json!({ "agent": row.agent, "subject": row.subject, "server": row.server, "tool": row.tool, "reason": note });
        let event = NewEvent::new(answer.into(), About::Ticket(&row.ticket), detail).by(by);
        row = find(&change.transaction, ticket).await?;
        self.trail.commit(change, vec![event]).await?;
        self.to_ticket(row)
    }

    /// Oldest first.
    pub(crate) async fn pending(&self) -> Result<Vec<Ticket>> {
        let rows = self.in_state(TicketState::Pending).order_by_asc(Column::CreatedAt).all(&self.store.read()).await?;
        rows.into_iter().map(|row| self.to_ticket(row)).collect()
    }

    #[cfg(feature = "console")]
    pub(crate) async fn count_pending(&self) -> Result<u64> {
        Ok(self.in_state(TicketState::Pending).count(&self.store.read()).await?)
    }

    pub(crate) async fn get(&self, ticket: &str) -> Result<Ticket> {
        self.to_ticket(find(&self.store.read(), ticket).await?)
    }

    pub(crate) async fn is_answered(&self, ticket: &str) -> Result<bool> {
        let state = Entity::find_by_id(ticket).select_only().column(Column::State).into_tuple::<String>();
        Ok(state.one(&self.store.read()).await?.as_deref() != Some(TicketState::Pending.into()))
    }

    /// Tickets are kept for a day after they lapse, so that a late answer is told what happened.
    pub(crate) async fn forget_expired(&self, now: Micros) -> Result<()> {
        Entity::delete_many().filter(Column::ExpiresAt.lt(now - DAY)).exec(&self.store.fast()).await?;
        Ok(())
    }

    pub(crate) fn state_of(&self, row: &Row) -> TicketState {
        match row.state.parse() {
            Ok(state @ (TicketState::Used | TicketState::Rejected)) => state,
            Ok(state) if row.expires_at > self.store.clock.now() => state,
            _ => TicketState::Expired,
        }
    }

    pub(crate) fn to_ticket(&self, row: Row) -> Result<Ticket> {
        Ok(Ticket {
            state: self.state_of(&row),
            ticket: row.ticket,
            agent: row.agent,
            subject: row.subject,
            context: row.caller,
            server: row.server,
            tool: row.tool,
            arguments: RawValue::from_string(row.arguments)?,
            reason: row.reason,
            rule: row.rule,
            created_at: clock::timestamp(row.created_at),
            expires_at: clock::timestamp(row.expires_at),
            decided_by: row.decided_by,
            note: row.note,
        })
    }

    /// An approval that was given back may stand beside a newer ticket. The older one counts.
    async fn find_standing(&self, database: &impl ConnectionTrait, fingerprint: &str) -> Result<Option<Row>> {
        let live = Entity::find().filter(Column::ExpiresAt.gt(self.store.clock.now()));
        let unused =
            live.filter(Column::Fingerprint.eq(fingerprint)).filter(Column::State.ne(TicketState::Used.to_string()));
        Ok(unused.order_by_asc(Column::CreatedAt).one(database).await?)
    }

    fn in_state(&self, state: TicketState) -> sea_orm::Select<Entity> {
        Entity::find().filter(Column::State.eq(state.to_string())).filter(Column::ExpiresAt.gt(self.store.clock.now()))
    }

    async fn advance(&self, ticket: &str, from: TicketState, to: TicketState) -> Result<bool> {
        let update = Entity::update_many()
            .col_expr(Column::State, Expr::value(to.to_string()))
            .filter(Column::Ticket.eq(ticket))
            .filter(Column::State.eq(from.to_string()))
            .filter(Column::ExpiresAt.gt(self.store.clock.now()));
        Ok(update.exec(&self.store.synced()).await?.rows_affected == 1)
    }
}

async fn find(database: &impl ConnectionTrait, ticket: &str) -> Result<Row> {
    let id = store::fitted(ticket.trim(), store::LONGEST_NAME).to_ascii_lowercase();
    let found = Entity::find_by_id(id).one(database).await?;
    found.ok_or_else(|| Error::NotFound("there is no such ticket; `pending` lists the open ones".into()))
}
