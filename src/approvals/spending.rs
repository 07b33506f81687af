//! Spending approvals, and giving back those whose calls did not run.

use std::collections::HashMap;
use std::sync::Arc;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};
use serde::{Deserialize, Serialize};

use super::{Approvals, GrantRow, Need, Row, Standing, TicketState};
use crate::clock::Micros;
use crate::error::Result;
use crate::reservation::{Reservation, Reservations};
use crate::store::entities::approvals::{Column, Entity};
use crate::store::{Change, Sealed, State, Topic};

/// The right to run one leg of a call. A continuation stores the one for its next leg.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Approval {
    pub(crate) ticket: String,
    pub(crate) by: Option<String>,
    /// The grant that the ticket was answered with. The call then spends one of its calls, if it counts them.
    #[serde(default)]
    pub(crate) grant: Option<String>,
    #[serde(skip)]
    is_counted: bool,
    /// How many legs have run on the ticket. The ticket counts them too, so no leg runs twice.
    legs: i64,
    /// Of the caller's labels after the earlier leg. Those that the call itself adds are no news to the approver.
    pub(super) context_revision: Option<i64>,
}

/// One use of a ticket.
#[derive(Clone)]
pub(super) struct Use {
    ticket: String,
    /// The one that the use gave the ticket. It keeps a second refund from undoing another call's use.
    version: i64,
    bytes: usize,
}

impl Approval {
    pub(crate) fn of(ticket: &Row) -> Self {
        Self { ticket: ticket.ticket.clone(), by: ticket.decided_by.clone(), ..Self::default() }
    }

    pub(super) fn under(grant: &GrantRow) -> Self {
        let (ticket, by) = (grant.ticket.clone(), Some(grant.granted_by.clone()));
        Self { ticket, by, grant: Some(grant.id.clone()), is_counted: grant.calls_left.is_some(), ..Self::default() }
    }

    pub(crate) fn for_next_leg(&self, context_revision: i64) -> Self {
        Self { legs: self.legs + 1, context_revision: Some(context_revision), ..self.clone() }
    }

    pub(super) fn is_allowed_by(&self, ticket: &Row, now: Micros) -> bool {
        let expected = if self.legs == 0 { TicketState::Approved } else { TicketState::Used };
        ticket.state_at(now) == expected && ticket.legs == self.legs
    }
}

impl Approvals {
    /// Of all who race for an approval, one gets it. It is given back unless the reservation is kept.
    pub(crate) async fn spend(
        self: &Arc<Self>,
        (approval, need): (Approval, Need),
        reservations: &Reservations,
    ) -> Result<Option<Reservation>> {
        match approval.grant {
            Some(grant) if approval.is_counted && approval.legs == 0 => {
                return self.count_off(grant, reservations).await;
            }
            Some(_) => return Ok(Some(Reservation::new(|| {}))),
            None => {}
        }
        let (this, bytes) = (Arc::clone(self), need.bytes);
        let take = async move {
            let spent = this.spendings.submit((approval, need), bytes).await?;
            Ok(spent.map(|spent| move || Arc::clone(&this).give_back(spent.clone())))
        };
        reservations.reserve(take).await
    }

    pub(super) async fn spend_all(self: Arc<Self>, wanted: Vec<(Approval, Need)>) -> Result<Vec<Option<Use>>> {
        let change = self.store.begin(Topic::Approvals).await?;
        let ids = Vec::from_iter(wanted.iter().map(|(approval, _)| &approval.ticket));
        let mut tickets = self.find_all(&change, ids).await?;
        let live = self.live(&change.transaction, Vec::from_iter(wanted.iter().map(|(_, need)| need))).await?;
        let (now, mut used) = (self.store.clock.now(), Vec::new());
        let uses = Vec::from_iter(wanted.iter().map(|(approval, need)| {
            let is_rejected = matches!(Standing::among(&live, need, now), Standing::Rejected(_));
            let is_allowed = approval.is_allowed_by(tickets.get(&approval.ticket)?, now) && !is_rejected;
            let mut row = is_allowed.then(|| tickets.remove(&approval.ticket))??;
            (row.state, row.legs, row.original) = (TicketState::Used.to_string(), row.legs + 1, None);
            let spent = Use { ticket: row.ticket.clone(), version: row.next_version(), bytes: row.arguments.len() };
            used.push(row);
            Some(spent)
        }));
        self.save(change, used).await.map(|()| uses)
    }

    async fn give_back(self: Arc<Self>, spent: Use) -> Result<()> {
        let bytes = spent.bytes;
        self.refunds.submit(spent, bytes).await
    }

    pub(super) async fn give_back_all(self: Arc<Self>, uses: Vec<Use>) -> Result<Vec<()>> {
        let change = self.store.begin(Topic::Approvals).await?;
        let tickets = self.find_all(&change, Vec::from_iter(uses.iter().map(|spent| &spent.ticket))).await?;
        let is_refunded = |row: &Row| uses.iter().any(|it| it.ticket == row.ticket && it.version == row.version);
        let mut rows = Vec::from_iter(tickets.into_values().filter(is_refunded));
        for row in &mut rows {
            row.legs -= 1;
            if row.legs == 0 {
                row.state = TicketState::Approved.to_string();
            }
        }
        self.save(change, rows).await.map(|()| vec![(); uses.len()])
    }

    async fn find_all(&self, change: &Change<'_>, tickets: Vec<&String>) -> Result<HashMap<String, Row>> {
        let rows = Entity::find().filter(Column::Ticket.is_in(tickets)).all(&change.transaction).await?;
        let sealed = rows.into_iter().filter(|row| row.is_sealed_by(&self.store.key));
        Ok(sealed.map(|row| (row.ticket.clone(), row)).collect())
    }

    pub(super) async fn save(&self, mut change: Change<'_>, rows: Vec<Row>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        change.put_all(rows).await?;
        self.trail.commit(change, Vec::new()).await
    }
}
