//! Sessions, tasks and multi round-trip continuations belong to the caller that began them.

use std::sync::Arc;

use quick_cache::sync::Cache;
use sea_orm::sea_query::{Expr, ExprTrait, OnConflict};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};
use serde::{Deserialize, Serialize};

use crate::approvals::Approval;
use crate::audit::RecordId;
use crate::clock::{DAY, HOUR, Micros};
use crate::error::Result;
use crate::identity::CallerId;
use crate::key::{self, Digest};
use crate::store::entities::owners::{Column, Entity, Model};
use crate::store::{self, Sealed, Store, timely};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Session = 1,
    Task = 2,
    Continuation = 3,
    /// One that the guard has put to a client.
    Question = 4,
}

/// One caller's session, task or continuation. Another caller's has another digest, and the
/// database never holds the id itself.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Owned {
    kind: Kind,
    pub(crate) digest: Digest,
}

/// What is remembered of how it began.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Origin {
    pub(crate) tool: Option<String>,
    pub(crate) call: Option<RecordId>,
    /// How many legs of the call have run.
    pub(crate) legs: u32,
    /// What the next leg may run on, if the call was approved.
    pub(crate) approval: Option<Approval>,
    /// Of a session: its client can ask its user.
    pub(crate) shows_forms: bool,
    /// Of a question: what it is about.
    pub(crate) ticket: Option<String>,
}

impl Owned {
    pub(crate) fn new(kind: Kind, caller: CallerId, server: &str, id: &[u8]) -> Self {
        Self { kind, digest: key::digest(&[&[kind as u8], &caller.0, server.as_bytes(), id]) }
    }

    /// How long it is remembered. Use renews a session or task.
    fn lifetime(self) -> Micros {
        if self.is_for_one_use() { HOUR } else { 14 * DAY }
    }

    fn is_for_one_use(self) -> bool {
        matches!(self.kind, Kind::Continuation | Kind::Question)
    }

    fn row(self) -> Expr {
        Column::Id.eq(hex::encode(self.digest))
    }
}

pub(crate) struct Owners {
    store: Arc<Store>,
    /// With the time at which each is due to be renewed.
    cache: Cache<Digest, (Arc<Origin>, Micros)>,
}

impl Owners {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { store, cache: Cache::new(20_000) }
    }

    /// Notes that the caller has begun this. Each time gives it one more use.
    pub(crate) async fn begin(&self, owned: Owned, origin: &Origin) -> Result<()> {
        let expires_at = self.store.clock.now() + owned.lifetime();
        let mut row = Model {
            id: hex::encode(owned.digest),
            detail: serde_json::to_string(origin)?,
            uses: 1,
            expires_at,
            seal: None,
        };
        row.seal = Some(row.seal_by(&self.store.key));
        let mut again = OnConflict::column(Column::Id);
        again
            .update_columns([Column::Detail, Column::ExpiresAt, Column::Seal])
            .value(Column::Uses, Expr::col((Entity, Column::Uses)).add(1));
        timely(store::insert::<Entity>(&self.store.fast(), vec![row], Some(again))).await?;
        self.cache.remove(&owned.digest);
        Ok(())
    }

    /// How it began, if it is this caller's.
    pub(crate) async fn origin(&self, owned: Owned) -> Result<Option<Arc<Origin>>> {
        let now = self.store.clock.now();
        match self.cache.get(&owned.digest) {
            Some((origin, renew_at)) if now < renew_at => Ok(Some(origin)),
            _ => timely(self.read(owned, now)).await,
        }
    }

    /// Spends one use. Of all who race for it, one gets `true`.
    pub(crate) async fn spend(&self, owned: Owned) -> Result<bool> {
        let update = Entity::update_many().col_expr(Column::Uses, Expr::col(Column::Uses).sub(1));
        let update = update.filter(owned.row()).filter(Column::Uses.gt(0));
        timely(async { Ok(update.exec(&self.store.synced()).await?.rows_affected == 1) }).await
    }

    /// Gives back a use whose call did not run. Trying that twice gives only one.
    pub(crate) async fn give_back(self: Arc<Self>, owned: Owned) -> Result<()> {
        let update = Entity::update_many().col_expr(Column::Uses, Expr::value(1));
        update.filter(owned.row()).filter(Column::Uses.eq(0)).exec(&self.store.synced()).await?;
        Ok(())
    }

    pub(crate) async fn end(&self, owned: Owned) -> Result<()> {
        timely(async { Ok(Entity::delete_many().filter(owned.row()).exec(&self.store.fast()).await?) }).await?;
        self.cache.remove(&owned.digest);
        Ok(())
    }

    pub(crate) async fn forget_lapsed_before(&self, time: Micros) -> Result<()> {
        Entity::delete_many().filter(Column::ExpiresAt.lt(time)).exec(&self.store.fast()).await?;
        Ok(())
    }

    async fn read(&self, owned: Owned, now: Micros) -> Result<Option<Arc<Origin>>> {
        let found =
            Entity::find().filter(owned.row()).filter(Column::ExpiresAt.gt(now)).one(&self.store.read()).await?;
        let Some(mut row) = found.filter(|row| row.is_sealed_by(&self.store.key)) else { return Ok(None) };
        let origin = Arc::new(serde_json::from_str(&row.detail)?);
        if owned.is_for_one_use() {
            return Ok((row.uses > 0).then_some(origin));
        }
        if row.expires_at - now <= owned.lifetime() / 2 {
            row.expires_at = now + owned.lifetime();
            let renew = Entity::update_many().col_expr(Column::ExpiresAt, Expr::value(row.expires_at));
            renew.filter(owned.row()).exec(&self.store.fast()).await?;
        }
        self.cache.insert(owned.digest, (Arc::clone(&origin), row.expires_at - owned.lifetime() / 2));
        Ok(Some(origin))
    }
}
