//! What the trail keeps as a count for each caller, so that a flood of it can't fill the disk.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use crate::identity::Caller;

/// The most callers that are counted apart. The rest are counted together, with no name.
const MOST_CALLERS: usize = 1000;

type AgentAndSubject = [Option<String>; 2];

pub(super) struct Counts<Cause>(Mutex<BTreeMap<AgentAndSubject, BTreeMap<Cause, u64>>>);

impl<Cause: Ord + Serialize> Counts<Cause> {
    pub(super) fn add(&self, caller: &Caller, cause: Cause) {
        let mut counts = self.0.lock();
        let who = [caller.agent(), caller.subject()].map(|name| name.map(Into::into));
        let who = if counts.len() < MOST_CALLERS || counts.contains_key(&who) { who } else { [None, None] };
        *counts.entry(who).or_default().entry(cause).or_default() += 1;
    }

    /// One entry for each caller. Counting starts again.
    pub(super) fn take(&self) -> Vec<Value> {
        let all = std::mem::take(&mut *self.0.lock());
        all.iter()
            .map(|([agent, subject], counts)| json!({ "agent": agent, "subject": subject, "counts": counts }))
            .collect()
    }
}

impl<Cause> Default for Counts<Cause> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
