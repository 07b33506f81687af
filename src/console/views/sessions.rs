//! What is stored of sessions: events, and a row of `mcp_guard_meta` for each that was signed out before its time.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};
use serde_json::json;

use crate::audit::{About, NewEvent};
use crate::clock::{DAY, SECOND};
use crate::error::Result;
use crate::guard::Guard;
use crate::key::Digest;
use crate::store;
use crate::store::entities::meta::{Column, Entity, Model};

const PREFIX: &str = "signed-out:";

impl Guard {
    /// A seal that every replica makes alike.
    pub(crate) fn seal_for_console(&self, purpose: &str, text: &str) -> Digest {
        self.store().key.seal(&[b"console", purpose.as_bytes(), text.as_bytes()])
    }

    pub(crate) async fn record_sign_in(&self, by: &str) -> Result<()> {
        self.record_session_event("signed_in", by).await
    }

    /// `expiry` is in seconds. The row outlasts it by a day, for replicas whose clocks are behind.
    pub(crate) async fn end_session(&self, id: &str, expiry: i64, by: &str) -> Result<()> {
        let lapsed = Entity::delete_many().filter(Column::Name.starts_with(PREFIX));
        lapsed.filter(Column::Number.lt(self.store().clock.now() - DAY)).exec(&self.store().fast()).await?;
        let row = Model { name: format!("{PREFIX}{id}"), number: expiry.saturating_mul(SECOND), text: None };
        store::upsert::<Entity>(&self.store().synced(), vec![row]).await?;
        self.record_session_event("signed_out", by).await
    }

    pub(crate) async fn has_session_ended(&self, id: &str) -> Result<bool> {
        Ok(Entity::find_by_id(format!("{PREFIX}{id}")).one(&self.store().read()).await?.is_some())
    }

    async fn record_session_event(&self, kind: &str, by: &str) -> Result<()> {
        let event = NewEvent::new(kind, About::Console, json!({}));
        self.trail().record_event(event.by(&*self.operator_name(by)?)).await
    }
}
