//! The windows in the database.

use std::collections::{BTreeMap, HashSet};

use sea_orm::sea_query::OnConflict;
use sea_orm::{ColumnTrait, DatabaseConnection, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::counts::{Charge, WindowId};
use super::window::{Counted, Window};
use crate::clock::Micros;
use crate::error::Result;
use crate::store::entities::windows::{Column, Entity, Model};
use crate::store::{self, Store};

const ROWS_PER_SWEEP: u64 = 500;

#[derive(Clone, Copy)]
pub(super) enum Step {
    Take,
    GiveBack(Counted),
}

/// Applies the steps in one transaction, and gives the answer to each take.
pub(super) async fn apply(store: &Store, steps: &[(Charge, Step)]) -> Result<Vec<Result<Counted, Micros>>> {
    if steps.is_empty() {
        return Ok(Vec::new());
    }
    let id = |charge: &Charge| hex::encode(charge.window);
    let mut windows: BTreeMap<_, _> = steps.iter().map(|(charge, _)| (id(charge), Window::default())).collect();
    let transaction = store::begin(&store.fast()).await?;
    // This makes or locks each row. Every replica takes them in the same order, so none deadlocks.
    let lock = OnConflict::column(Column::Id).update_column(Column::Id).to_owned();
    store::insert::<Entity>(&transaction, rows(&windows)?, Some(lock)).await?;
    for row in Entity::find().filter(Column::Id.is_in(windows.keys())).all(&transaction).await? {
        windows.insert(row.id, serde_json::from_str(&row.state)?);
    }
    let (now, mut leased, mut answers) = (store.clock.now(), HashSet::new(), Vec::new());
    for (charge, step) in steps {
        let window = windows.entry(id(charge)).or_default();
        match *step {
            Step::Take if leased.insert(charge.window) => answers.push(window.take_lease(charge.limit, now)),
            Step::Take => answers.push(window.take(charge.limit, now)),
            Step::GiveBack(counted) => window.give_back(charge.limit, counted),
        }
    }
    store::upsert::<Entity>(&transaction, rows(&windows)?).await?;
    transaction.commit().await?;
    Ok(answers)
}

pub(super) async fn read(store: &Store, window: WindowId) -> Result<Window> {
    let row = Entity::find_by_id(hex::encode(window)).one(&store.read()).await?;
    Ok(row.map(|row| serde_json::from_str(&row.state)).transpose()?.unwrap_or_default())
}

fn rows(windows: &BTreeMap<String, Window>) -> Result<Vec<Model>> {
    let row = |(id, window): (&String, &Window)| {
        Ok(Model { id: id.clone(), state: serde_json::to_string(window)?, expires_at: window.expires_at })
    };
    windows.iter().map(row).collect()
}

pub(super) async fn forget_expired(database: &DatabaseConnection, now: Micros) -> Result<()> {
    let expired = || Column::ExpiresAt.lt(now);
    loop {
        let ids = Entity::find().select_only().column(Column::Id).filter(expired()).limit(ROWS_PER_SWEEP);
        let ids: Vec<String> = ids.into_tuple().all(database).await?;
        if ids.is_empty() {
            return Ok(());
        }
        // The rows are locked in the order that calls lock them in.
        let (transaction, rows) = (store::begin(database).await?, Column::Id.is_in(ids));
        Entity::find().filter(rows.clone()).order_by_asc(Column::Id).lock_exclusive().all(&transaction).await?;
        Entity::delete_many().filter(rows).filter(expired()).exec(&transaction).await?;
        transaction.commit().await?;
    }
}
