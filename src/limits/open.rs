//! How many requests and streams each caller has open.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::identity::CallerId;

#[derive(Clone, Default)]
pub(crate) struct OpenRequests(Arc<Mutex<HashMap<CallerId, usize>>>);

/// Counts as one open request until it is dropped.
pub(crate) struct Slot(OpenRequests, CallerId);

impl OpenRequests {
    pub(crate) fn open(&self, caller: CallerId, most: usize) -> Option<Slot> {
        let mut counts = self.0.lock();
        let count = counts.entry(caller).or_default();
        (*count < most).then(|| {
            *count += 1;
            Slot(self.clone(), caller)
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.0.0.lock().entry(self.1) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
