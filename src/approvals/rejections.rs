//! Which calls a person has rejected. Every tool call asks, since a rejection outlasts whatever held its call.

use std::collections::HashSet;
use std::sync::Arc;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect};

use super::{Approvals, Need, TicketState};
use crate::error::Result;
use crate::identity::CallerId;
use crate::store::entities::approvals::{Column, Entity};

/// It only says where to look: a rejection in it may have lapsed.
pub(crate) struct Rejections {
    callers: HashSet<String>,
    fingerprints: HashSet<String>,
}

impl Rejections {
    pub(crate) fn has_caller(&self, caller: CallerId) -> bool {
        !self.callers.is_empty() && self.callers.contains(&caller.to_string())
    }

    pub(crate) fn has_call(&self, need: &Need) -> bool {
        need.fingerprints().iter().any(|&fingerprint| self.fingerprints.contains(fingerprint))
    }
}

impl Approvals {
    /// As of the store's last refresh or later.
    pub(crate) async fn rejections(&self) -> Result<Arc<Rejections>> {
        self.rejections
            .get(&self.store.revisions, || async {
                let rows = Entity::find().select_only().columns([Column::Caller, Column::Fingerprint]);
                let rows =
                    rows.filter(Column::State.eq(TicketState::Rejected.to_string())).into_tuple::<(String, String)>();
                let (callers, fingerprints) = rows.all(&self.store.read()).await?.into_iter().unzip();
                Ok(Rejections { callers, fingerprints })
            })
            .await
    }
}
