//! The task that writes calls. It commits whatever has queued up, with no timer, so that concurrent
//! calls share one commit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sea_orm::sea_query::{Expr, Query};
use sea_orm::{ColumnTrait, EntityName, EntityTrait, Iterable, QueryFilter, Value};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::UnsavedHeads;
use super::chain::{Chain, RecordId};
use super::prune::Horizon;
use super::record::{Names, Outcome, Status};
use crate::error::{Error, Result};
use crate::store::entities::trail;
use crate::store::{Store, fitting, timely};

/// The most jobs that may wait, and the most outcomes kept while the database is down.
pub(super) const QUEUE_LENGTH: usize = 16_384;
/// The database keeps a prepared statement for each number of rows, so memory grows with the square of this.
const ROWS_PER_COMMIT: usize = 64;
/// Well below the largest statement that MySQL takes.
const BYTES_PER_COMMIT: usize = 1 << 20;
/// Outcomes touch another index than calls do, so they are cheaper in commits of their own.
const OUTCOME_DELAY: Duration = Duration::from_millis(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) enum Job {
    /// A call waits for this record.
    Record {
        row: trail::Model,
        will_run: bool,
        done: oneshot::Sender<Result<RecordId>>,
    },
    /// Nobody waits for this one.
    Later(trail::Model),
    /// The call with this record will not run: its caller has left.
    Cancel(RecordId),
    Flush(oneshot::Sender<Result<()>>),
}

pub(super) struct Writer {
    store: Arc<Store>,
    horizon: Arc<Horizon>,
    chain: Option<Chain>,
    heads: Arc<Mutex<UnsavedHeads>>,
    later: Vec<trail::Model>,
    later_due: Option<Instant>,
    failing: bool,
    /// A failure that the jobs queued behind it have yet to hear of.
    fresh_failure: Option<Error>,
    /// The SQL for each number of rows.
    statements: HashMap<usize, Arc<str>>,
}

impl Writer {
    pub(super) fn new(store: Arc<Store>, horizon: Arc<Horizon>, heads: Arc<Mutex<UnsavedHeads>>) -> Self {
        let (later, later_due, failing, fresh_failure, statements) = Default::default();
        Self { store, horizon, chain: None, heads, later, later_due, failing, fresh_failure, statements }
    }

    pub(super) async fn run(mut self, mut queue: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        loop {
            let arrivals = queue.recv_many(&mut jobs, QUEUE_LENGTH);
            let received = match self.later_due {
                Some(due) => timeout_at(due, arrivals).await.ok(),
                None => Some(arrivals.await),
            };
            let closed = received == Some(0);
            gather(&mut queue, &mut jobs).await;
            let flushes = self.write_calls(&mut jobs).await;
            if closed || !flushes.is_empty() || self.later_is_due() {
                let outcome = self.write_later().await;
                flushes.into_iter().for_each(|flush| _ = flush.send(outcome.clone()));
            }
            if closed {
                return;
            }
            // Calls that queued behind a failure have waited long enough.
            if let Some(error) = self.fresh_failure.take() {
                while let Ok(job) = queue.try_recv() {
                    match job {
                        Job::Record { done, .. } => _ = done.send(Err(error.clone())),
                        Job::Later(row) => self.defer(row),
                        Job::Cancel(_) => {}
                        Job::Flush(done) => _ = done.send(Err(error.clone())),
                    }
                }
            }
        }
    }

    /// Writes the records that calls wait for, and gives back who waits for a flush.
    async fn write_calls(&mut self, jobs: &mut Vec<Job>) -> Vec<oneshot::Sender<Result<()>>> {
        let (mut rows, mut waiters, mut flushes, mut abandoned) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for job in jobs.drain(..) {
            match job {
                Job::Record { row, will_run, done } => {
                    rows.push(row);
                    waiters.push((will_run, done));
                }
                Job::Later(row) => self.defer(row),
                Job::Cancel(call) => abandoned.push(call.0),
                Job::Flush(done) => flushes.push(done),
            }
        }
        while !rows.is_empty() {
            let count = next_commit(&rows);
            match self.commit(rows.drain(..count)).await {
                Ok(ids) => {
                    for (id, (will_run, done)) in ids.into_iter().zip(waiters.drain(..count)) {
                        if done.send(Ok(id)).is_err() && will_run {
                            abandoned.push(id.0);
                        }
                    }
                }
                // The rest are refused at once, not after a timeout each.
                Err(error) => {
                    waiters.into_iter().for_each(|(_, done)| _ = done.send(Err(error.clone())));
                    break;
                }
            }
        }
        for ids in abandoned.chunks(ROWS_PER_COMMIT) {
            self.cancel(ids).await;
        }
        flushes
    }

    /// Ends calls whose callers left during the commit. That is rare, so their names are read back.
    async fn cancel(&mut self, ids: &[i64]) {
        let calls = trail::Entity::find().filter(trail::Column::Id.is_in(ids.to_vec()));
        let calls = timely(async { Ok(calls.all(&self.store.fast()).await?) }).await;
        for trail::Model { id, agent, server, tool, .. } in calls.unwrap_or_default() {
            self.defer(Outcome::new(Status::Cancelled).into_row(RecordId(id), Names { agent, server, tool }, 0));
        }
    }

    fn defer(&mut self, row: trail::Model) {
        if self.later.len() < QUEUE_LENGTH {
            self.later.push(row);
            self.later_due.get_or_insert_with(|| Instant::now() + OUTCOME_DELAY);
        }
    }

    fn later_is_due(&self) -> bool {
        let full = self.later.len() >= ROWS_PER_COMMIT && !self.failing;
        full || self.later_due.is_some_and(|due| due <= Instant::now())
    }

    async fn write_later(&mut self) -> Result<()> {
        while !self.later.is_empty() {
            let count = next_commit(&self.later);
            let rows = self.later[..count].to_vec();
            self.commit(rows.into_iter()).await.inspect_err(|_| self.later_due = Some(Instant::now() + RETRY_DELAY))?;
            self.later.drain(..count);
        }
        self.later_due = None;
        Ok(())
    }

    async fn commit(&mut self, rows: impl ExactSizeIterator<Item = trail::Model>) -> Result<Vec<RecordId>> {
        let (now, connections) = (self.horizon.not_before(self.store.clock.now()), self.store.connections());
        let (chain, backend) =
            (Chain::fit_for(&mut self.chain, connections.serial, now), connections.fast.get_database_backend());
        let sql =
            self.statements.entry(rows.len()).or_insert_with_key(|&count| backend.build(&insert(count)).sql.into());
        let (mut ids, mut values) = (Vec::with_capacity(rows.len()), Vec::with_capacity(rows.len() * COLUMNS));
        for mut row in rows {
            ids.push(chain.append(&mut row, now, &self.store.key));
            values.extend(into_values(row));
        }
        let written = timely(connections.write_records(sql, values)).await;
        self.note(written.and_then(|()| self.store.confirm(&connections)), connections.serial).map(|()| ids)
    }

    fn note(&mut self, written: Result<()>, serial: u64) -> Result<()> {
        match (&written, self.failing) {
            (Err(error), false) => tracing::error!(%error, "can't write the audit trail; calls are refused"),
            (Ok(()), true) => tracing::info!("the audit trail can be written again"),
            _ => {}
        }
        (self.failing, self.fresh_failure) = (written.is_err(), written.clone().err());
        if self.failing {
            self.chain = None;
        } else if let Some(head) = self.chain.as_ref().map(Chain::head) {
            let mut heads = self.heads.lock();
            heads.retain(|(_, older)| older.chain != head.chain);
            heads.push((serial, head));
        }
        written
    }
}

/// Lets the calls that are already on their way join the next commit. It waits only while jobs keep
/// coming: an outcome counts too, since a caller that has its answer often calls again.
async fn gather(queue: &mut mpsc::Receiver<Job>, jobs: &mut Vec<Job>) {
    let (is_awaited, mut seen) = (jobs.iter().any(|job| matches!(job, Job::Record { .. })), 0);
    while is_awaited && seen < jobs.len() && jobs.len() < ROWS_PER_COMMIT {
        seen = jobs.len();
        // A reply may take two turns to come from its socket to here.
        for _ in 0..2 {
            tokio::task::yield_now().await;
        }
        jobs.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(QUEUE_LENGTH));
    }
}

/// How many of these rows share the next commit.
fn next_commit(rows: &[trail::Model]) -> usize {
    fitting(rows.iter().take(ROWS_PER_COMMIT).map(|row| row.body.len()), BYTES_PER_COMMIT)
}

const COLUMNS: usize = 12;

fn insert(rows: usize) -> sea_orm::sea_query::InsertStatement {
    let mut insert = Query::insert();
    insert.into_table(trail::Entity.table_ref()).columns(trail::Column::iter());
    for _ in 0..rows {
        insert.values_panic(into_values(trail::Model::default()).map(Expr::value));
    }
    insert
}

fn into_values(row: trail::Model) -> [Value; COLUMNS] {
    let trail::Model { id, kind, call_id, agent, server, tool, status, about, duration_us, body, link, hash } = row;
    [
        id.into(),
        kind.into(),
        call_id.into(),
        agent.into(),
        server.into(),
        tool.into(),
        status.into(),
        about.into(),
        duration_us.into(),
        body.into(),
        link.into(),
        hash.into(),
    ]
}
