//! Noticing that a server has dropped a tool that awaits review. Listing it again brings it back into review.

use std::collections::BTreeSet;
use std::sync::Arc;

use sea_orm::EntityTrait;
use serde_json::json;

use super::page::Page;
use super::pin::Pin;
use super::pins::{Pins, row_id};
use super::review::{PinnedTool, Review};
use super::{INSTRUCTIONS, PINS_PER_COMMIT};
use crate::audit::{About, NewEvent};
use crate::error::Result;
use crate::store::entities::pins::Entity;
use crate::store::{State, Topic, timely};

impl Review<'_> {
    /// One commit's worth. The next list sees to the rest.
    pub(super) async fn note_removals(
        &self,
        server: &str,
        pins: &Pins,
        caller: &str,
        list: &[Arc<Page>],
    ) -> Result<()> {
        let listed = BTreeSet::from_iter(list.iter().flat_map(|page| page.definitions()).map(|(tool, _)| tool));
        let is_due = |tool: &str, pin: &Pin| {
            pin.shown_to.as_deref() == Some(caller)
                && PinnedTool::new(server.into(), tool.into(), pin.clone(), 0, &self.config).awaits_review()
        };
        let missing = pins.names().filter(|&tool| tool != INSTRUCTIONS && !listed.contains(tool));
        let due = missing.filter(|tool| pins.get(tool).is_some_and(|pin| is_due(tool, pin)));
        let due = BTreeSet::from_iter(due.take(PINS_PER_COMMIT));
        if due.is_empty() {
            return Ok(());
        }
        let _turn = self.trail.turn_after_calls().await;
        let (mut change, mut events) = (timely(self.store.begin(Topic::Pins)).await?, Vec::new());
        for tool in due {
            let row = Entity::find_by_id(row_id(server, tool)).one(&change.transaction).await?;
            let Some(mut row) = row.filter(|row| row.is_intact(&self.store.key)) else { continue };
            let pin = Pin::read(&row, &self.store.key)?;
            if is_due(tool, &pin) {
                let detail = json!({ "fingerprint": pin.latest.fingerprint });
                events.push(NewEvent::new("tool_removed", About::Tool { server, tool }, detail));
                row.pin = serde_json::to_string(&pin.removed())?;
                change.put(&mut row).await?;
            }
        }
        if events.is_empty() { Ok(()) } else { self.trail.commit(change, events).await }
    }
}
