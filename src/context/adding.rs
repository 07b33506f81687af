//! Storing the labels that many callers gain, in one commit.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Contexts, Labels, Lapse, find_all};
use crate::audit::{About, NewEvent};
use crate::error::Result;
use crate::identity::Caller;
use crate::store::entities::contexts::Model;
use crate::store::{Topic, timely};

pub(super) struct Addition {
    /// The caller's row, as it is before its first label.
    blank: Model,
    wanted: Vec<String>,
    lapse: Lapse,
    source: Value,
}

impl Contexts {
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
        let (agent, subject) = (caller.agent().map(Into::into), caller.subject().map(Into::into));
        let blank = Model { id: caller.id().to_string(), agent, subject, ..Model::default() };
        timely(self.additions.submit(Addition { blank, wanted: labels.into(), lapse, source: source() }, 0)).await?
    }

    /// A row that has been tampered with fails its own caller, and no other.
    pub(super) async fn add_all(self: Arc<Self>, additions: Vec<Addition>) -> Result<Vec<Result<()>>> {
        let mut change = self.store.begin(Topic::Contexts).await?;
        let ids = Vec::from_iter(additions.iter().map(|addition| addition.blank.id.clone()));
        let mut rows = find_all(&change.transaction, &ids).await?;
        let (mut changed, mut events) = (HashSet::new(), Vec::new());
        let outcomes = Vec::from_iter(additions.into_iter().map(|addition| {
            let id = addition.blank.id.clone();
            // A row that this batch has changed is not sealed yet.
            let labels = if changed.contains(&id) { Labels::of(&rows[&id]) } else { self.read(rows.get(&id)) }?;
            if let Some((row, event)) = self.grown(rows.get(&id), labels, addition)? {
                rows.insert(id.clone(), row);
                changed.insert(id);
                events.extend(event);
            }
            Ok(())
        }));
        if changed.is_empty() {
            drop(change);
            self.store.refresh().await?;
        } else {
            change.put_all(rows.into_values().filter(|row| changed.contains(&row.id)).collect()).await?;
            self.trail.commit(change, events).await?;
        }
        Ok(outcomes)
    }

    /// The row with the addition, unless it has that already. A label that is only renewed makes no event.
    fn grown(
        &self,
        row: Option<&Model>,
        mut labels: Labels,
        Addition { blank, wanted, lapse, mut source }: Addition,
    ) -> Result<Option<(Model, Option<NewEvent>)>> {
        let current = self.as_of_now(labels.clone().into());
        if current.covers(&wanted, lapse) {
            return Ok(None);
        }
        // Lapsed labels stay in the row, in case it is the clock that is wrong.
        labels.added_at.extend(wanted.iter().map(|label| (label.clone(), lapse.now)));
        let had = current.current(lapse);
        let new: BTreeSet<_> = wanted.iter().filter(|label| !had.contains(label)).collect();
        let mut row = Model { labels: serde_json::to_string(&labels.added_at)?, ..row.cloned().unwrap_or(blank) };
        if new.is_empty() {
            return Ok(Some((row, None)));
        }
        (row.revision, row.updated_at) = (row.revision + 1, lapse.now);
        (source["labels"], source["revision"], source["agent"]) = (json!(new), json!(row.revision), json!(row.agent));
        let event = NewEvent::new("label_added", About::Context(&row.id), source);
        Ok(Some((row, Some(event))))
    }
}
