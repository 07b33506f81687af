//! Which child serves whom, and which must go: the idle, and one for each newcomer at the cap.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::HeaderValue;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Rejection;
use super::child::{Child, Lease};
use super::launcher::Launcher;
use crate::identity::CallerId;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    /// `None` with no guard in front.
    pub(super) caller: Option<CallerId>,
    pub(super) scope: Scope,
}

/// A process locks into the era that it sees first, so the eras never share one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    Session(HeaderValue),
    Sessionless,
    Stateless,
}

type Table = HashMap<Key, Arc<Child>>;

pub(super) struct Roster {
    /// Leases are taken under this lock, so a child that is idle stays so until it is removed.
    children: Mutex<Table>,
    launcher: Arc<Launcher>,
    closed: CancellationToken,
}

impl Roster {
    pub(super) fn new(launcher: Arc<Launcher>, max_idle: Duration) -> Arc<Self> {
        let roster = Arc::new(Self { children: Mutex::default(), launcher, closed: CancellationToken::new() });
        tokio::spawn(sweep(Arc::downgrade(&roster), max_idle));
        roster
    }

    pub(super) fn find(&self, key: &Key) -> Option<Lease> {
        self.children.lock().get(key).map(Child::lease)
    }

    /// A session's child, or a shared one, which is added on first use.
    pub(super) fn find_or_add(&self, key: Key) -> Result<Lease, Rejection> {
        let mut children = self.children.lock();
        match children.get(&key) {
            Some(child) => Ok(child.lease()),
            None if matches!(key.scope, Scope::Session(_)) => Err(Rejection::NoSuchSession),
            None => self.add(&mut children, key),
        }
    }

    pub(super) fn begin_session(&self, key: Key) -> Result<Lease, Rejection> {
        let mut children = self.children.lock();
        // A client that probed for the stateless era and found an older server comes back here.
        // It gets the process that it probed, as it would with no proxy.
        let probed = Key { caller: key.caller, scope: Scope::Stateless };
        if children
            .get(&probed)
            .is_some_and(|child| child.idle_for().is_some() && child.switchboard().only_refused_probes())
            && let Some(child) = children.remove(&probed)
        {
            return Ok(children.entry(key).or_insert(child).lease());
        }
        self.add(&mut children, key)
    }

    pub(super) fn is_full(&self) -> bool {
        self.children.lock().len() >= self.launcher.settings.max_children
    }

    pub(super) fn end(&self, key: &Key) {
        if let Some(child) = self.children.lock().remove(key) {
            child.stop();
        }
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    fn add(&self, children: &mut Table, key: Key) -> Result<Lease, Rejection> {
        if children.len() >= self.launcher.settings.max_children {
            let evicted = least_needed(children).and_then(|key| children.remove(&key)).ok_or(Rejection::Full)?;
            evicted.stop();
        }
        let child = Child::new(Arc::clone(&self.launcher), self.closed.child_token());
        Ok(children.entry(key).or_insert(child).lease())
    }

    /// Stops the children that have been idle too long, and returns the time until the next may be.
    fn stop_idle(&self, max_idle: Duration) -> Duration {
        let mut children = self.children.lock();
        for (_, child) in children.extract_if(|_, child| child.idle_for().is_some_and(|idle| idle >= max_idle)) {
            child.stop();
        }
        max_idle.saturating_sub(children.values().filter_map(|child| child.idle_for()).max().unwrap_or_default())
    }
}

impl Drop for Roster {
    fn drop(&mut self) {
        self.close();
    }
}

/// The longest idle child of the caller that has the most, so that one who litters pays for it first.
fn least_needed(children: &Table) -> Option<Key> {
    let mut held = HashMap::<_, usize>::new();
    children.keys().for_each(|key| *held.entry(key.caller).or_default() += 1);
    let idle = children.iter().filter_map(|(key, child)| Some((key, child.idle_for()?)));
    idle.max_by_key(|(key, idle)| (held.get(&key.caller), *idle)).map(|(key, _)| key.clone())
}

async fn sweep(roster: Weak<Roster>, max_idle: Duration) {
    while let Some(next) = roster.upgrade().map(|roster| roster.stop_idle(max_idle)) {
        tokio::time::sleep(next.max(Duration::from_secs(1))).await;
    }
}
