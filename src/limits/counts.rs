//! Every caller's counts. They are in the database, so all processes share them.
//!
//! Far from a high limit, a process leases many calls at once, and counts those off in memory.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::shared::{self, Step};
use super::window::Counted;
use crate::clock::{self, MINUTE, Micros};
use crate::error::{Error, Result};
use crate::identity::CallerId;
use crate::key;
use crate::policy::pattern::Name;
use crate::reservation::Reservation;
use crate::settings::RateLimit;
use crate::store::{Store, timely};

const QUEUE_LENGTH: usize = 16_384;
const JOBS_PER_TRANSACTION: usize = 256;

pub(super) type WindowId = [u8; 16];
type Leases = Mutex<HashMap<WindowId, (RateLimit, Counted)>>;
/// A call's quota, or how long until it would fit.
type Answer = Result<Reservation, Micros>;

pub(crate) struct Limiter {
    store: Arc<Store>,
    leases: Arc<Leases>,
    queue: mpsc::Sender<Job>,
}

/// The count that a call belongs to.
#[derive(Clone, Copy)]
pub(crate) struct Charge {
    pub(super) window: WindowId,
    pub(super) limit: RateLimit,
}

enum Job {
    Take(Charge, oneshot::Sender<Result<Answer>>),
    GiveBack(Charge, Counted),
    Flush(oneshot::Sender<()>),
}

impl Charge {
    pub(crate) fn new(caller: CallerId, tool: Name<'_>, limit: RateLimit) -> Self {
        let digest = key::digest(&[&caller.0, tool.server.as_bytes(), tool.name.as_bytes(), &[limit.per as u8]]);
        Self { window: std::array::from_fn(|index| digest[index]), limit }
    }
}

impl Limiter {
    /// Starts the task that counts, which ends when the limiter is dropped.
    pub(crate) fn start(store: Arc<Store>) -> Self {
        let ((queue, jobs), leases) = (mpsc::channel(QUEUE_LENGTH), Arc::default());
        tokio::spawn(count(jobs, queue.downgrade(), Arc::clone(&store), Arc::clone(&leases)));
        Self { store, leases, queue }
    }

    pub(crate) async fn take(&self, charge: Charge) -> Result<Answer> {
        if let Some(time) = self.take_leased(charge) {
            return Ok(Ok(reserve(charge, time, self.queue.downgrade())));
        }
        let (answer, answered) = oneshot::channel();
        let _ = self.queue.try_send(Job::Take(charge, answer));
        answered.await.map_err(|_| Error::Database("too many calls are waiting to be counted".into()))?
    }

    /// How long until a call would fit, if it would not now. It counts nothing.
    pub(crate) async fn wait_for(&self, charge: Charge) -> Result<Option<Micros>> {
        Ok(shared::read(&self.store, charge.window).await?.take(charge.limit, self.store.clock.now()).err())
    }

    /// Resolves once all that has been given back is written, the rest of each lease too.
    pub(crate) async fn flush(&self) {
        self.end_leases(|_| true).await;
        let (done, flushed) = oneshot::channel();
        let _ = self.queue.send(Job::Flush(done)).await;
        let _ = flushed.await;
    }

    /// `past` has surely gone by, whatever the clock says.
    pub(crate) async fn forget_expired(&self, past: Option<Micros>) -> Result<()> {
        let now = self.store.clock.now();
        self.end_leases(|lease| !is_running(lease, now)).await;
        match past {
            Some(past) => shared::forget_expired(&self.store.fast(), past).await,
            None => Ok(()),
        }
    }

    fn take_leased(&self, charge: Charge) -> Option<Micros> {
        let (now, mut leases) = (self.store.clock.now(), self.leases.lock());
        let (limit, lease) = leases.get_mut(&charge.window)?;
        if *limit == charge.limit && is_running(lease, now) {
            lease.calls -= 1;
            return Some(lease.time);
        }
        // What is left goes back first, so that it does not count against a limit that a reload has lowered.
        if lease.calls > 0 {
            let _ = self.queue.try_send(Job::GiveBack(Charge { limit: *limit, ..charge }, *lease));
        }
        leases.remove(&charge.window);
        None
    }

    async fn end_leases(&self, has_ended: impl Fn(&Counted) -> bool) {
        let ended = Vec::from_iter(self.leases.lock().extract_if(|_, (_, lease)| has_ended(lease)));
        for (window, (limit, rest)) in ended.into_iter().filter(|(_, (_, rest))| rest.calls > 0) {
            let _ = self.queue.send(Job::GiveBack(Charge { window, limit }, rest)).await;
        }
    }
}

fn is_running(lease: &Counted, now: Micros) -> bool {
    lease.calls > 0 && now < lease.time && !clock::is_ahead(lease.time - MINUTE, now)
}

fn reserve(charge: Charge, time: Micros, queue: mpsc::WeakSender<Job>) -> Reservation {
    Reservation::new(move || give_back(&queue, charge, Counted { time, calls: 1 }))
}

fn give_back(queue: &mpsc::WeakSender<Job>, charge: Charge, counted: Counted) {
    if let Some(queue) = queue.upgrade().filter(|_| counted.calls > 0) {
        let _ = queue.try_send(Job::GiveBack(charge, counted));
    }
}

/// Calls that come together share one transaction.
async fn count(
    mut arrivals: mpsc::Receiver<Job>,
    queue: mpsc::WeakSender<Job>,
    store: Arc<Store>,
    leases: Arc<Leases>,
) {
    let mut jobs = Vec::new();
    while arrivals.recv_many(&mut jobs, JOBS_PER_TRANSACTION).await > 0 {
        let steps = Vec::from_iter(jobs.iter().filter_map(|job| match *job {
            Job::Take(charge, _) => Some((charge, Step::Take)),
            Job::GiveBack(charge, counted) => Some((charge, Step::GiveBack(counted))),
            Job::Flush(_) => None,
        }));
        let mut answers = timely(shared::apply(&store, &steps)).await.map(Vec::into_iter);
        // Calls that queued behind a failure have waited long enough.
        if answers.is_err() {
            jobs.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
        }
        for job in jobs.drain(..) {
            match (job, &mut answers) {
                (Job::Take(_, caller), Err(error)) => _ = caller.send(Err(error.clone())),
                (Job::Take(charge, caller), Ok(answers)) => {
                    let Some(answer) = answers.next() else { continue };
                    let answer = answer.map(|Counted { time, calls }| {
                        let lease = (calls > 1).then_some((charge.limit, Counted { time, calls: calls - 1 }));
                        if let Some((limit, rest)) = lease.and_then(|lease| leases.lock().insert(charge.window, lease))
                        {
                            give_back(&queue, Charge { limit, ..charge }, rest);
                        }
                        reserve(charge, time, queue.clone())
                    });
                    let _ = caller.send(Ok(answer));
                }
                (Job::GiveBack(..), _) => {}
                (Job::Flush(done), _) => _ = done.send(()),
            }
        }
    }
}
