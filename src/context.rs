//! The labels that callers have gained. They only grow, until one lapses or a person resets them.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use quick_cache::sync::Cache;
use sea_orm::{ConnectionTrait, EntityTrait, QueryOrder};
use serde::Serialize;
use serde_json::{Value, json};

use crate::audit::{About, NewEvent, Trail};
use crate::clock::{self, Micros};
use crate::error::{Error, Result};
use crate::identity::{Caller, CallerId};
use crate::store::entities::contexts::{Column, Entity, Model};
use crate::store::{self, Store, Topic, timely};

/// What one caller has read, as labels.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Context {
    /// What to reset it by.
    pub id: String,
    /// `None` for an unidentified caller.
    pub agent: Option<String>,
    /// The user behind the agent, where there is one.
    pub subject: Option<String>,
    /// The labels that have not lapsed.
    pub labels: Vec<String>,
    /// It rises with each new label and each reset.
    pub revision: i64,
    /// When the revision last rose.
    pub updated_at: Timestamp,
}

#[derive(Debug, Default)]
pub(crate) struct Labels {
    pub(crate) revision: i64,
    added_at: BTreeMap<String, Micros>,
}

/// A moment, and how long a label lasts.
#[derive(Clone, Copy)]
pub(crate) struct Lapse {
    now: Micros,
    ttl: Option<Micros>,
}

impl Lapse {
    pub(crate) fn new(now: Micros, ttl_seconds: Option<u32>) -> Self {
        Self { now, ttl: ttl_seconds.map(clock::seconds) }
    }

    /// Adding a label again is written down only once a hundredth of its life has passed. It lasts
    /// that much longer, so it never lapses early.
    fn needs_renewal(self, added_at: Micros) -> bool {
        self.ttl.is_some_and(|ttl| self.now > added_at + ttl / 100)
    }

    fn has_lapsed(self, added_at: Micros) -> bool {
        self.ttl.is_some_and(|ttl| self.now > added_at + ttl / 100 + ttl)
    }
}

impl Labels {
    pub(crate) fn current(&self, lapse: Lapse) -> Vec<String> {
        self.added_at.iter().filter(|&(_, &at)| !lapse.has_lapsed(at)).map(|(label, _)| label.clone()).collect()
    }

    fn covers(&self, labels: &[String], lapse: Lapse) -> bool {
        labels.iter().all(|label| self.added_at.get(label).is_some_and(|&at| !lapse.needs_renewal(at)))
    }

    fn read(row: Option<&Model>) -> Result<Self> {
        row.map_or(Ok(Self::default()), |row| {
            Ok(Self { revision: row.revision, added_at: serde_json::from_str(&row.labels)? })
        })
    }
}

pub(crate) struct Contexts {
    store: Arc<Store>,
    trail: Arc<Trail>,
    /// With the topic's revision that each was read at.
    cache: Cache<CallerId, (i64, Arc<Labels>)>,
}

impl Contexts {
    pub(crate) fn new(store: Arc<Store>, trail: Arc<Trail>) -> Self {
        Self { store, trail, cache: Cache::new(20_000) }
    }

    /// The caller's labels, as of the store's last refresh or later.
    pub(crate) async fn labels(&self, caller: CallerId) -> Result<Arc<Labels>> {
        let revision = self.store.revisions.of(Topic::Contexts);
        if let Some((_, labels)) = self.cache.get(&caller).filter(|(read_at, _)| *read_at == revision) {
            return Ok(labels);
        }
        let row = timely(async { find(&self.store.read(), &caller.to_string()).await }).await?;
        let labels = Arc::new(Labels::read(row.as_ref())?);
        self.cache.insert(caller, (revision, Arc::clone(&labels)));
        Ok(labels)
    }

    /// Stores whichever of these labels the caller lacks. `source` says where they came from.
    pub(crate) async fn add(
        &self,
        caller: &Caller,
        labels: &[String],
        lapse: Lapse,
        source: impl FnOnce() -> Value,
    ) -> Result<()> {
        if self.labels(caller.id()).await?.covers(labels, lapse) {
            return Ok(());
        }
        timely(self.store_labels(caller, labels, lapse, source())).await
    }

    pub(crate) async fn list(&self, lapse: Lapse) -> Result<Vec<Context>> {
        let rows = Entity::find().order_by_desc(Column::UpdatedAt).all(&self.store.read()).await?;
        rows.into_iter().map(|row| Context::read(row, lapse)).collect()
    }

    pub(crate) async fn get(&self, id: &str, lapse: Lapse) -> Result<Context> {
        Context::read(find(&self.store.read(), id).await?.ok_or_else(not_found)?, lapse)
    }

    /// Clears the labels, unless they have grown since the person looked.
    pub(crate) async fn reset(&self, id: &str, revision: i64, (by, reason): (&str, &str)) -> Result<()> {
        let change = self.store.begin(Topic::Contexts).await?;
        let row = find(&change.transaction, id).await?.ok_or_else(not_found)?;
        if row.revision != revision {
            let now = row.revision;
            return Err(Error::Conflict(format!("the context is at revision {now}, not {revision}; look at it again")));
        }
        let cleared: Vec<_> = Labels::read(Some(&row))?.added_at.into_keys().collect();
        let detail = json!({ "labels": cleared, "revision": revision + 1, "reason": reason });
        let event = NewEvent::new("context_reset", About::Context(&row.id), detail).by(by);
        let row = Model { labels: "{}".into(), revision: revision + 1, updated_at: self.store.clock.now(), ..row };
        store::upsert::<Entity>(&change.transaction, vec![row]).await?;
        self.trail.commit(change, vec![event]).await
    }

    async fn store_labels(&self, caller: &Caller, wanted: &[String], lapse: Lapse, mut source: Value) -> Result<()> {
        let id = caller.id().to_string();
        let change = self.store.begin(Topic::Contexts).await?;
        let row = find(&change.transaction, &id).await?;
        let mut labels = Labels::read(row.as_ref())?;
        if labels.covers(wanted, lapse) {
            drop(change);
            return self.store.refresh().await;
        }
        labels.added_at.retain(|_, at| !lapse.has_lapsed(*at));
        let new: Vec<_> =
            wanted.iter().filter(|&label| labels.added_at.insert(label.clone(), lapse.now).is_none()).collect();
        let (agent, subject) = (caller.agent().map(Into::into), caller.subject().map(Into::into));
        let mut row =
            Model { id, agent, subject, labels: serde_json::to_string(&labels.added_at)?, ..row.unwrap_or_default() };
        let mut events = Vec::new();
        if !new.is_empty() {
            (row.revision, row.updated_at) = (row.revision + 1, lapse.now);
            (source["labels"], source["revision"], source["agent"]) =
                (json!(new), json!(row.revision), json!(row.agent));
            events.push(NewEvent::new("label_added", About::Context(&row.id), source));
        }
        store::upsert::<Entity>(&change.transaction, vec![row]).await?;
        self.trail.commit(change, events).await
    }
}

async fn find(database: &impl ConnectionTrait, id: &str) -> Result<Option<Model>> {
    Ok(Entity::find_by_id(&*store::fitted(id.trim(), store::LONGEST_NAME)).one(database).await?)
}

fn not_found() -> Error {
    Error::NotFound("there is no context with that id; see `context status`".into())
}

impl Context {
    fn read(row: Model, lapse: Lapse) -> Result<Self> {
        let (labels, updated_at) = (Labels::read(Some(&row))?.current(lapse), clock::timestamp(row.updated_at));
        Ok(Self { id: row.id, agent: row.agent, subject: row.subject, labels, revision: row.revision, updated_at })
    }
}
