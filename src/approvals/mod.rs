//! Tickets for calls that await a person. An approval runs one call once, and a rejection is final for that call.

mod rejections;
mod spending;
mod terms;
mod ticket;

use std::sync::Arc;

use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect};
use serde_json::json;

use self::rejections::Rejections;
pub(crate) use self::spending::{Approval, Standing};
pub(crate) use self::terms::Need;
pub use self::ticket::{Ticket, TicketState};
use crate::audit::{About, NewEvent, Trail};
use crate::clock::{MINUTE, Micros};
use crate::error::{Error, Result};
use crate::key;
pub(crate) use crate::store::entities::approvals::Model as Row;
use crate::store::entities::approvals::{Column, Entity};
use crate::store::{self, Cached, Contents, Sealed, Store, Topic};

const FORGOTTEN_AT_ONCE: u64 = 200;

pub(crate) enum Opened {
    New(Box<Ticket>),
    /// Another thread or process was quicker.
    Already,
    TooMany,
}

pub(crate) struct Approvals {
    store: Arc<Store>,
    trail: Arc<Trail>,
    rejections: Cached<Rejections>,
}

impl Approvals {
    pub(crate) fn new(store: Arc<Store>, trail: Arc<Trail>) -> Self {
        Self { store, trail, rejections: Cached::new(Topic::Approvals) }
    }

    /// Gives a held call a ticket. `shown` has what the approver reads.
    pub(crate) async fn open(&self, need: &Need, shown: Row, most_per_caller: u64) -> Result<Opened> {
        let mut change = self.store.begin(Topic::Approvals).await?;
        if !matches!(self.standing_in(&change.transaction, need).await?, Standing::Unasked) {
            return Ok(Opened::Already);
        }
        if self.unanswered().filter(Column::Caller.eq(&shown.caller)).count(&change.transaction).await?
            >= most_per_caller
        {
            return Ok(Opened::TooMany);
        }
        let now = self.store.clock.now();
        let mut row = Row {
            ticket: hex::encode(key::random::<5>()),
            state: TicketState::Pending.to_string(),
            fingerprint: need.fingerprint.clone(),
            token_id: need.token_id.clone(),
            rule: need.rule.clone(),
            terms: Some(serde_json::to_string(&need.terms)?),
            created_at: now,
            expires_at: now + shown.ttl_us,
            ..shown
        };
        change.put(&mut row).await?;
        self.trail.commit(change, Vec::new()).await?;
        Ok(Opened::New(row.into_ticket(now)?.into()))
    }

    /// Approves or rejects. Until the call has run, an approval can still be turned into a rejection.
    pub(crate) async fn answer(
        &self,
        ticket: &str,
        answer: TicketState,
        by: &str,
        note: Option<&str>,
    ) -> Result<Ticket> {
        let mut change = self.store.begin(Topic::Approvals).await?;
        let (mut row, now) =
            (self.find(&change.transaction, ticket).await?.ok_or_else(not_found)?, self.store.clock.now());
        let state = row.state_at(now);
        if state != TicketState::Pending && (state, answer) != (TicketState::Approved, TicketState::Rejected) {
            let by = row.decided_by.map(|by| format!(", and was answered by {by}")).unwrap_or_default();
            return Err(Error::Conflict(format!("ticket {} is {state}{by}", row.ticket)));
        }
        (row.state, row.expires_at) = (answer.to_string(), now + row.ttl_us);
        (row.decided_by, row.note) = (Some(by.into()), note.map(Into::into));
        change.put(&mut row).await?;
        let detail = json!({ "agent": row.agent, "subject": row.subject, "server": row.server, "tool": row.tool, "reason": note });
        self.trail
            .commit(change, vec![NewEvent::new(answer.into(), About::Ticket(&row.ticket), detail).by(by)])
            .await?;
        row.into_ticket(now)
    }

    /// Oldest first.
    pub(crate) async fn pending(&self) -> Result<Vec<Ticket>> {
        let rows = self.unanswered().order_by_asc(Column::CreatedAt).all(&self.store.read()).await?;
        let sealed = rows.into_iter().filter(|row| row.is_sealed_by(&self.store.key));
        sealed.map(|row| row.into_ticket(self.store.clock.now())).collect()
    }

    #[cfg(feature = "console")]
    pub(crate) async fn count_pending(&self) -> Result<u64> {
        Ok(self.unanswered().count(&self.store.read()).await?)
    }

    pub(crate) async fn get(&self, ticket: &str) -> Result<Ticket> {
        self.row(ticket).await?.ok_or_else(not_found)?.into_ticket(self.store.clock.now())
    }

    pub(crate) async fn row(&self, ticket: &str) -> Result<Option<Row>> {
        self.find(&self.store.read(), ticket).await
    }

    pub(crate) async fn is_answered(&self, ticket: &str) -> Result<bool> {
        let state = Entity::find_by_id(ticket).select_only().column(Column::State).into_tuple::<String>();
        Ok(state.one(&self.store.read()).await?.as_deref() != Some(TicketState::Pending.into()))
    }

    pub(crate) async fn forget_lapsed_before(&self, time: Micros) -> Result<()> {
        let lapsed = || Entity::find().filter(Column::ExpiresAt.lt(time));
        loop {
            let ids = lapsed().select_only().column(Column::Ticket).limit(FORGOTTEN_AT_ONCE);
            let ids: Vec<String> = ids.into_tuple().all(&self.store.read()).await?;
            if ids.is_empty() {
                return Ok(());
            }
            let mut change = self.store.begin(Topic::Approvals).await?;
            for ids in ids.chunks(Row::PER_PAGE) {
                let rows = lapsed().filter(Column::Ticket.is_in(ids)).all(&change.transaction).await?;
                change.remove(rows).await?;
            }
            self.trail.commit(change, Vec::new()).await?;
        }
    }

    fn unanswered(&self) -> sea_orm::Select<Entity> {
        let (now, pending) = (self.store.clock.now(), Column::State.eq(TicketState::Pending.to_string()));
        Entity::find().filter(pending).filter(Column::ExpiresAt.gt(now)).filter(Column::CreatedAt.lte(now + MINUTE))
    }

    /// A ticket that was forged or changed without the key is none.
    async fn find(&self, database: &impl ConnectionTrait, ticket: &str) -> Result<Option<Row>> {
        let id = store::fitted(ticket.trim(), store::LONGEST_NAME).to_ascii_lowercase();
        Ok(Entity::find_by_id(id).one(database).await?.filter(|row| row.is_sealed_by(&self.store.key)))
    }
}

fn not_found() -> Error {
    Error::NotFound("there is no such ticket; `pending` lists the open ones".into())
}
