//! What a call takes before it runs: quota, an approval, a continuation. Only a call that runs may keep it.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use crate::error::{Error, Result};
use crate::store::timely;

/// How often a refund is tried while the database is down, a second apart.
const REFUND_TRIES: u32 = 60;
/// Far longer than a call waits, so that what a slow commit took can still be given back.
pub(crate) const TAKE_DEADLINE: Duration = Duration::from_secs(60);

/// Gives back what it took when it is dropped, wherever that happens.
#[must_use]
pub(crate) struct Reservation(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Reservation {
    pub(crate) fn new(give_back: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(give_back)))
    }

    pub(crate) fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(give_back) = self.0.take() {
            give_back();
        }
    }
}

/// Makes reservations in the database. Each write has a task of its own, so a caller that leaves can't stop one half-way.
#[derive(Clone)]
pub(crate) struct Reservations {
    runtime: Handle,
    takes: TaskTracker,
    refunds: TaskTracker,
}

impl Reservations {
    pub(crate) fn new() -> Self {
        let (takes, refunds) = (TaskTracker::new(), TaskTracker::new());
        // A closed tracker still takes tasks, and can be waited for.
        takes.close();
        refunds.close();
        Self { runtime: Handle::current(), takes, refunds }
    }

    /// `take` gives the way to undo it, or `None` if there was nothing left to take. An undo that failed is tried again.
    pub(crate) async fn reserve<Undo, Undoing>(
        &self,
        take: impl Future<Output = Result<Option<Undo>>> + Send + 'static,
    ) -> Result<Option<Reservation>>
    where
        Undo: Fn() -> Undoing + Send + Sync + 'static,
        Undoing: Future<Output = Result<()>> + Send + 'static,
    {
        let this = self.clone();
        let (reserved, reservation) = tokio::sync::oneshot::channel();
        self.takes.spawn(async move {
            let taken = tokio::time::timeout(TAKE_DEADLINE, take).await.unwrap_or_else(|_| Err(unanswered()));
            let _ = reserved.send(taken.map(|undo| undo.map(|undo| Reservation::new(move || this.refund(undo)))));
        });
        timely(async { reservation.await.map_err(|_| unanswered())? }).await
    }

    /// Resolves once what has been given back can be taken again.
    pub(crate) async fn refunded(&self) {
        self.refunds.wait().await;
    }

    /// The same, also for what is being taken for callers that have left.
    pub(crate) async fn settled(&self) {
        self.takes.wait().await;
        self.refunded().await;
    }

    fn refund<Undoing>(&self, undo: impl Fn() -> Undoing + Send + 'static)
    where
        Undoing: Future<Output = Result<()>> + Send + 'static,
    {
        let mut first_try = Some(self.refunds.token());
        self.runtime.spawn(async move {
            for _ in 0..REFUND_TRIES {
                if timely(undo()).await.is_ok() {
                    return;
                }
                drop(first_try.take());
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            tracing::warn!("a call did not run, and its approval or continuation could not be given back");
        });
    }
}

fn unanswered() -> Error {
    Error::Database("it did not answer".into())
}
