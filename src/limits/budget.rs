//! One way to share out whatever is scarce, so that no one caller or upstream can take all of it.
//!
//! A holder may have at most [`GREED`] times what it leaves free. Alone, it gets most of a budget. Each further
//! holder finds something left, and one that holds nothing is refused only when there is nothing to give.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::identity::CallerId;

const GREED: usize = 7;

/// Bytes, calls, children or connections. Its size is given with each request, so that it follows a reload.
#[derive(Clone, Default)]
pub(crate) struct Budget(Arc<Shared>);

#[derive(Default)]
struct Shared {
    usage: Mutex<Usage>,
    freed: Notify,
}

#[derive(Default)]
struct Usage {
    total: usize,
    by_holder: HashMap<Holder, usize>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Holder {
    Caller(CallerId),
    Upstream(Arc<str>),
}

/// A part of a budget, until it is dropped. It counts against each of its holders.
pub(crate) struct Share {
    budget: Budget,
    holders: [Option<Holder>; 2],
    size: usize,
    amount: usize,
}

/// There was no room in time.
#[derive(Debug)]
pub(crate) struct Exhausted;

impl Budget {
    /// A share that holds nothing yet, of a budget of this `size`.
    pub(crate) fn share(&self, size: usize, holder: Holder, also: Option<Holder>) -> Share {
        Share { budget: self.clone(), holders: [Some(holder), also], size, amount: 0 }
    }
}

impl Share {
    pub(crate) fn try_grow(&mut self, more: usize) -> Result<(), Exhausted> {
        let mut usage = self.budget.0.usage.lock();
        let free = self.size.checked_sub(usage.total.saturating_add(more)).ok_or(Exhausted)?;
        let is_greedy = |held: &usize| *held > self.amount && held + more > free.saturating_mul(GREED);
        if self.holders.iter().flatten().any(|holder| usage.by_holder.get(holder).is_some_and(is_greedy)) {
            return Err(Exhausted);
        }
        usage.total += more;
        for holder in self.holders.iter().flatten().filter(|_| more > 0) {
            *usage.by_holder.entry(holder.clone()).or_default() += more;
        }
        self.amount += more;
        Ok(())
    }

    /// Waits for room, for as long as `patience`.
    pub(crate) async fn grow(&mut self, more: usize, patience: Duration) -> Result<(), Exhausted> {
        if self.try_grow(more).is_ok() {
            return Ok(());
        }
        let budget = self.budget.clone();
        let wait = async {
            loop {
                let freed = budget.0.freed.notified();
                if self.try_grow(more).is_ok() {
                    return;
                }
                freed.await;
            }
        };
        Box::pin(tokio::time::timeout(patience, wait)).await.map_err(|_| Exhausted)
    }

    /// Gives back all but `amount`.
    pub(crate) fn shrink_to(&mut self, amount: usize) {
        let less = self.amount.saturating_sub(amount);
        if less == 0 {
            return;
        }
        self.amount -= less;
        let mut usage = self.budget.0.usage.lock();
        usage.total -= less;
        for holder in self.holders.iter().flatten() {
            if let Entry::Occupied(mut held) = usage.by_holder.entry(holder.clone()) {
                *held.get_mut() -= less;
                if *held.get() == 0 {
                    held.remove();
                }
            }
        }
        drop(usage);
        self.budget.0.freed.notify_waiters();
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
