//! The audit trail: append-only, hash-chained, and written before the tool runs.

mod chain;
mod checkpoint;
mod event;
mod prune;
mod query;
mod record;
#[cfg(feature = "console")]
pub(crate) mod tally;
mod verify;
mod writer;

use std::sync::Arc;

use parking_lot::Mutex;
use sea_orm::DatabaseTransaction;
use tokio::sync::{mpsc, oneshot};

pub use self::chain::RecordId;
use self::chain::{Chain, Head};
pub use self::checkpoint::Checkpoint;
pub use self::event::Event;
pub(crate) use self::event::{About, NewEvent};
pub use self::query::Query;
pub(crate) use self::record::{Basis, Names, NewCall, Outcome};
pub use self::record::{CallRecord, Status};
pub use self::verify::{Tampering, Verification};
use self::writer::{Job, QUEUE_LENGTH, Writer};
use crate::clock::Micros;
use crate::error::{Error, Result};
use crate::store::entities::{heads, trail};
use crate::store::{self, Change, Store};

/// The `kind` column.
pub(crate) mod kind {
    pub(crate) const CALL: i64 = 1;
    pub(crate) const OUTCOME: i64 = 2;
    pub(crate) const EVENT: i64 = 3;
}

/// Writes, reads and checks the records.
pub(crate) struct Trail {
    store: Arc<Store>,
    queue: mpsc::Sender<Job>,
    unsaved_heads: Arc<Mutex<Vec<Head>>>,
    /// Events have a chain of their own, since each is committed with the change that it tells of.
    events: tokio::sync::Mutex<Option<Chain>>,
}

impl Trail {
    /// Starts the writer, which ends when the trail is dropped.
    pub(crate) fn start(store: Arc<Store>) -> Self {
        let (queue, jobs) = mpsc::channel(QUEUE_LENGTH);
        let unsaved_heads = Arc::default();
        let writer = Writer::new(Arc::clone(&store), Arc::clone(&unsaved_heads));
        tokio::spawn(writer.run(jobs));
        Self { store, queue, unsaved_heads, events: Default::default() }
    }

    /// Resolves once the record is committed.
    pub(crate) fn record(&self, call: NewCall<'_>) -> impl Future<Output = Result<RecordId>> + use<> {
        let (done, committed) = oneshot::channel();
        // A job that finds the queue full is dropped, and its sender with it.
        let _ = self.queue.try_send(Job::Record { will_run: call.refused.is_none(), row: call.into_row(), done });
        async { committed.await.map_err(|_| backlog())? }
    }

    /// Queues a call's outcome. If it is lost, the call shows as `unknown`.
    pub(crate) fn record_outcome(&self, call: RecordId, names: Names, duration: Micros, outcome: Outcome) {
        let _ = self.queue.try_send(Job::Later(outcome.into_row(call, names, duration)));
    }

    /// Records an event that goes with no change to the database.
    pub(crate) async fn record_event(&self, event: NewEvent) -> Result<()> {
        store::timely(async {
            let transaction = store::begin(&self.store.synced()).await?;
            let (mut slot, chain) = self.append(&transaction, vec![event]).await?;
            transaction.commit().await?;
            *slot = chain;
            Ok(())
        })
        .await
    }

    /// Commits a change together with the events that tell of it.
    pub(crate) async fn commit(&self, change: Change, events: Vec<NewEvent>) -> Result<()> {
        let (mut slot, chain) = self.append(&change.transaction, events).await?;
        self.store.commit(change).await?;
        *slot = chain;
        Ok(())
    }

    /// Resolves once everything queued so far is committed.
    pub(crate) async fn flush(&self) -> Result<()> {
        let (done, flushed) = oneshot::channel();
        self.queue.send(Job::Flush(done)).await.map_err(|_| backlog())?;
        flushed.await.map_err(|_| backlog())?
    }

    /// Saves the heads that have moved. This commit also takes all earlier ones to the disk.
    pub(crate) async fn sync(&self) -> Result<()> {
        let moved = self.unsaved_heads.lock().clone();
        if !moved.is_empty() {
            self.store.checkpoint_log().await?;
            let rows = moved.iter().map(|head| head.to_row(&self.store.key)).collect();
            store::timely(store::upsert::<heads::Entity>(&self.store.synced(), rows)).await?;
            self.unsaved_heads.lock().retain(|head| !moved.contains(head));
        }
        Ok(())
    }

    /// Takes the event chain out of its slot. Only a commit that is known to have worked puts it back.
    async fn append(
        &self,
        transaction: &DatabaseTransaction,
        events: Vec<NewEvent>,
    ) -> Result<(tokio::sync::MutexGuard<'_, Option<Chain>>, Option<Chain>)> {
        let mut slot = self.events.lock().await;
        let mut chain = slot.take();
        if !events.is_empty() {
            let (chain, now) = (chain.get_or_insert_with(Chain::new), self.store.clock.now());
            let mut rows: Vec<_> = events.into_iter().map(NewEvent::into_row).collect();
            rows.iter_mut().for_each(|row| _ = chain.append(row, now, &self.store.key));
            store::insert::<trail::Entity>(transaction, rows, None).await?;
            store::upsert::<heads::Entity>(transaction, vec![chain.head().to_row(&self.store.key)]).await?;
        }
        Ok((slot, chain))
    }
}

fn backlog() -> Error {
    Error::Database("too many records are waiting to be written".into())
}
