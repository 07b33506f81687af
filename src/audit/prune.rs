//! Retention. A prune first signs how far it will go, so one that is cut short leaves a valid trail.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::verify::{Stop, tampered};
use super::{About, Event, NewEvent, RecordId, Trail};
use crate::clock::Micros;
use crate::error::{Error, Result};
use crate::store::entities::heads;
use crate::store::entities::trail::{self, Column};

/// Few enough that calls never wait long for the write lock.
const ROWS_PER_STEP: u64 = 1000;

#[derive(Serialize, Deserialize)]
struct Horizon {
    before: RecordId,
    signature: String,
}

fn message(before: RecordId) -> Vec<u8> {
    format!("mcp-guard prune 1 {before}\n").into()
}

impl Trail {
    /// Removes the records from before `time`, and says how many there were.
    pub(crate) async fn prune(&self, time: Micros, by: Option<&str>) -> Result<u64> {
        let before = RecordId::first_at(time.min(self.store.clock.now()));
        if self.nth_oldest(0).await?.is_none_or(|oldest| oldest >= before.0) {
            return Ok(0);
        }
        let horizon = Horizon { before, signature: self.store.key.sign(&message(before)) };
        self.record_event(NewEvent::new("pruned", About::Pruning, json!(horizon)).by(by)).await?;
        let (database, mut removed) = (&self.store.fast(), 0);
        loop {
            let started = tokio::time::Instant::now();
            let end = self.nth_oldest(ROWS_PER_STEP).await?.map_or(before.0, |id| id.min(before.0));
            removed += trail::Entity::delete_many().filter(Column::Id.lt(end)).exec(database).await?.rows_affected;
            if end == before.0 {
                heads::Entity::delete_many().filter(heads::Column::RecordId.lt(end)).exec(database).await?;
                return Ok(removed);
            }
            // Writers in other processes get the lock for at least half of the time.
            tokio::time::sleep(started.elapsed()).await;
        }
    }

    /// The id below which records may rightly be missing.
    pub(super) async fn horizon(&self) -> Result<Option<RecordId>, Stop> {
        let prunes = trail::Entity::find().filter(Column::About.eq(About::Pruning.to_string()));
        let mut furthest = None;
        for row in self.rows(prunes).await? {
            let id = row.id;
            let horizon = Event::read(row).ok().and_then(|event| Horizon::deserialize(event.detail).ok());
            match horizon.filter(|horizon| self.store.key.has_signed(&message(horizon.before), &horizon.signature)) {
                Some(horizon) => furthest = furthest.max(Some(horizon.before)),
                None => return tampered(id, "is a prune without a valid signature"),
            }
        }
        Ok(furthest)
    }

    async fn nth_oldest(&self, position: u64) -> Result<Option<i64>, Error> {
        let ids = trail::Entity::find().select_only().column(Column::Id).order_by_asc(Column::Id);
        Ok(ids.offset(position).into_tuple().one(&self.store.read()).await?)
    }
}
