//! One way to share out whatever is scarce, so that no one caller or upstream can take all of it.
//!
//! A holder may have at most [`GREED`] times what it leaves free. Alone, it gets most of a budget. Each further
//! holder finds something left, and one that holds nothing is refused only when there is nothing to give.

#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::identity::CallerId;

const GREED: usize = 7;
/// For the second holder of a share that grows in steps. It stands for many first holders, and one of those that has
/// all it may have must not shut the others out.
const COMMON_GREED: usize = 31;

/// A share of up to this fraction of a budget is slight.
const SLIGHT: usize = 64;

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
    /// How much each first holder's leading share had when it last grew.
    leaders: HashMap<Option<Holder>, usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Growth {
    AtOnce,
    InSteps,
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
    /// It is the one that may go on growing in steps while its first holder has much.
    leads: bool,
}

/// There was no room in time.
#[derive(Debug)]
pub(crate) struct Exhausted;

impl Budget {
    /// A share that holds nothing yet, of a budget of this `size`.
    pub(crate) fn share(&self, size: usize, holder: Holder, also: Option<Holder>) -> Share {
        Share { budget: self.clone(), holders: [Some(holder), also], size, amount: 0, leads: false }
    }
}

impl Share {
    pub(crate) fn amount(&self) -> usize {
        self.amount
    }

    pub(crate) fn try_grow(&mut self, more: usize) -> Result<(), Exhausted> {
        self.try_take(more, Growth::AtOnce)
    }

    /// Waits for room, for as long as `patience`.
    pub(crate) async fn grow(&mut self, more: usize, patience: Duration) -> Result<(), Exhausted> {
        self.take(more, Growth::AtOnce, patience).await
    }

    /// The same, for work that may need more before it can give any back.
    ///
    /// Many such shares could fill the budget and then all wait for each other. So once their first holder has a
    /// quarter as much as it leaves free, only one of them grows, until that one shrinks. Slight ones pass it. Besides the
    /// leader, a holder's shares never take more than a quarter of the budget.
    pub(crate) async fn grow_a_step(&mut self, more: usize, patience: Duration) -> Result<(), Exhausted> {
        self.take(more, Growth::InSteps, patience).await
    }

    /// Gives back all but `amount`.
    pub(crate) fn shrink_to(&mut self, amount: usize) {
        let less = self.amount.saturating_sub(amount);
        if less == 0 && !self.leads {
            return;
        }
        self.amount -= less;
        let mut usage = self.budget.0.usage.lock();
        usage.total -= less;
        if std::mem::take(&mut self.leads) {
            usage.leaders.remove(&self.holders[0]);
        }
        for holder in self.holders.iter().flatten().filter(|_| less > 0) {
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

    /// Moves up to `amount` into a share of its own.
    pub(crate) fn split_off(&mut self, amount: usize) -> Self {
        let amount = amount.min(self.amount);
        self.amount -= amount;
        Self { budget: self.budget.clone(), holders: self.holders.clone(), size: self.size, amount, leads: false }
    }

    fn try_take(&mut self, more: usize, growth: Growth) -> Result<(), Exhausted> {
        let mut usage = self.budget.0.usage.lock();
        let free = self.size.checked_sub(usage.total.saturating_add(more)).ok_or(Exhausted)?;
        let exceeds = |holder: &Option<Holder>, most| {
            let held = holder.as_ref().and_then(|holder| usage.by_holder.get(holder));
            held.is_some_and(|&held| held > self.amount && held + more > most)
        };
        let ([first, second], in_steps) = (&self.holders, growth == Growth::InSteps);
        let second_greed = if in_steps { COMMON_GREED } else { GREED };
        if exceeds(first, free.saturating_mul(GREED)) || exceeds(second, free.saturating_mul(second_greed)) {
            return Err(Exhausted);
        }
        if in_steps && !self.leads && exceeds(first, free / 4) {
            let is_slight = self.amount + more <= self.size / SLIGHT;
            let has_room_beside = |leader: usize| !exceeds(first, leader.saturating_add(self.size / 4));
            match usage.leaders.get(first) {
                None if has_room_beside(self.amount + more) => self.leads = true,
                Some(&led) if is_slight && has_room_beside(led) => {}
                _ => return Err(Exhausted),
            }
        }
        if self.leads {
            usage.leaders.insert(first.clone(), self.amount + more);
        }
        usage.total += more;
        for holder in self.holders.iter().flatten().filter(|_| more > 0) {
            *usage.by_holder.entry(holder.clone()).or_default() += more;
        }
        self.amount += more;
        Ok(())
    }

    async fn take(&mut self, more: usize, growth: Growth, patience: Duration) -> Result<(), Exhausted> {
        if self.try_take(more, growth).is_ok() {
            return Ok(());
        }
        let budget = self.budget.clone();
        let wait = async {
            loop {
                let freed = budget.0.freed.notified();
                if self.try_take(more, growth).is_ok() {
                    return;
                }
                freed.await;
            }
        };
        Box::pin(tokio::time::timeout(patience, wait)).await.map_err(|_| Exhausted)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
