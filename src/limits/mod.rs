//! Rate limits, and the bounds on a caller's refusals and open requests.

mod open;
mod shared;
mod uploads;
mod window;

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::open::{OpenRequests, Slot};
use self::shared::SharedWindows;
pub(crate) use self::uploads::{Room, Uploads};
use self::window::Window;
use crate::clock::Micros;
use crate::error::Result;
use crate::identity::CallerId;
use crate::key;
use crate::policy::pattern::Name;
use crate::reservation::Reservation;
use crate::settings::{Per, RateLimit};
use crate::store::Store;

type WindowId = [u8; 16];

/// Every caller's counts.
pub(crate) struct Limiter {
    store: Arc<Store>,
    local: Arc<Mutex<HashMap<WindowId, Window>>>,
    shared: SharedWindows,
    /// Replicas share all their counts. Processes on one SQLite file share those of hours and days.
    shares_all: bool,
}

/// One call's part in a count.
#[derive(Clone, Copy)]
pub(crate) struct Charge {
    window: WindowId,
    limit: RateLimit,
    time: Micros,
}

impl Charge {
    pub(crate) fn new(caller: CallerId, tool: Name<'_>, limit: RateLimit, now: Micros) -> Self {
        let digest = key::digest(&[&caller.0, tool.server.as_bytes(), tool.name.as_bytes(), &[limit.per as u8]]);
        Self { window: std::array::from_fn(|index| digest[index]), limit, time: now }
    }
}

impl Limiter {
    pub(crate) fn start(store: Arc<Store>) -> Self {
        let shared = SharedWindows::start(Arc::clone(&store));
        Self { local: Arc::default(), shared, shares_all: !store.is_sqlite(), store }
    }

    /// Counts the call, or says how long until it would fit.
    pub(crate) async fn take(&self, charge: Charge) -> Result<Result<Reservation, Micros>> {
        if self.is_shared(charge) {
            return self.shared.take(charge).await;
        }
        let local = Arc::clone(&self.local);
        Ok(self.take_locally(charge).map(|time| {
            Reservation::new(move || {
                if let Some(window) = local.lock().get_mut(&charge.window) {
                    window.give_back(charge.limit, time);
                }
            })
        }))
    }

    /// Counts a refusal, and says whether the caller is still within its allowance of them.
    pub(crate) fn allows_refusal(&self, caller: CallerId, per_minute: NonZeroU32, now: Micros) -> bool {
        let limit = RateLimit { limit: per_minute, per: Per::Minute, burst: None };
        self.take_locally(Charge::new(caller, Name { server: "", name: "" }, limit, now)).is_ok()
    }

    pub(crate) async fn forget_expired(&self, now: Micros) -> Result<()> {
        self.local.lock().retain(|_, window| window.expires_at > now);
        shared::forget_expired(&self.store.fast(), now).await
    }

    fn is_shared(&self, charge: Charge) -> bool {
        self.shares_all || matches!(charge.limit.per, Per::Hour | Per::Day)
    }

    fn take_locally(&self, charge: Charge) -> Result<Micros, Micros> {
        self.local.lock().entry(charge.window).or_default().take(charge.limit, charge.time)
    }
}
