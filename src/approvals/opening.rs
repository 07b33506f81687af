//! Giving held calls their tickets, many in one commit.

use std::collections::HashMap;
use std::sync::Arc;

use sea_orm::{ColumnTrait, QueryFilter, QuerySelect};

use super::{Approvals, Need, Row, Standing, Ticket, TicketState};
use crate::clock::Micros;
use crate::error::Result;
use crate::key;
use crate::store::Topic;
use crate::store::entities::approvals::Column;

pub(crate) enum Opened {
    New(Box<Ticket>),
    /// Another thread or process was quicker.
    Already,
    TooMany,
}

pub(super) struct Opening {
    need: Need,
    shown: Row,
    most_per_caller: u64,
}

impl Approvals {
    /// Gives a held call a ticket. `shown` has what the approver reads.
    pub(crate) async fn open(&self, need: &Need, shown: Row, most_per_caller: u64) -> Result<Opened> {
        let bytes = need.bytes.max(shown.arguments.len());
        self.openings.submit(Opening { need: need.clone(), shown, most_per_caller }, bytes).await
    }

    pub(super) async fn open_all(self: Arc<Self>, openings: Vec<Opening>) -> Result<Vec<Opened>> {
        let change = self.store.begin(Topic::Approvals).await?;
        let now = self.store.clock.now();
        let mut tickets = self.live(&change.transaction, Vec::from_iter(openings.iter().map(|it| &it.need))).await?;
        let callers = Column::Caller.is_in(openings.iter().map(|opening| &opening.shown.caller));
        let counts = self.unanswered().filter(callers).select_only().column(Column::Caller);
        let counts = counts.column_as(Column::Ticket.count(), "open").group_by(Column::Caller);
        let mut counts = HashMap::<String, i64>::from_iter(counts.into_tuple().all(&change.transaction).await?);

        let (first_new, mut outcomes) = (tickets.len(), Vec::new());
        for opening in openings {
            let count = counts.entry(opening.shown.caller.clone()).or_default();
            outcomes.push(if !matches!(Standing::among(&tickets, &opening.need, now), Standing::Unasked) {
                Opened::Already
            } else if count.unsigned_abs() >= opening.most_per_caller {
                Opened::TooMany
            } else {
                *count += 1;
                let row = opening.into_row(now)?;
                tickets.push(row.clone());
                Opened::New(row.into_ticket(now)?.into())
            });
        }
        self.save(change, tickets.split_off(first_new)).await.map(|()| outcomes)
    }
}

impl Opening {
    fn into_row(self, now: Micros) -> Result<Row> {
        let Self { need, shown, .. } = self;
        Ok(Row {
            ticket: hex::encode(key::random::<5>()),
            state: TicketState::Pending.to_string(),
            fingerprint: need.fingerprint,
            token_id: need.token_id,
            rule: need.rule,
            terms: Some(serde_json::to_string(&need.terms)?),
            created_at: now,
            expires_at: now + shown.ttl_us,
            ..shown
        })
    }
}
