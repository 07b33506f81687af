//! Which of a call's tickets counts, and spending its approval.

use std::sync::Arc;

use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder};
use serde::{Deserialize, Serialize};

use super::{Approvals, Need, Row, TicketState};
use crate::error::Result;
use crate::reservation::{Reservation, Reservations};
use crate::store::entities::approvals::{Column, Entity};
use crate::store::{Sealed, Topic};

/// Where a call stands with the people who approve.
pub(crate) enum Standing {
    Rejected(Box<Row>),
    Approved(Approval),
    Pending(String),
    /// No ticket covers it.
    Unasked,
}

/// The right to run one leg of a call. A continuation stores the one for its next leg.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Approval {
    pub(crate) ticket: String,
    pub(crate) by: Option<String>,
    /// How many legs have run on the ticket. The ticket counts them too, so no leg runs twice.
    legs: i64,
    /// Of the caller's labels after the earlier leg. Those that the call itself adds are no news to the approver.
    context_revision: Option<i64>,
}

impl Approval {
    pub(crate) fn of(ticket: &Row) -> Self {
        Self { ticket: ticket.ticket.clone(), by: ticket.decided_by.clone(), legs: 0, context_revision: None }
    }

    pub(crate) fn for_next_leg(&self, context_revision: i64) -> Self {
        Self { legs: self.legs + 1, context_revision: Some(context_revision), ..self.clone() }
    }
}

impl Approvals {
    /// `carried` is what an earlier leg of the call has left it.
    pub(crate) async fn standing(&self, need: &Need, carried: Option<&Approval>) -> Result<Standing> {
        let database = self.store.read();
        let standing = self.standing_in(&database, need).await?;
        if let Some(carried) = carried.filter(|_| !matches!(standing, Standing::Rejected(_)))
            && let Some(row) = self.find(&database, &carried.ticket).await?
            && self.allows(&row, carried)
            && need.is_covered_by(&row, carried.context_revision)
        {
            return Ok(Standing::Approved(carried.clone()));
        }
        Ok(standing)
    }

    /// Of all who race for an approval, one gets it. It is given back unless the reservation is kept.
    pub(crate) async fn spend(
        self: &Arc<Self>,
        (approval, need): (Approval, Need),
        reservations: &Reservations,
    ) -> Result<Option<Reservation>> {
        let this = Arc::clone(self);
        let take = async move {
            let spent = this.mark_used(&approval, &need).await?;
            Ok(spent.map(|version| move || Arc::clone(&this).give_back(approval.ticket.clone(), version)))
        };
        reservations.reserve(take).await
    }

    /// A rejection counts for every token of the caller, and whatever holds the call now.
    pub(super) async fn standing_in(&self, database: &impl ConnectionTrait, need: &Need) -> Result<Standing> {
        let now = self.store.clock.now();
        let live =
            Entity::find().filter(Column::Fingerprint.is_in(need.fingerprints())).filter(Column::ExpiresAt.gt(now));
        let unused = live.filter(Column::State.ne(TicketState::Used.to_string())).order_by_asc(Column::CreatedAt);
        let mut standing = Standing::Unasked;
        for row in unused.all(database).await?.into_iter().filter(|row| row.is_sealed_by(&self.store.key)) {
            standing = match (row.state_at(now), &standing) {
                (TicketState::Rejected, _) => return Ok(Standing::Rejected(row.into())),
                _ if !need.is_covered_by(&row, None) => continue,
                (TicketState::Approved, Standing::Unasked | Standing::Pending(_)) => {
                    Standing::Approved(Approval::of(&row))
                }
                (TicketState::Pending, Standing::Unasked) => Standing::Pending(row.ticket),
                _ => continue,
            };
        }
        Ok(standing)
    }

    fn allows(&self, row: &Row, approval: &Approval) -> bool {
        let expected = if approval.legs == 0 { TicketState::Approved } else { TicketState::Used };
        row.state_at(self.store.clock.now()) == expected && row.legs == approval.legs
    }

    /// Gives the ticket's new version.
    async fn mark_used(&self, approval: &Approval, need: &Need) -> Result<Option<i64>> {
        let mut change = self.store.begin(Topic::Approvals).await?;
        let found = self.find(&change.transaction, &approval.ticket).await?;
        let Some(mut row) = found.filter(|row| self.allows(row, approval)) else { return Ok(None) };
        if matches!(self.standing_in(&change.transaction, need).await?, Standing::Rejected(_)) {
            return Ok(None);
        }
        (row.state, row.legs) = (TicketState::Used.to_string(), row.legs + 1);
        change.put(&mut row).await?;
        self.trail.commit(change, Vec::new()).await?;
        Ok(Some(row.version))
    }

    /// The version keeps a second try from undoing another call's use.
    async fn give_back(self: Arc<Self>, ticket: String, version: i64) -> Result<()> {
        let mut change = self.store.begin(Topic::Approvals).await?;
        let found = self.find(&change.transaction, &ticket).await?;
        let Some(mut row) = found.filter(|row| row.version == version) else { return Ok(()) };
        row.legs -= 1;
        if row.legs == 0 {
            row.state = TicketState::Approved.to_string();
        }
        change.put(&mut row).await?;
        self.trail.commit(change, Vec::new()).await
    }
}
