//! Counts that live in the database. Calls that come together share one transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use sea_orm::sea_query::OnConflict;
use sea_orm::{ColumnTrait, DatabaseConnection, EntityTrait, QueryFilter, QueryOrder, QuerySelect};
use tokio::sync::{mpsc, oneshot};

use super::Charge;
use super::window::Window;
use crate::clock::Micros;
use crate::error::{Error, Result};
use crate::reservation::Reservation;
use crate::store::entities::windows::{Column, Entity, Model};
use crate::store::{self, Store, timely};

const QUEUE_LENGTH: usize = 16_384;
const JOBS_PER_TRANSACTION: usize = 256;
const ROWS_PER_SWEEP: u64 = 500;

type Answer = Result<Micros, Micros>;

enum Job {
    Take(Charge, oneshot::Sender<Result<Result<Reservation, Micros>>>),
    GiveBack(Charge),
}

pub(super) struct SharedWindows(mpsc::Sender<Job>);

impl SharedWindows {
    pub(super) fn start(store: Arc<Store>) -> Self {
        let (queue, mut arrivals) = mpsc::channel(QUEUE_LENGTH);
        let own_queue = queue.downgrade();
        tokio::spawn(async move {
            let mut jobs = Vec::new();
            while arrivals.recv_many(&mut jobs, JOBS_PER_TRANSACTION).await > 0 {
                let answers = timely(apply(&store.fast(), &jobs)).await;
                if answers.is_err() {
                    jobs.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
                }
                for (index, job) in jobs.drain(..).enumerate() {
                    let Job::Take(charge, caller) = job else { continue };
                    let answer = answers.as_ref().map(|answers| answers[index]).map_err(Clone::clone);
                    let reserve = |time| {
                        let queue = own_queue.clone();
                        Reservation::new(move || {
                            queue.upgrade().map(|queue| queue.try_send(Job::GiveBack(Charge { time, ..charge })));
                        })
                    };
                    let _ = caller.send(answer.map(|answer| answer.map(reserve)));
                }
            }
        });
        Self(queue)
    }

    pub(super) async fn take(&self, charge: Charge) -> Result<Result<Reservation, Micros>> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.try_send(Job::Take(charge, answer));
        answered.await.map_err(|_| Error::Database("too many calls are waiting to be counted".into()))?
    }
}

impl Job {
    fn charge(&self) -> &Charge {
        let (Self::Take(charge, _) | Self::GiveBack(charge)) = self;
        charge
    }
}

async fn apply(database: &DatabaseConnection, jobs: &[Job]) -> Result<Vec<Answer>> {
    let id = |job: &Job| hex::encode(job.charge().window);
    let mut windows: BTreeMap<_, _> = jobs.iter().map(|job| (id(job), Window::default())).collect();
    let transaction = store::begin(database).await?;
    // This makes or locks each row. Every replica takes them in the same order, so none deadlocks.
    let lock = OnConflict::column(Column::Id).update_column(Column::Id).to_owned();
    store::insert::<Entity>(&transaction, rows(&windows)?, Some(lock)).await?;
    for row in Entity::find().filter(Column::Id.is_in(windows.keys())).all(&transaction).await? {
        windows.insert(row.id, serde_json::from_str(&row.state)?);
    }
    let answers = jobs.iter().map(|job| {
        let (window, Charge { limit, time, .. }) = (windows.entry(id(job)).or_default(), *job.charge());
        match job {
            Job::Take(..) => window.take(limit, time),
            Job::GiveBack(_) => {
                window.give_back(limit, time);
                Ok(time)
            }
        }
    });
    let answers = answers.collect();
    store::upsert::<Entity>(&transaction, rows(&windows)?).await?;
    transaction.commit().await?;
    Ok(answers)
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
