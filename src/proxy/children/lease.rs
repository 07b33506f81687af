//! Whether a child is in use.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::child::Child;

#[derive(Clone, Copy)]
pub(super) struct Usage {
    requests: usize,
    listeners: usize,
    last_ended: Instant,
}

/// Keeps a child from counting as idle.
pub(super) struct Lease {
    child: Arc<Child>,
    only_listens: bool,
}

impl Usage {
    pub(super) fn new() -> Self {
        Self { requests: 0, listeners: 0, last_ended: Instant::now() }
    }

    /// `None` while a request is open. A listening stream is none.
    pub(super) fn idle_for(self) -> Option<Duration> {
        (self.requests == 0).then(|| self.last_ended.elapsed())
    }

    /// The same, but `None` too while a client listens.
    pub(super) fn unattended_for(self) -> Option<Duration> {
        self.idle_for().filter(|_| self.listeners == 0)
    }
}

impl Lease {
    pub(super) fn new(child: &Arc<Child>) -> Self {
        child.usage().requests += 1;
        Self { child: Arc::clone(child), only_listens: false }
    }

    /// From here on the child may have to give way to a newcomer.
    pub(super) fn only_listen(&mut self) {
        if !std::mem::replace(&mut self.only_listens, true) {
            let mut usage = self.child.usage();
            (usage.requests, usage.listeners) = (usage.requests - 1, usage.listeners + 1);
        }
    }
}

impl Deref for Lease {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.child
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut usage = self.child.usage();
        *(if self.only_listens { &mut usage.listeners } else { &mut usage.requests }) -= 1;
        usage.last_ended = Instant::now();
    }
}
