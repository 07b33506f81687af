//! Lets concurrent callers share a trip to the database: what queues up during one batch makes the next.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::{PATIENCE, ROWS_PER_STATEMENT};
use crate::error::{Error, Result};

/// A larger job goes alone, so that it can't take others with it if the database refuses it.
const BYTES_PER_BATCH: usize = 1 << 20;
const QUEUE_LENGTH: usize = 16_384;

pub(crate) struct Batcher<Job, Outcome>(mpsc::Sender<Queued<Job, Outcome>>);

struct Queued<Job, Outcome> {
    job: Job,
    bytes: usize,
    done: oneshot::Sender<Result<Outcome>>,
}

impl<Job: Send + 'static, Outcome: Send + 'static> Batcher<Job, Outcome> {
    /// `work` gives one outcome for each job, in order. It is stopped after `deadline`, and never by a caller that leaves.
    pub(crate) fn start<Owner, Work>(
        owner: &Weak<Owner>,
        deadline: Duration,
        work: impl Fn(Arc<Owner>, Vec<Job>) -> Work + Send + 'static,
    ) -> Self
    where
        Owner: Send + Sync + 'static,
        Work: Future<Output = Result<Vec<Outcome>>> + Send + 'static,
    {
        let (owner, (sender, mut queue)) = (owner.clone(), mpsc::channel::<Queued<Job, Outcome>>(QUEUE_LENGTH));
        tokio::spawn(async move {
            let mut waiting = Vec::new();
            while !waiting.is_empty() || queue.recv_many(&mut waiting, QUEUE_LENGTH).await > 0 {
                // Small jobs wait for one large one at most.
                for take in [take_small, take_one_large] {
                    let room = QUEUE_LENGTH.saturating_sub(waiting.len());
                    waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
                    waiting.retain(|queued| !queued.done.is_closed());
                    let (jobs, waiters): (Vec<_>, Vec<_>) =
                        take(&mut waiting).into_iter().map(|queued| (queued.job, queued.done)).unzip();
                    if let Some(owner) = owner.upgrade().filter(|_| !jobs.is_empty()) {
                        // A batch on a connection that has gone silent must not hold up the next.
                        let _ = timeout(PATIENCE, tokio::spawn(finish(work(owner, jobs), deadline, waiters))).await;
                    }
                }
            }
        });
        Self(sender)
    }

    /// The job's batch begins after this call. `bytes` is roughly how much it reads or writes.
    pub(crate) async fn submit(&self, job: Job, bytes: usize) -> Result<Outcome> {
        let (done, outcome) = oneshot::channel();
        let is_queued = self.0.try_send(Queued { job, bytes, done }).is_ok();
        if !is_queued {
            return Err(Error::Database("too many calls are waiting for it".into()));
        }
        outcome.await.map_err(|_| Error::Database("it did not answer in time".into()))?
    }
}

async fn finish<Outcome>(
    work: impl Future<Output = Result<Vec<Outcome>>>,
    deadline: Duration,
    waiters: Vec<oneshot::Sender<Result<Outcome>>>,
) {
    let Ok(outcomes) = timeout(deadline, work).await else { return };
    match outcomes {
        Ok(outcomes) => waiters.into_iter().zip(outcomes).for_each(|(done, outcome)| _ = done.send(Ok(outcome))),
        Err(error) => waiters.into_iter().for_each(|done| _ = done.send(Err(error.clone()))),
    }
}

fn take_small<Job, Outcome>(waiting: &mut Vec<Queued<Job, Outcome>>) -> Vec<Queued<Job, Outcome>> {
    let mut room = BYTES_PER_BATCH;
    let fitting = waiting.extract_if(.., |queued| room.checked_sub(queued.bytes).map(|left| room = left).is_some());
    fitting.take(ROWS_PER_STATEMENT).collect()
}

fn take_one_large<Job, Outcome>(waiting: &mut Vec<Queued<Job, Outcome>>) -> Vec<Queued<Job, Outcome>> {
    waiting.extract_if(.., |queued| queued.bytes > BYTES_PER_BATCH).take(1).collect()
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use parking_lot::Mutex;

    use super::*;

    type Batches = Arc<Mutex<Vec<Vec<usize>>>>;

    /// Echoes each job, and never finishes a batch that has job 0.
    fn echo(batches: &Batches) -> Batcher<usize, usize> {
        Batcher::start(&Arc::downgrade(batches), 10 * PATIENCE, async |batches: Batches, jobs: Vec<usize>| {
            batches.lock().push(jobs.clone());
            if jobs.contains(&0) { std::future::pending().await } else { Ok(jobs) }
        })
    }

    #[tokio::test]
    async fn small_jobs_share_a_batch_and_pass_large_ones() {
        let (batches, large) = (Batches::default(), BYTES_PER_BATCH + 1);
        let (batcher, jobs) = (echo(&batches), [large, large + 1, 1, 2, 3]);
        let outcomes = join_all(jobs.map(|job| batcher.submit(job, job))).await;
        assert_eq!(Vec::from_iter(outcomes.into_iter().flatten()), jobs);
        assert_eq!(*batches.lock(), [vec![1, 2, 3], vec![large], vec![large + 1]]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stuck_batch_does_not_hold_up_the_next() {
        let batches = Batches::default();
        let batcher = echo(&batches);
        assert!(timeout(PATIENCE / 2, batcher.submit(0, 0)).await.is_err());
        assert_eq!(timeout(PATIENCE, batcher.submit(1, 0)).await.unwrap().unwrap(), 1);
    }
}
