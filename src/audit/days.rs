//! Age in days on which a guard ran. What the guard removes by itself goes by these, since a clock that is
//! stepped, however far, adds only one.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::{RecordId, Trail, kind};
use crate::clock::{DAY, Micros};
use crate::error::Result;
use crate::store::entities::trail::{self, Column};

impl Trail {
    /// Makes today count, if it has no record yet.
    pub(crate) async fn mark_today(&self) -> Result<()> {
        let today = start_of_day(self.now());
        if self.last_day_before(today + DAY).await? != Some(today) {
            let about = Some("day".into());
            self.record_alone(trail::Model { kind: kind::NOTE, about, body: "{}".into(), ..Default::default() })
                .await?;
        }
        Ok(())
    }

    /// A time that is surely at least `days` ago, even if today's date is wrong. `None` while the trail is too short.
    pub(crate) async fn days_ago(&self, days: u32) -> Result<Option<Micros>> {
        let mut day = start_of_day(self.store.clock.now());
        for _ in 0..=days {
            let Some(earlier) = self.last_day_before(day).await? else { return Ok(None) };
            day = earlier;
        }
        Ok(Some(day))
    }

    /// The latest record that is below `end`.
    pub(super) async fn last_before(&self, end: RecordId) -> Result<Option<RecordId>> {
        let ids = trail::Entity::find().select_only().column(Column::Id).filter(Column::Id.lt(end.0));
        Ok(ids.order_by_desc(Column::Id).into_tuple().one(&self.store.read()).await?.map(RecordId))
    }

    async fn last_day_before(&self, time: Micros) -> Result<Option<Micros>> {
        Ok(self.last_before(RecordId::first_at(time)).await?.map(|id| start_of_day(id.micros())))
    }
}

fn start_of_day(time: Micros) -> Micros {
    time - time.rem_euclid(DAY)
}
