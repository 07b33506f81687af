//! Which of a call's tickets counts.

use std::collections::HashSet;
use std::sync::Arc;

use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QuerySelect};

use super::{Approval, Approvals, Need, Row, TicketState};
use crate::clock::Micros;
use crate::error::Result;
use crate::store::Sealed;
use crate::store::entities::approvals::{Column, Entity};

/// Where a call stands with the people who approve.
pub(crate) enum Standing {
    Rejected(Box<Row>),
    Approved(Approval),
    Pending(String),
    /// No ticket covers it.
    Unasked,
}

impl Standing {
    /// A rejection counts for every token of the caller, and whatever holds the call now.
    pub(super) fn among(live: &[Row], need: &Need, now: Micros) -> Self {
        let mut standing = Self::Unasked;
        for row in live.iter().filter(|row| need.fingerprints().contains(&&*row.fingerprint)) {
            standing = match (row.state_at(now), &standing) {
                (TicketState::Rejected, _) => return Self::Rejected(row.clone().into()),
                _ if !need.is_covered_by(row, None) => continue,
                (TicketState::Approved, Self::Unasked | Self::Pending(_)) => Self::Approved(Approval::of(row)),
                (TicketState::Pending, Self::Unasked) => Self::Pending(row.ticket.clone()),
                _ => continue,
            };
        }
        standing
    }
}

impl Approvals {
    /// `carried` is what an earlier leg of the call has left it.
    pub(crate) async fn standing(&self, need: &Need, carried: Option<&Approval>) -> Result<Standing> {
        let standing = self.standings.submit(need.clone(), need.bytes).await?;
        if let Some(carried) =
            carried.filter(|carried| carried.grant.is_none() && !matches!(standing, Standing::Rejected(_)))
            && let Some(row) = self.row(&carried.ticket).await?
            && carried.is_allowed_by(&row, self.store.clock.now())
            && need.is_covered_by(&row, carried.context_revision)
        {
            return Ok(Standing::Approved(carried.clone()));
        }
        Ok(standing)
    }

    /// Every waiting call asks this whenever any ticket changes.
    pub(crate) async fn is_answered(&self, ticket: &str) -> Result<bool> {
        self.answer_checks.submit(ticket.into(), 0).await
    }

    pub(super) async fn standing_of_all(self: Arc<Self>, needs: Vec<Need>) -> Result<Vec<Standing>> {
        let live = self.live(&self.store.read(), Vec::from_iter(&needs)).await?;
        Ok(needs.iter().map(|need| Standing::among(&live, need, self.store.clock.now())).collect())
    }

    pub(super) async fn are_answered(self: Arc<Self>, tickets: Vec<String>) -> Result<Vec<bool>> {
        let pending = Entity::find().filter(Column::State.eq(TicketState::Pending.to_string()));
        let pending = pending.filter(Column::Ticket.is_in(&tickets)).select_only().column(Column::Ticket);
        let pending = HashSet::<String>::from_iter(pending.into_tuple().all(&self.store.read()).await?);
        Ok(tickets.iter().map(|ticket| !pending.contains(ticket)).collect())
    }

    /// The sealed tickets of these calls that are neither used nor lapsed, oldest first.
    pub(super) async fn live(&self, database: &impl ConnectionTrait, needs: Vec<&Need>) -> Result<Vec<Row>> {
        let rows = Entity::find().filter(Column::Fingerprint.is_in(needs.into_iter().flat_map(Need::fingerprints)));
        let rows = rows.filter(Column::ExpiresAt.gt(self.store.clock.now()));
        let mut rows = rows.filter(Column::State.ne(TicketState::Used.to_string())).all(database).await?;
        rows.retain(|row| row.is_sealed_by(&self.store.key));
        rows.sort_by_key(|row| row.created_at);
        Ok(rows)
    }
}
