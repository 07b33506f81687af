//! Checking that tokens, tickets, pins and labels are as the trail last had them.

use sea_orm::{ColumnTrait, QueryFilter, QueryOrder, QuerySelect};

use super::anchor::{IDS_PER_PAGE, anchored_ids, histories};
use super::verify::Stop;
use super::{RecordId, Tampering, Trail};
use crate::store::{State, for_each_state};
use crate::text::inert;

impl Trail {
    pub(super) async fn verify_state(&self) -> Result<(), Stop> {
        for_each_state!(S => Box::pin(self.verify_kind::<S>()).await?);
        Ok(())
    }

    /// The table's ids lead to what was added, and the trail's to what was removed.
    async fn verify_kind<S: State>(&self) -> Result<(), Stop> {
        let (database, mut after) = (self.store.read(), None::<String>);
        loop {
            let ids = S::all().select_only().column(S::ID).order_by_asc(S::ID).limit(IDS_PER_PAGE);
            let ids = after.iter().fold(ids, |ids, after| ids.filter(S::ID.gt(after)));
            let mut ids: Vec<String> = ids.into_tuple().all(&database).await?;
            self.verify_rows::<S>(&ids).await?;
            after = ids.pop();
            if after.is_none() {
                break;
            }
        }
        let mut after = Some(String::new());
        while let Some(last) = after {
            let mut ids = anchored_ids::<S>(&database, &last, RecordId(i64::MAX)).await?;
            self.verify_rows::<S>(&ids).await?;
            after = ids.pop();
        }
        Ok(())
    }

    async fn verify_rows<S: State>(&self, ids: &[String]) -> Result<(), Stop> {
        let (database, key) = (self.store.read(), &self.store.key);
        for (id, mut history) in histories::<S>(&database, ids, key).await? {
            while let Some(problem) = history.problem() {
                // A guard may have written the row between the two reads. Tampering looks the same twice.
                let again = histories::<S>(&database, std::slice::from_ref(&id), key).await?.remove(&id);
                if again.as_ref() == Some(&history) {
                    let state = inert(&format!("{} {}", S::KIND, history.name().unwrap_or(&id))).into_owned();
                    let record = history.last_anchor().unwrap_or(RecordId(0));
                    return Err(Stop::Tampered(Tampering { record, state: Some(state), problem: problem.into() }));
                }
                history = again.unwrap_or_default();
            }
        }
        Ok(())
    }
}
