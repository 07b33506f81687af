//! Listing the tickets that await an answer or their call, a page at a time. A ticket's arguments can be as large as a request.

use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Select};

use super::{Approvals, Ticket, TicketState, normalized, not_found};
use crate::clock::Micros;
use crate::error::Result;
use crate::store::entities::approvals::{Column, Entity};
use crate::store::{ROWS_PER_STATEMENT, Sealed, fitting};

const BYTES_PER_PAGE: usize = 16 << 20;
/// About what a ticket takes besides its arguments.
const BYTES_PER_TICKET: usize = 2000;
/// Tickets with more arguments than this come last, so that one caller's can't push all others off the first page.
const LARGE: usize = 64 << 10;

/// A ticket's place in the list. The fields are in the order that they sort by.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    is_large: bool,
    created_at: Micros,
    ticket: String,
    bytes: usize,
}

impl Approvals {
    /// The page that follows a ticket, which may have been answered since. Only the end is empty.
    pub(crate) async fn page(&self, state: TicketState, after: Option<&str>) -> Result<Vec<Ticket>> {
        let mut places = self.places(self.unlapsed(state)).await?;
        if let Some(after) = after {
            let last = self.places(Entity::find_by_id(normalized(after))).await?.pop().ok_or_else(not_found)?;
            places.retain(|place| *place > last);
        }
        let (mut rest, mut tickets) = (&places[..], Vec::new());
        while tickets.is_empty() && !rest.is_empty() {
            let page;
            (page, rest) =
                rest.split_at(fitting(rest.iter().map(|place| place.bytes + BYTES_PER_TICKET), BYTES_PER_PAGE));
            for places in page.chunks(ROWS_PER_STATEMENT) {
                tickets.extend(self.tickets_at(state, places).await?);
            }
        }
        Ok(tickets)
    }

    /// The ids on every page. Their seals are not checked.
    #[cfg(feature = "cli")]
    pub(crate) async fn pending_ids(&self) -> Result<Vec<String>> {
        Ok(self.places(self.unanswered()).await?.into_iter().map(|place| place.ticket).collect())
    }

    pub(crate) async fn pending_ids_of(&self, caller: &str) -> Result<Vec<String>> {
        let places = self.places(self.unanswered().filter(Column::Caller.eq(caller))).await?;
        Ok(places.into_iter().map(|place| place.ticket).collect())
    }

    async fn places(&self, rows: Select<Entity>) -> Result<Vec<Place>> {
        let rows = rows.select_only().columns([Column::Ticket, Column::CreatedAt]);
        let rows = rows.expr_as(Expr::cust("OCTET_LENGTH(arguments)"), "bytes").into_tuple::<(String, Micros, i32)>();
        let rows = rows.all(&self.store.read()).await?;
        let mut places = Vec::from_iter(rows.into_iter().map(|(ticket, created_at, bytes)| {
            let bytes = bytes.unsigned_abs() as usize;
            Place { is_large: bytes > LARGE, created_at, ticket, bytes }
        }));
        places.sort_unstable();
        Ok(places)
    }

    async fn tickets_at(&self, state: TicketState, places: &[Place]) -> Result<Vec<Ticket>> {
        let wanted = Column::Ticket.is_in(places.iter().map(|place| &place.ticket));
        let mut rows = self.unlapsed(state).filter(wanted).all(&self.store.read()).await?;
        rows.retain(|row| row.is_sealed_by(&self.store.key));
        rows.sort_by_cached_key(|row| places.iter().position(|place| place.ticket == row.ticket));
        rows.into_iter().map(|row| row.into_ticket(self.store.clock.now())).collect()
    }
}
