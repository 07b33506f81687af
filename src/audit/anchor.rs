//! Anchors: a record for each version of a token, ticket, pin or context, committed with it.
//!
//! A seal shows that a guard wrote a row. The anchors show whether that was its last version, and whether it should
//! still be there. A prune copies each row's last anchor forward, so they outlast the records around them.

use std::collections::BTreeMap;

use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};
use serde::{Deserialize, Serialize};

use super::record::to_json;
use super::{RecordId, Trail, kind};
use crate::error::Result;
use crate::key::Key;
use crate::policy::is_default;
use crate::store::entities::trail::{self, Column};
use crate::store::{Change, State, Written, for_each_state};

/// Starts the `about` column, which goes on with the row's kind and id.
pub(super) const PREFIX: &str = "sealed:";
pub(super) const IDS_PER_PAGE: u64 = 200;

/// The `body` column.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Anchor {
    version: i64,
    #[serde(skip_serializing_if = "is_default")]
    removed: bool,
    #[serde(skip_serializing_if = "is_default")]
    name: Option<String>,
    /// The pruned record that this one stands for.
    #[serde(skip_serializing_if = "is_default")]
    copy_of: Option<RecordId>,
    /// The row did not fit it when it was copied. It keeps that in view for one more retention period.
    #[serde(skip_serializing_if = "is_default")]
    is_last_copy: bool,
}

/// What the table and the trail each say of one row.
#[derive(Default, PartialEq)]
pub(super) struct History {
    row: Option<Row>,
    /// By version.
    anchors: Vec<(RecordId, Anchor)>,
}

#[derive(PartialEq)]
struct Row {
    version: i64,
    is_intact: bool,
    name: Option<String>,
}

impl History {
    /// Follows the row's name.
    pub(super) fn problem(&self) -> Option<&'static str> {
        let origin = |(id, anchor): &(RecordId, Anchor)| anchor.copy_of.unwrap_or(*id);
        let has_fork = self.anchors.array_windows().any(|[a, b]| a.1.version == b.1.version && origin(a) != origin(b));
        self.mismatch().or(has_fork.then_some("was put back or removed, and has been used since"))
    }

    pub(super) fn last_anchor(&self) -> Option<RecordId> {
        self.anchors.last().map(|(id, _)| *id)
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.anchors.last().map(|(_, anchor)| &anchor.name).or(self.row.as_ref().map(|row| &row.name))?.as_deref()
    }

    fn mismatch(&self) -> Option<&'static str> {
        match (&self.row, self.anchors.last().map(|(_, anchor)| anchor)) {
            (Some(row), _) if !row.is_intact => Some("has been changed or forged without the key"),
            (Some(row), Some(last)) if row.version == last.version && !last.removed => None,
            (Some(row), Some(last)) if row.version <= last.version => Some("has been put back to an earlier state"),
            (Some(_), _) => Some("is not in the trail: it has been put back, or its records have been cut off"),
            (None, Some(last)) if !last.removed => Some("has been removed"),
            (None, _) => None,
        }
    }

    /// The anchor that must be written again before the records below `horizon` go.
    fn copy_past(&self, horizon: RecordId) -> Option<Anchor> {
        let (id, last) = self.anchors.last()?;
        let newer = || self.anchors.iter().filter(|(id, _)| *id >= horizon);
        let is_mismatched = self.mismatch().is_some();
        let is_needed = if last.removed { newer().next().is_some() } else { !(is_mismatched && last.is_last_copy) };
        (is_needed && newer().all(|(_, anchor)| anchor.version != last.version)).then(|| Anchor {
            copy_of: last.copy_of.or(Some(*id)),
            is_last_copy: is_mismatched,
            ..last.clone()
        })
    }
}

pub(super) fn row_for(Written { kind, id, name, version, is_removed }: Written) -> trail::Model {
    row(kind, &id, &Anchor { version, removed: is_removed, name, ..Anchor::default() })
}

/// The next page of the ids that have anchors, or only anchors below `before`.
pub(super) async fn anchored_ids<S: State>(
    database: &impl ConnectionTrait,
    after: &str,
    before: RecordId,
) -> Result<Vec<String>> {
    let prefix = about(S::KIND, "");
    let anchors = trail::Entity::find().select_only().column(Column::About).distinct();
    let anchors = anchors.filter(Column::About.gt(about(S::KIND, after))).filter(Column::About.starts_with(&prefix));
    let page = anchors.filter(Column::Id.lt(before.0)).order_by_asc(Column::About).limit(IDS_PER_PAGE);
    let page: Vec<String> = page.into_tuple().all(database).await?;
    Ok(page.iter().filter_map(|about| about.strip_prefix(&prefix)).map(Into::into).collect())
}

pub(super) async fn histories<S: State>(
    database: &impl ConnectionTrait,
    ids: &[String],
    key: &Key,
) -> Result<BTreeMap<String, History>> {
    let mut histories = BTreeMap::<String, History>::new();
    let present = S::all().select_only().column(S::ID).filter(S::ID.is_in(ids));
    for ids in present.into_tuple::<String>().all(database).await?.chunks(S::PER_PAGE) {
        for row in S::all().filter(S::ID.is_in(ids)).all(database).await? {
            histories.entry(row.id().into()).or_default().row =
                Some(Row { version: row.version(), is_intact: row.is_intact(key), name: row.name() });
        }
    }
    let anchors = trail::Entity::find().filter(Column::About.is_in(ids.iter().map(|id| about(S::KIND, id))));
    for row in anchors.order_by_asc(Column::Id).all(database).await? {
        // A copy would give a forged anchor a good hash.
        let about = row.about.as_deref().filter(|_| super::chain::Link::of_intact(&row, key).is_some());
        if let Some(id) = about.and_then(|about| about.strip_prefix(&self::about(S::KIND, ""))) {
            histories.entry(id.into()).or_default().anchors.push((RecordId(row.id), serde_json::from_str(&row.body)?));
        }
    }
    histories.values_mut().for_each(|history| history.anchors.sort_by_key(|(_, anchor)| anchor.version));
    Ok(histories)
}

impl Trail {
    /// The version at which a guard removed each of these rows. One that is made again goes on from there. One that
    /// went missing in any other way starts afresh, and so shows as a fork.
    pub(crate) async fn removed_versions<S: State>(
        &self,
        change: &Change<'_>,
        ids: &[String],
    ) -> Result<BTreeMap<String, i64>> {
        let histories = histories::<S>(&change.transaction, ids, &self.store.key).await?;
        let removal = |(id, history): (String, History)| {
            history.anchors.last().filter(|(_, last)| last.removed).map(|(_, last)| (id, last.version))
        };
        Ok(histories.into_iter().filter_map(removal).collect())
    }

    /// Copies forward the anchors that are still needed of those below `horizon`.
    pub(super) async fn carry_anchors(&self, horizon: RecordId) -> Result<()> {
        for_each_state!(S => self.carry::<S>(horizon).await?);
        Ok(())
    }

    async fn carry<S: State>(&self, horizon: RecordId) -> Result<()> {
        // Once the lock has been held, no anchor from before this moment is still on its way.
        drop(self.store.begin(S::TOPIC).await?);
        let mut after = String::new();
        loop {
            let ids = anchored_ids::<S>(&self.store.read(), &after, horizon).await?;
            let Some(last) = ids.last() else { return Ok(()) };
            let change = self.store.begin(S::TOPIC).await?;
            let histories = histories::<S>(&change.transaction, &ids, &self.store.key).await?;
            let copies =
                histories.iter().filter_map(|(id, history)| Some(row(S::KIND, id, &history.copy_past(horizon)?)));
            let copies = copies.collect();
            self.commit_rows(change, copies).await?;
            after.clone_from(last);
        }
    }
}

fn row(kind: &str, id: &str, anchor: &Anchor) -> trail::Model {
    trail::Model { kind: kind::NOTE, about: Some(about(kind, id)), body: to_json(anchor), ..Default::default() }
}

fn about(kind: &str, id: &str) -> String {
    format!("{PREFIX}{kind}:{id}")
}
