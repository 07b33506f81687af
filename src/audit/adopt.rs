//! Sealing what a database from schema 1 holds, once, when a guard first opens it with the key.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::{Trail, anchor};
use crate::error::Result;
use crate::store::entities::{owners, trail};
use crate::store::{self, Change, Sealed, State, for_each_state};

impl Trail {
    pub(super) async fn seal_earlier_state(&self) -> Result<()> {
        let Some(mut change) = self.store.begin_sealing().await? else { return Ok(()) };
        let anchors = trail::Entity::find().filter(trail::Column::About.starts_with(anchor::PREFIX));
        if anchors.one(&change.transaction).await?.is_some() {
            tracing::warn!("the database was sealed before, so what has been written without a seal since stays void");
        } else {
            for_each_state!(S => seal_all::<S>(&mut change).await?);
            self.seal_owners(&change).await?;
            tracing::info!("sealed the tokens, tickets, pins and labels of an earlier version");
        }
        self.commit(change, Vec::new()).await?;
        self.store.revisions.raise_all();
        Ok(())
    }

    async fn seal_owners(&self, change: &Change<'_>) -> Result<()> {
        let mut after = String::new();
        loop {
            let page = owners::Entity::find().filter(owners::Column::Id.gt(&after)).order_by_asc(owners::Column::Id);
            let mut rows = page.limit(1000).all(&change.transaction).await?;
            let Some(last) = rows.last() else { return Ok(()) };
            after.clone_from(&last.id);
            rows.iter_mut().for_each(|row| row.seal = Some(row.seal_by(&self.store.key)));
            store::upsert::<owners::Entity>(&change.transaction, rows).await?;
        }
    }
}

async fn seal_all<S: State>(change: &mut Change<'_>) -> Result<()> {
    let mut after = String::new();
    loop {
        let page = S::all().filter(S::ID.gt(&after)).order_by_asc(S::ID).limit(S::PER_PAGE as u64);
        let rows = page.all(&change.transaction).await?;
        let Some(last) = rows.last() else { return Ok(()) };
        last.id().clone_into(&mut after);
        change.put_all(rows).await?;
    }
}
