//! Rate limits, and the bounds on a caller's refusals and open requests.

mod budget;
mod buffers;
mod counts;
mod open;
mod shared;
mod window;

use std::collections::HashMap;
use std::num::NonZeroU32;

use parking_lot::Mutex;

pub(crate) use self::budget::{Budget, Holder, Share};
pub(crate) use self::buffers::Buffer;
pub(crate) use self::counts::{Charge, Limiter};
pub(crate) use self::open::{OpenRequests, Slot};
use self::window::Window;
use crate::clock::{self, MINUTE, Micros};
use crate::identity::CallerId;
use crate::settings::{Per, RateLimit};

/// How many refusals each caller has had from this process.
#[derive(Default)]
pub(crate) struct Refusals(Mutex<HashMap<CallerId, Window>>);

impl Refusals {
    /// Counts a refusal, and says whether the caller is still within its allowance of them.
    pub(crate) fn allow(&self, caller: CallerId, per_minute: NonZeroU32, now: Micros) -> bool {
        let limit = RateLimit { limit: per_minute, per: Per::Minute, burst: None };
        self.0.lock().entry(caller).or_default().take(limit, now).is_ok()
    }

    pub(crate) fn forget_expired(&self, now: Micros) {
        self.0.lock().retain(|_, window| clock::is_recent(window.expires_at - MINUTE, MINUTE, now));
    }
}
