//! Which child serves whom, and which must go: the idle, and one for each newcomer at the cap.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Rejection;
use super::child::Child;
use super::key::{Key, Scope};
use super::launcher::Launcher;
use super::lease::Lease;
use crate::identity::CallerId;
use crate::limits::{Budget, Share};
use crate::telemetry::count_overload;

/// Of fewer children than this, none is kept back for other callers: a sole caller would miss it too much.
const FEWEST_TO_KEEP_BACK: usize = 8;
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// Whether a newcomer may take the place of an idle child.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Urgency {
    MayEvict,
    Dispensable,
}

/// Dropping it stops the child.
struct Place {
    child: Arc<Child>,
    _share: Share,
}

type Table = HashMap<Key, Place>;

pub(super) struct Roster {
    /// Leases are taken under this lock, so a child that is idle stays so until it is removed.
    children: Mutex<Table>,
    places: Budget,
    launcher: Arc<Launcher>,
    last_warning: Mutex<Option<Instant>>,
    closed: CancellationToken,
}

impl Roster {
    pub(super) fn new(launcher: Arc<Launcher>, max_idle: Duration) -> Arc<Self> {
        let (children, places, last_warning, closed) = Default::default();
        let roster = Arc::new(Self { children, places, launcher, last_warning, closed });
        tokio::spawn(sweep(Arc::downgrade(&roster), max_idle));
        roster
    }

    pub(super) fn find(&self, key: &Key) -> Option<Lease> {
        self.children.lock().get(key).map(Place::lease)
    }

    /// A session's own child, or any other, which is added on first use.
    pub(super) fn find_or_add(&self, key: Key, urgency: Urgency) -> Result<Lease, Rejection> {
        let mut children = self.children.lock();
        match children.get(&key) {
            Some(place) => Ok(place.lease()),
            None if matches!(key.scope, Scope::Session(_)) => Err(Rejection::NoSuchSession),
            None => self.add(&mut children, key, urgency),
        }
    }

    pub(super) fn begin_session(&self, key: Key, urgency: Urgency) -> Result<Lease, Rejection> {
        let mut children = self.children.lock();
        // A client that probed for the stateless era and found an older server comes back here.
        // It gets the process that it probed, as it would with no proxy.
        let probed = Key { caller: key.caller, scope: Scope::Stateless };
        let is_spare =
            |place: &Place| place.unattended_for().is_some() && place.child.switchboard().only_refused_probes();
        if children.get(&probed).is_some_and(is_spare)
            && let Some(place) = children.remove(&probed)
        {
            return Ok(children.entry(key).or_insert(place).lease());
        }
        self.add(&mut children, key, urgency)
    }

    pub(super) fn end(&self, key: &Key) {
        self.children.lock().remove(key);
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    fn add(&self, children: &mut Table, key: Key, urgency: Urgency) -> Result<Lease, Rejection> {
        let (most, holder) = (self.launcher.settings.max_children, self.launcher.budgets.account(key.caller).holder);
        let take_one_of = |size| {
            let mut share = self.places.share(size, holder.clone(), None);
            share.try_grow(1).ok().map(|()| share)
        };
        let free = take_one_of(if most < FEWEST_TO_KEEP_BACK { usize::MAX } else { most });
        let share = free.filter(|_| children.len() < most).or_else(|| {
            (urgency == Urgency::MayEvict).then(|| self.warn_of_shortage())?;
            children.remove(&least_needed(children, key.caller)?);
            count_overload("child_evicted");
            // One place has changed hands, and not to a caller that had more.
            take_one_of(usize::MAX)
        });
        let share = share.ok_or_else(Rejection::no_child)?;
        let child = Child::new(Arc::clone(&self.launcher), &key, self.closed.child_token());
        Ok(children.entry(key).or_insert(Place { child, _share: share }).lease())
    }

    fn warn_of_shortage(&self) {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|last| last.elapsed() >= BETWEEN_WARNINGS) {
            *last = Some(Instant::now());
            tracing::warn!(
                "`{}` is short of children, so idle ones are stopped for newcomers. Raise its `max_children` or, if \
                 the server keeps no state, set `isolation = \"none\"`",
                self.launcher.name
            );
        }
    }

    /// Stops the children that have been idle too long, and returns the time until the next may be.
    fn stop_idle(&self, max_idle: Duration) -> Duration {
        let mut children = self.children.lock();
        children.retain(|_, place| place.unattended_for().is_none_or(|idle| idle < max_idle));
        max_idle.saturating_sub(children.values().filter_map(Place::unattended_for).max().unwrap_or_default())
    }
}

impl Place {
    fn lease(&self) -> Lease {
        Lease::new(&self.child)
    }

    fn unattended_for(&self) -> Option<Duration> {
        self.child.usage().unattended_for()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.child.stop();
    }
}

/// An idle child of the caller that has the most, so that one who litters pays for it first, and never of one that
/// has fewer than the newcomer. Of those, one that nobody listens to, and then the longest idle.
fn least_needed(children: &Table, newcomer: Option<CallerId>) -> Option<Key> {
    let mut held = HashMap::<_, usize>::new();
    children.keys().for_each(|key| *held.entry(key.caller).or_default() += 1);
    let candidates = children.iter().filter(|(key, _)| held.get(&key.caller) >= held.get(&newcomer));
    let ranked = candidates.filter_map(|(key, place)| {
        let usage = *place.child.usage();
        Some((key, (held.get(&key.caller), usage.unattended_for().is_some(), usage.idle_for()?)))
    });
    ranked.max_by_key(|(_, rank)| *rank).map(|(key, _)| key.clone())
}

async fn sweep(roster: Weak<Roster>, max_idle: Duration) {
    while let Some(next) = roster.upgrade().map(|roster| roster.stop_idle(max_idle)) {
        tokio::time::sleep(next.max(Duration::from_secs(1))).await;
    }
}
