//! Removing pins. A tool without one is untrusted, unless its server's first use is still open.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};
use serde_json::json;

use super::PINS_PER_COMMIT;
use super::pin::Pin;
use super::pins::{Baseline, Baselines, row_id};
use crate::audit::{About, NewEvent, Trail};
use crate::error::{Error, Result};
use crate::store::entities::pins::{Column, Entity, Model};
use crate::store::{Change, Contents, Store, Topic};

pub(crate) struct Forgetting<'a> {
    pub(crate) store: &'a Store,
    pub(crate) trail: &'a Trail,
    pub(crate) server: &'a str,
}

#[derive(Clone, Copy)]
enum Sweep<'a> {
    Everything { by: &'a str },
    Disposable,
}

impl Forgetting<'_> {
    /// If the tool is listed again, it awaits review.
    pub(crate) async fn tool(&self, tool: &str, by: &str) -> Result<()> {
        let (mut change, server) = (self.store.begin(Topic::Pins).await?, self.server);
        let mut baselines = Baselines::read(&change.transaction, server, &self.store.key).await?;
        if baselines.awaits(Baseline::of(tool)) {
            baselines.add(Baseline::of(tool), &mut change).await?;
        }
        remove(&mut change, &[row_id(server, tool)]).await?;
        let event = NewEvent::new("tool_forgotten", About::Tool { server, tool }, json!({})).by(by);
        self.trail.commit(change, vec![event]).await
    }

    /// The server's next list is its first again. It gives the number of pins.
    pub(crate) async fn everything(&self, by: &str) -> Result<usize> {
        self.sweep(Sweep::Everything { by }).await
    }

    /// Makes room, so that what a broken server once listed does not shut it out for good.
    pub(super) async fn disposable(&self) -> Result<usize> {
        self.sweep(Sweep::Disposable).await
    }

    async fn sweep(&self, sweep: Sweep<'_>) -> Result<usize> {
        let (key, mut after, mut total) = (&self.store.key, String::new(), 0);
        loop {
            let _turn = self.trail.turn_after_calls().await;
            let mut change = self.store.begin(Topic::Pins).await?;
            let mut baselines = Baselines::read(&change.transaction, self.server, key).await?;
            let page = Entity::find().filter(Column::Server.eq(self.server)).filter(Column::Id.gt(&after));
            let page = Model::without_definitions(page.order_by_asc(Column::Id).limit(PINS_PER_COMMIT as u64));
            let mut rows = page.all(&change.transaction).await?;
            let next = rows.get(PINS_PER_COMMIT - 1).map(|last| last.id.clone());
            let by = match sweep {
                Sweep::Everything { .. } if total == 0 && rows.is_empty() && !baselines.has_any() => {
                    return Err(Error::NotFound("nothing is pinned for that server; see `tools status`".into()));
                }
                Sweep::Everything { by } => Some(by),
                Sweep::Disposable => {
                    rows.retain(|row| Pin::read(row, key).is_ok_and(|pin| baselines.can_spare(&row.tool, &pin)));
                    None
                }
            };
            // Only once every pin has gone, so a sweep that is cut short trusts nothing new.
            let reopens_first_use = by.is_some() && next.is_none();
            if reopens_first_use {
                baselines.clear(&mut change).await?;
            }
            if reopens_first_use || !rows.is_empty() {
                total += rows.len();
                let detail = json!({ "tools": rows.len(), "reopens_first_use": reopens_first_use });
                remove(&mut change, &Vec::from_iter(rows.into_iter().map(|row| row.id))).await?;
                let event = NewEvent::new("tools_forgotten", About::Server(self.server), detail).by(by);
                self.trail.commit(change, vec![event]).await?;
            }
            let Some(next) = next else { return Ok(total) };
            after = next;
        }
    }
}

async fn remove(change: &mut Change<'_>, ids: &[String]) -> Result<()> {
    for ids in ids.chunks(Model::PER_PAGE) {
        let rows = Entity::find().filter(Column::Id.is_in(ids)).all(&change.transaction).await?;
        change.remove(rows).await?;
    }
    Ok(())
}
